"""Tells code that only records or reports from code that can change a model's outputs, by reading it.

To find out by running its other branches would have the user's code do things that it was never asked to.
"""

import ast
import dis
import functools
import inspect
import itertools
import linecache
import types
from collections.abc import Iterator, Set
from typing import Any

from torch import Tensor, nn

from ... import _torch
from .code import Reach, is_trusted, with_inner

_ADDERS = frozenset({"append", "appendleft", "extend", "extendleft", "insert", "add", "update", "clear", "put"})
MUTATORS = _ADDERS | {"pop", "popleft", "popitem", "setdefault", "discard"}
_REPORTS = frozenset({"print", "debug", "info", "warning", "warn", "error", "log", "write", "add_scalar"})
_GIVE_NONE = _ADDERS | _REPORTS | {"setattr", "__setitem__"}
_Function = ast.FunctionDef | ast.Lambda


class Recorders:
    def __init__(self, model: nn.Module, reach: Reach) -> None:
        self._codes = reach.codes
        hooks = [_code_of(hook) for module in model.modules() for hook in _torch.forward_hooks_of(module)]
        self._hooks = {code for code in hooks if code in reach.codes}

    def is_harmless(self, frame: types.FrameType) -> bool:
        """Whether what is being done, in this frame and those that called it, leaves the outputs alone."""
        frames = [each for each in _callers(frame) if each.f_code in self._codes]
        if frames and _only_reports(frames[0]):
            return True
        hook = next((each for each in frames if each.f_code in self._hooks), None)
        if hook is None:
            return False
        given = {name for name, x in hook.f_locals.items() if isinstance(x, (Tensor, tuple))}
        layers = [x for x in hook.f_locals.values() if isinstance(x, nn.Module) and is_trusted(type(x).__module__)]
        settings = {name for x in layers for name in getattr(x, "__constants__", ())}
        settings |= {name for x in layers for name in getattr(_code_of(x.forward), "co_names", ())}
        return self._only_records(hook.f_code, given, settings)

    def is_read(self, name: str) -> bool:
        """Whether code other than a recording hook does more with a variable of this name than add to it."""
        recorders = {x for x in self._hooks if self._only_records(x, set(x.co_varnames[: x.co_argcount][-2:]))}
        return self._is_read_outside(recorders, name)

    def _is_read_outside(self, hooks: set[types.CodeType], name: str, file: str | None = None) -> bool:
        inside = {code for hook in hooks for code in with_inner(hook)}
        codes = [
            x for x in self._codes - inside if name in (*x.co_names, *x.co_freevars, *x.co_varnames[: x.co_argcount])
        ]
        functions = [_definition(code) for code in codes if file in (None, code.co_filename)]
        return any(function is None or any(_reads_of(function, name)) for function in functions)

    def _only_records(self, hook: types.CodeType, tensors: set[str], settings: Set[str] = frozenset()) -> bool:
        """`tensors` names its variables that hold the layer's inputs and outputs, and `settings` what torch reads."""
        function = _definition(hook)
        if function is None:
            return _returns_only_none(hook) and not any(map(_is_in_place, hook.co_names))
        nodes = list(ast.walk(function))
        parameters = hook.co_varnames[: hook.co_argcount]
        returns = [function.body] if isinstance(function, ast.Lambda) else _returned(function)
        assigned = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        if not all(_gives_nothing_new(x, set(parameters[-1:]) - assigned) for x in returns):
            return False
        targets = [x for x in nodes if isinstance(x, (ast.Attribute, ast.Subscript)) and isinstance(x.ctx, ast.Store)]
        targets += [x.target for x in nodes if isinstance(x, ast.AugAssign)]  # type: ignore[misc]
        written = [x.value for x in nodes if isinstance(x, ast.Attribute) and _is_in_place(x.attr)]
        local = set(hook.co_varnames) - {"self"}  # Any of them may be a view of the output.
        if any(_root(x) in tensors for x in targets) or any(_root(x) in local for x in written):
            return False
        added_to = [x.value for x in nodes if isinstance(x, ast.Attribute) and x.attr in MUTATORS]
        stored = {name for x in (*targets, *written, *added_to) for name in _names_of_place(x, hook)}
        stored |= {name for x in nodes if isinstance(x, (ast.Global, ast.Nonlocal)) for name in x.names}
        # In a library's files, a name such as `count` is a coincidence.
        is_read = any(self._is_read_outside(self._hooks, name, hook.co_filename) for name in stored)
        return not is_read and stored.isdisjoint({"weight", "bias", "data", *settings})


def _code_of(hook: Any) -> Any:
    while isinstance(hook, functools.partial):
        hook = hook.func
    function = hook if inspect.isroutine(hook) else type(hook).__call__
    return getattr(inspect.unwrap(function), "__code__", None)


def _callers(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


@functools.lru_cache(maxsize=16)
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.parse("")


@functools.lru_cache(maxsize=256)
def _definition_in(file: str, line: int, wanted: str) -> Any:
    """None if there is no source, or if its line holds two functions that cannot be told apart."""
    kinds = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp)
    found = []
    for node in ast.walk(_parsed("".join(linecache.getlines(file)))):
        if isinstance(node, kinds):
            start = min([node.lineno, *[x.lineno for x in getattr(node, "decorator_list", ())]])
            name = getattr(node, "name", f"<{type(node).__name__.lower().replace('generatorexp', 'genexpr')}>")
            found += [node] if (start, name) == (line, wanted) else []
    return found[0] if len(found) == 1 else None


def _definition(code: types.CodeType) -> Any:
    return _definition_in(code.co_filename, code.co_firstlineno, code.co_name)


def _called(node: ast.AST) -> str | None:
    """The name of the function or method that it calls."""
    if not isinstance(node, ast.Call):
        return None
    return getattr(node.func, "attr", None) or getattr(node.func, "id", None)


def _only_reports(frame: types.FrameType) -> bool:
    """Whether the statement that is running prints or logs, or is an `if` that does nothing else."""

    def reports(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.If):
            return all(map(reports, (*statement.body, *statement.orelse)))
        return isinstance(statement, ast.Expr) and _called(statement.value) in _REPORTS

    function = _definition(frame.f_code)
    statements = [x for x in ast.walk(function) if isinstance(x, ast.stmt)] if function else []
    return any(x.lineno <= frame.f_lineno <= (x.end_lineno or 0) and reports(x) for x in statements)


def _returned(node: ast.AST) -> Iterator[ast.expr | None]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child.value
        elif not isinstance(child, _Function):
            yield from _returned(child)


def _gives_nothing_new(node: ast.expr | None, output: set[str]) -> bool:
    if isinstance(node, ast.IfExp):
        return _gives_nothing_new(node.body, output) and _gives_nothing_new(node.orelse, output)
    if isinstance(node, ast.Name):
        return node.id in output
    return node is None or (isinstance(node, ast.Constant) and node.value is None) or _called(node) in _GIVE_NONE


def _returns_only_none(code: types.CodeType) -> bool:
    for before, each in itertools.pairwise(dis.get_instructions(code)):
        returned = before if each.opname == "RETURN_VALUE" else each
        if each.opname.startswith("RETURN_") and not (returned.opname.endswith("_CONST") and returned.argval is None):
            return False
    return True


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _root(node: ast.expr) -> str | None:
    """The variable that an expression such as `a.b[0].c()` starts from."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def _names_of_place(node: ast.expr, code: types.CodeType) -> list[str]:
    """The attribute or the outer variable that an assignment to it changes."""
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        return [node.attr]
    return [node.id] if isinstance(node, ast.Name) and node.id not in code.co_varnames else []


def _reads_of(function: ast.AST, name: str) -> Iterator[ast.AST]:
    added_to = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Expr) and _called(node.value) in MUTATORS:
            added_to.add(getattr(node.value.func, "value", None))  # type: ignore[attr-defined]
        elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            added_to.add(node.value)
        elif isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load) and node not in added_to:
            yield from [node] if (node.id if isinstance(node, ast.Name) else node.attr) == name else []
