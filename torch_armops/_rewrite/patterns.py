"""The one matcher. A pattern is written as its formula, such as `x * call(aten.sigmoid.default, x)`.

A `Rule` pairs a pattern with a function that rewrites what it matches. The function checks with `require` whatever a
formula cannot say, and `explain` shows the reason when that refuses.
"""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from torch import Tensor
from torch.fx import Node

from .._ops.schema import Operator, bind
from .nodes import arguments, aten, calls, first_input, is_constant, note, value

Subject = TypeVar("Subject")

_COMMUTATIVE = (aten.add.Tensor, aten.mul.Tensor)
_LITERAL_ROUNDING = 1e-7  # A model may write a constant such as sqrt(2 / pi) with only float32's digits.


class Match(NamedTuple):
    names: Mapping[str, Any]  # What each of the pattern's names stands for.
    nodes: tuple[Node, ...] = ()  # Those that the formula's operators matched, outermost first.

    def __call__(self, name: str) -> Any:
        """None for a name in an alternative that was not taken."""
        return self.names.get(name)


class Pattern(abc.ABC):
    @abc.abstractmethod
    def extend(self, match: Match, argument: Any) -> Iterator[Match]:
        """Each way in which the argument fits, given what the names already stand for."""

    def matches(self, argument: Any, /, **known: Any) -> Iterator[Match]:
        return self.extend(Match(known), argument)

    def named(self, name: str) -> "Pattern":
        return _Both(self, anything(name))

    def where(self, test: Callable[[Any], object]) -> "Pattern":
        """What fails the test is another formula altogether, so it is no refusal."""
        return _Both(_Test(test), self)

    def __or__(self, other: "Pattern") -> "Pattern":
        return _Either(self, other)

    def __add__(self, other: "Pattern | float") -> "Pattern":
        return call((aten.add.Tensor, aten.add.Scalar), self, other)

    def __sub__(self, other: "Pattern | float") -> "Pattern":
        return call((aten.sub.Tensor, aten.sub.Scalar), self, other)

    def __mul__(self, other: "Pattern | float") -> "Pattern":
        return call((aten.mul.Tensor, aten.mul.Scalar), self, other)

    def __truediv__(self, other: "Pattern | float") -> "Pattern":
        return call((aten.div.Tensor, aten.div.Scalar), self, other)

    def __pow__(self, exponent: float) -> "Pattern":
        return call(aten.pow.Tensor_Scalar, self, exponent)


def anything(name: str) -> Pattern:
    """A name that occurs twice stands for the same thing."""
    return _Name(name)


def tensor(name: str) -> Pattern:
    return anything(name).where(lambda argument: isinstance(argument, Node) and isinstance(value(argument), Tensor))


def number(name: str) -> Pattern:
    return anything(name).where(lambda argument: isinstance(argument, (int, float)))


def constant(name: str) -> Pattern:
    """A literal, or a node that depends on weights alone."""
    return anything(name).where(is_constant)


def call(operators: Operator | Sequence[Operator], *operands: Any, **keywords: Any) -> Pattern:
    """Operands are patterns or literals. Other arguments must have their defaults, unless the last operand is `...`."""
    is_open = bool(operands) and operands[-1] is ...
    return _Call(
        tuple(operators) if isinstance(operators, Sequence) else (operators,),
        tuple(map(_as_pattern, operands[:-1] if is_open else operands)),
        {name: _as_pattern(operand) for name, operand in keywords.items()},
        is_open,
    )


def through(test: Callable[[Node], object], pattern: Pattern, name: str) -> Pattern:
    """The pattern, behind all the nodes that pass the test. Those are listed under `name`, outermost first."""
    return _Through(test, pattern, name)


def _as_pattern(operand: Any) -> Pattern:
    if isinstance(operand, Pattern):
        return operand
    if isinstance(operand, (int, float)):
        return _Test(lambda x: isinstance(x, (int, float)) and math.isclose(x, operand, rel_tol=_LITERAL_ROUNDING))
    return _Test(lambda argument: argument == operand)


@dataclasses.dataclass(frozen=True)
class _Name(Pattern):
    name: str

    def extend(self, match: Match, argument: Any) -> Iterator[Match]:
        if self.name not in match.names:
            yield Match({**match.names, self.name: argument}, match.nodes)
        elif match.names[self.name] == argument:
            yield match


@dataclasses.dataclass(frozen=True)
class _Test(Pattern):
    test: Callable[[Any], object]

    def extend(self, match: Match, argument: Any) -> Iterator[Match]:
        if self.test(argument):
            yield match


@dataclasses.dataclass(frozen=True)
class _Both(Pattern):
    first: Pattern
    second: Pattern

    def extend(self, match: Match, argument: Any) -> Iterator[Match]:
        for extended in self.first.extend(match, argument):
            yield from self.second.extend(extended, argument)


@dataclasses.dataclass(frozen=True)
class _Either(Pattern):
    first: Pattern
    second: Pattern

    def extend(self, match: Match, argument: Any) -> Iterator[Match]:
        yield from self.first.extend(match, argument)
        yield from self.second.extend(match, argument)


@dataclasses.dataclass(frozen=True)
class _Through(Pattern):
    test: Callable[[Node], object]
    pattern: Pattern
    name: str

    def extend(self, match: Match, argument: Any) -> Iterator[Match]:
        passed = []
        while isinstance(argument, Node) and self.test(argument):
            passed.append(argument)
            argument = first_input(argument)
        return self.pattern.extend(Match({**match.names, self.name: passed}, (*match.nodes, *passed)), argument)


@dataclasses.dataclass(frozen=True)
class _Call(Pattern):
    operators: tuple[Operator, ...]
    operands: tuple[Pattern, ...]
    keywords: Mapping[str, Pattern]
    is_open: bool

    def extend(self, match: Match, argument: Any) -> Iterator[Match]:
        if not calls(argument, *self.operators):
            return
        given = arguments(argument)
        if not self.is_open:
            defaults = bind(argument.target, ())
            others = [name for name in list(given)[len(self.operands) :] if name not in self.keywords]
            if any(given[name] != defaults[name] for name in others):
                return
        match = Match(match.names, (*match.nodes, argument))
        operands = list(given.values())[: len(self.operands)]
        by_keyword = [(pattern, given[name]) for name, pattern in self.keywords.items()]
        for order in (operands, operands[::-1]) if argument.target in _COMMUTATIVE else (operands,):
            yield from _extend_by_all(match, [*zip(self.operands, order, strict=True), *by_keyword])


def _extend_by_all(match: Match, pairs: Sequence[tuple[Pattern, Any]]) -> Iterator[Match]:
    if not pairs:
        yield match
        return
    (pattern, argument), *rest = pairs
    for extended in pattern.extend(match, argument):
        yield from _extend_by_all(extended, rest)


class RefusalError(Exception):
    """Its message says why a formula that matched is left as it is."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise RefusalError(reason)


def require_none(reason: str) -> None:
    """For the functions that give a reason against, or an empty string."""
    require(not reason, reason)


@dataclasses.dataclass(frozen=True)
class Rule(Generic[Subject]):
    name: str  # What `explain` calls it.
    pattern: Pattern
    rewrite: Callable[[Match, Subject], None]


def rule(name: str, pattern: Pattern) -> Callable[[Callable[[Match, Subject], None]], Rule[Subject]]:
    return lambda rewrite: Rule(name, pattern, rewrite)


def apply_first(rules: Sequence[Rule[Subject]], root: Node, subject: Subject, noted: Node, /, **known: Any) -> bool:
    """Has the first rule that matches at `root`, and does not refuse, rewrite it.

    `subject` is passed on to the rule. If none applies, the refusals go into the note of `noted`.
    """
    refusals: dict[str, str] = {}
    for each in rules:
        for match in each.pattern.matches(root, **known):
            try:
                each.rewrite(match, subject)
            except RefusalError as refusal:
                refusals.setdefault(each.name, str(refusal))
            else:
                return True
    if refusals:
        note(noted).refusals |= refusals
    return False
