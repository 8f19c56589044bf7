"""Compares a graph with the model itself, since tracing cannot see everything that Python does."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ... import _torch
from ..._ops.schema import Operator, bind
from ..._program.structure import Structure, flatten, unflatten
from ..._rewrite.layouts import GraphInterpreter
from ..._rewrite.nodes import is_random
from .encoders import dropping_padding
from .export import call_flat, plain_inference, same_layout
from .failures import raise_if_out_of_memory, summary
from .generators import never_rewinding
from .quiet import quiet
from .sandbox import Sandbox
from .trace import Trace

# As shares of a result's largest value. torch's kernels round differently with other strides and on other paths.
_ROUNDING = 1e-5
_ROUNDING_STEPS = 2  # For the 16-bit types, in units of their last place.
_NOISE_MARGIN = 4  # How many times its own distance from float64 either side may be from the other.


class Outcome(NamedTuple):
    structure: Structure
    results: list[Any]
    inputs: list[Tensor]  # After the call, which may write to them.

    def tensors(self) -> list[Tensor]:
        return [torch.as_tensor(x) for x in (*self.results, *self.inputs)]


class Controlled(_torch.DispatchMode):
    """Draws from a generator of its own, and with `precise` rounds each operator's result from float64."""

    supports_higher_order_operators = True

    def __init__(self, seed: int, precise: bool) -> None:
        super().__init__()
        self._generator, self._precise = torch.Generator().manual_seed(seed), precise

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # torch.cond compiles its branches.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, Operator):
            return op(*args, **kwargs)
        seeded = _with_generator(op)
        if seeded is not None:
            given = bind(op, args, kwargs)
            given["generator"] = given.get("generator") or self._generator
            return seeded(**given)
        if op is torch.ops.aten.native_dropout.default:  # It takes no generator.
            kept = torch.empty_like(args[0]).bernoulli_(1 - args[1], generator=self._generator)
            return args[0] * kept * (0 if args[1] == 1 else 1 / (1 - args[1])), kept.bool()
        result = op(*args, **kwargs)
        if self._precise and op.namespace == "aten" and not any(x.alias_info for x in _torch.schema_of(op).arguments):
            _round_from_float64(op, args, kwargs, result)
        return result


@functools.cache
def _with_generator(op: Operator) -> Operator | None:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return None

    def parameters(overload: Operator) -> set[tuple[str, str]]:
        return {(x.name, str(x.type)) for x in _torch.schema_of(overload).arguments}

    wanted = parameters(op) | {("generator", "Optional[Generator]")}
    overloads = [getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()]
    return next((overload for overload in overloads if parameters(overload) == wanted), None)


def _round_from_float64(op: Operator, args: Any, kwargs: Any, result: Any) -> None:
    wide_args, wide_kwargs = _torch.pytree.tree_map_only(
        Tensor, lambda x: x.double() if x.is_floating_point() else x, (args, kwargs)
    )
    with contextlib.suppress(RuntimeError):  # It has no float64 kernel.
        exact = _torch.pytree.tree_leaves(op(*wide_args, **wide_kwargs))
        for rounded, precise in zip(_torch.pytree.tree_leaves(result), exact, strict=True):
            if isinstance(rounded, Tensor) and rounded.is_floating_point():
                rounded.copy_(precise)


class _NoFastPaths(TorchFunctionMode):
    """torch's transformer layers take the path that export traces whenever a mode such as this is active."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def as_traced() -> Iterator[None]:
    """Has torch's layers take the paths that a trace takes."""
    with _NoFastPaths(), dropping_padding():
        yield


@contextlib.contextmanager
def running() -> Iterator[list[str]]:
    """Surrounds a real call of the model or its graph. It lists the attempts to set torch's generator."""
    with quiet(), plain_inference(), never_rewinding() as attempts:
        yield attempts


def map_once(function: Callable[[Tensor], Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    """A tensor that is passed twice stays one tensor, since the model may ask `a is b`."""
    distinct = {id(tensor): tensor for tensor in tensors}
    results = {key: function(tensor) for key, tensor in distinct.items()}
    return [results[id(tensor)] for tensor in tensors]


def _copy(traced: Trace, tensor: Tensor) -> Tensor:
    return tensor.detach().clone() if traced.layouts is None else same_layout(tensor)


def _run(call: Callable[..., Any], traced: Trace, tensors: Sequence[Tensor], seed: int, precise: bool) -> Outcome:
    """On copies that it may write to. It leaves the global generator alone, since other threads may be using it."""
    with contextlib.ExitStack() as stack, running():
        copy = functools.partial(_copy, traced)
        # Writes to a tensor that is passed twice are refused, with a clearer message than a difference would give.
        copies = list(map(copy, tensors)) if traced.written else map_once(copy, tensors)
        if precise:
            stack.enter_context(as_traced())
        if precise or any(map(is_random, traced.graph.nodes)):
            stack.enter_context(Controlled(seed, precise))
        with stack:
            results, structure = call(copies)
    return Outcome(structure, results, copies)


def run_model(
    model: nn.Module, traced: Trace, tensors: Sequence[Tensor], seed: int = 0, precise: bool = False
) -> Outcome:
    def call(copies: list[Tensor]) -> tuple[list[Any], Structure]:
        results, structure, _ = call_flat(model, traced.call, copies)
        return results, structure

    return _run(call, traced, tensors, seed, precise)


def run_graph(traced: Trace, tensors: Sequence[Tensor], seed: int = 0, precise: bool = False) -> Outcome:
    def call(copies: list[Tensor]) -> tuple[list[Any], Structure]:
        returned = traced.run(copies)
        results: list[Any] = []
        # Flattened again, because a size that the graph returns is a literal to the model.
        structure = flatten(unflatten(traced.outputs, iter(returned[len(traced.written) :])), results)
        for index, new in zip(traced.written, returned, strict=False):
            copies[index] = new
        return results, structure

    return _run(call, traced, tensors, seed, precise)


def interpret(traced: Trace, tensors: Sequence[Tensor], interpreter: type[GraphInterpreter]) -> list[Any]:
    """Runs the graph with that, and returns all of its results."""
    return _run(lambda copies: (traced.run(copies, interpreter), None), traced, tensors, 0, False).results


def _gap(a: Tensor, b: Tensor) -> float:
    """The largest difference, which is infinite where only one is NaN."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return float("inf")
    if a.numel() == 0 or (a.layout == b.layout == torch.strided and torch.equal(a, b)):
        return 0
    a, b = (x.detach().to_dense().to(torch.promote_types(x.dtype, torch.float64)) for x in (a, b))
    same = (a == b) | (a.isnan() & b.isnan())
    return float((a - b).abs().nan_to_num(float("inf"), float("inf")).masked_fill(same, 0).max())


def _is_close(result: Tensor, expected: Tensor, noise: float = 0) -> bool:
    gap = _gap(result, expected)
    if gap <= _NOISE_MARGIN * noise:
        return True
    if not (expected.is_floating_point() or expected.is_complex()) or expected.numel() == 0:
        return False
    share = max(_ROUNDING, _ROUNDING_STEPS * torch.finfo(expected.dtype).eps)
    return gap <= share * float(expected.detach().to_dense().abs().nan_to_num(0, 0, 0).max())


def _same_structure(a: Structure, b: Structure) -> bool:
    return bool(a == b) or repr(a) == repr(b)  # A literal may be NaN.


def _difference(model: nn.Module, traced: Trace, tensors: Sequence[Tensor], expected: Outcome) -> str | None:
    """`expected` is what the model has just given for the tensors."""
    try:
        got = run_graph(traced, tensors)
    except Exception as error:
        raise_if_out_of_memory(error)
        return f"the graph fails where the model does not: {summary(error)}"
    if not _same_structure(got.structure, expected.structure):
        return "the outputs differ in their nesting, or in values that are not tensors"
    if all(map(_is_close, got.tensors(), expected.tensors())):
        return None
    return _difference_beyond_noise(model, traced, tensors, got, expected)


def _difference_beyond_noise(
    model: nn.Module, traced: Trace, tensors: Sequence[Tensor], got: Outcome, expected: Outcome
) -> str | None:
    """Either side may be the inexact one, as when torch multiplies in bfloat16, so both are measured in float64."""
    got_exactly = run_graph(traced, tensors, precise=True).tensors()
    # The graph has no state, so how far its results move with the rounding and the seed is noise and nothing else.
    noises = list(map(_gap, got.tensors(), got_exactly))
    if any(map(is_random, traced.graph.nodes)):
        others = run_graph(traced, tensors, seed=1).tensors()
        noises = [float("inf") if _gap(a, b) else n for a, b, n in zip(got.tensors(), others, noises, strict=True)]
    exactly = run_model(model, traced, tensors, precise=True)
    if not _same_structure(exactly.structure, expected.structure):
        return "the model's outputs change their nesting from one call to the next"
    for index, (result, reference, noise) in enumerate(zip(got_exactly, exactly.tensors(), noises, strict=True)):
        if not _is_close(result, reference, noise):
            outputs = len(exactly.results)
            which = f"output tensor {index}" if index < outputs else f"input tensor {index - outputs}, after the call,"
            if (result.shape, result.dtype) != (reference.shape, reference.dtype):
                return f"{which} is {result.dtype} {list(result.shape)}, not {reference.dtype} {list(reference.shape)}"
            return f"{which} differs by up to {_gap(result, reference):.3g}"
    return None


def _perturbed(tensors: Sequence[Tensor], traced: Trace, seed: int, integers: bool) -> list[Tensor]:
    """Other inputs that the model is likely to take. An example of zeros would hide most differences."""
    generator = torch.Generator().manual_seed(seed)

    def perturbed(tensor: Tensor) -> Tensor:
        other = _copy(traced, tensor)
        if other.layout != torch.strided or other.numel() == 0 or 0 in other.stride():
            return other
        if other.is_floating_point() or other.is_complex():
            largest = float(other.abs().nan_to_num(0, 0, 0).max())
            # A mask's huge values say nothing about the scale of the rest.
            scale = largest if 0 < largest < 1e4 else 1
            return other.add_(torch.rand(other.shape, generator=generator) * scale / 4)
        if not integers or other.dtype == torch.bool or other.dim() == 0:
            return other
        if other.max() > 1:  # Moving tokens about keeps them in range.
            return other.copy_(other.flatten().roll(seed).view(other.shape))
        # A mask keeps its first place, since torch's paths disagree on rows that are all masked.
        if other.min() == other.max() and other.shape[-1] > 1:
            other.fill_(1)[..., max(1, other.shape[-1] - seed) :] = 0
        return other

    with plain_inference():
        return map_once(perturbed, tensors)


def _call_on_others(
    model: nn.Module, traced: Trace, tensors: Sequence[Tensor], seed: int
) -> tuple[Sequence[Tensor], Outcome]:
    for integers in (True, False):
        others = _perturbed(tensors, traced, seed, integers)
        try:
            return others, run_model(model, traced, others)
        except Exception as error:  # They are not inputs that the model takes.
            raise_if_out_of_memory(error)
    return tensors, run_model(model, traced, tensors)


class Comparison(NamedTuple):
    difference: str | None
    results: list[Any]  # The model's, for inputs with the tensors' sizes and layout.


def compare(sandbox: Sandbox, traced: Trace, tensors: Sequence[Tensor], calls: int = 2) -> Comparison:
    """Compares the model's last call, in which anything that it kept from the first shows. Then undoes them."""
    with sandbox.undoing():
        outcomes = [_call_on_others(sandbox.model, traced, tensors, seed) for seed in range(1, calls + 1)]
        return Comparison(_difference(sandbox.model, traced, *outcomes[-1]), outcomes[0][1].results)


def remembers_sizes(sandbox: Sandbox, traced: Trace, tensors: Sequence[Tensor]) -> bool:
    """Whether a call on larger inputs changes what the model then gives for these, as a true cache's does not."""
    for dim, size in dict.fromkeys(each for tensor in tensors for each in enumerate(tensor.shape)):
        larger = map_once(functools.partial(_doubled, dim=dim, size=size), tensors)
        with sandbox.undoing():
            try:
                run_model(sandbox.model, traced, larger)
                after = _call_on_others(sandbox.model, traced, tensors, 1)
            except Exception as error:  # It does not take both sizes.
                raise_if_out_of_memory(error)
                continue
            if _difference(sandbox.model, traced, *after) is not None:
                return True
    return False


def _doubled(tensor: Tensor, dim: int, size: int) -> Tensor:
    has_it = tensor.layout == torch.strided and tensor.dim() > dim and tensor.shape[dim] == size
    return torch.cat([tensor, tensor], dim) if has_it else tensor
