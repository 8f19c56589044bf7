"""The module that `optimize` and `quantize` return."""

import contextlib
import copy
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from .. import _torch
from .._native import extension
from .._program.acceptance import require_separate
from .._program.description import Description
from .._program.program import Program
from .._program.spelling import Call, respelled
from .._program.structure import Structure, flatten_call, in_order
from . import forks
from .executable import Executable
from .known_calls import KnownCall, known_call, run_if_known, signature
from .origin import Origin, Parts
from .saving import document, pickling
from .state_dicts import require_same_weights
from .updates import apply_updates

MAX_PROGRAMS = 8
_MAX_RECENT_CALLS = 64
_MAX_SHOWN_CONDITIONS = 8

_is_dynamo_compiling, _current_recording = torch.compiler.is_dynamo_compiling, extension.current_recording


class RetraceWarning(UserWarning):
    """A frozen module is tracing its model again inside a call. Filter this to "error" to forbid that."""


class Services(NamedTuple):
    """What a frozen module needs from the folders that come after this one. Whoever makes it hands them over."""

    # A program for a call that the others refuse, on the same buffers.
    trace_again: Callable[[Origin, Mapping[str, Tensor], Structure, Sequence[Tensor]], Program]
    # Gives an older release's state_dict, under a prefix, the keys of these buffers.
    upgrade_state_dict: Callable[[dict[str, Any], str, Mapping[str, Tensor], Origin], None]
    unpickle: Callable[[int, dict[str, Any]], "FrozenModule"]  # Pickles name it.


class _Programs:
    """Not a list or dict, which torch.export would search for tensors and restore."""

    def __init__(self, programs: Sequence[Executable]) -> None:
        self.all = list(programs)
        self.recent: dict[bytes | None, Executable] = {}  # By their calls' signatures.
        self.known: dict[bytes, KnownCall] = {}  # Those of them that are one stretch.


class FrozenModule(nn.Module):
    """A model for inference, with its layers fused and its weights prepared."""

    _buffers: dict[str, Tensor]  # type: ignore[assignment]

    def __init__(self, parts: Parts, services: Services, tuning: dict[str, str] | None = None) -> None:
        """`tuning` says what the stopwatch found, by the name of each layer's prepared weights."""
        super().__init__()
        self.training = False
        self._programs = _Programs([Executable(program) for program in parts.programs])
        self._origin, self._services, self._tuning = parts.origin, services, tuning or {}
        for name, tensor in parts.buffers.items():
            self.register_buffer(name, tensor)

    def _parts(self) -> Parts:
        return Parts([each.program for each in self._programs.all], dict(self._buffers), self._origin)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not _is_dynamo_compiling():
            if not kwargs and (output := run_if_known(self._programs.known, self._buffers, args)) is not None:
                return output
            if (recording := _current_recording()) is not None:  # That of an accelerated model that holds this one.
                with recording.paused("a frozen module is called"):
                    return self.forward(*args, **kwargs)
            if not (kwargs or _torch.any_autocast_enabled() or _torch.takes_tangents()):
                program = self._programs.recent.get(signature(args))
                if program is not None:
                    return program.package(program.run(self._buffers, *args))
        program, tensors = self._choose(args, kwargs)
        is_plain = not _is_dynamo_compiling() and all(type(tensor) in (Tensor, nn.Parameter) for tensor in tensors)
        run: Callable[..., Any] = program.run if is_plain else program.traceable
        # The weights' type is fixed, so torch's operators between the layers must not change the activations'.
        with torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else contextlib.nullcontext():
            output = program.package(run(self._buffers, *tensors))
        if program.interface.updates:
            output, updates = output
            apply_updates(in_order(args, kwargs), updates)
        return output

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Executable, list[Tensor]]:
        """The program for a call, traced now if there is none, and the call's tensors."""
        tensors, inputs = flatten_call(args, kwargs)
        for tensor in tensors:
            _check_input(tensor)
        valid = [program for program in self._programs.all if program.acceptance.accepts(inputs, tensors)]
        if not valid and (call := self._as_traced((args, kwargs), inputs)):
            return self._choose(*call)
        suited = [program for program in valid if program.acceptance.suits_layout(tensors)]
        if suited or (valid and _is_dynamo_compiling()):
            program = (suited or valid)[0]
        else:
            if _is_dynamo_compiling():
                _torch.graph_break("call this optimized module once at this size before compiling it")
            program = self._trace_again(inputs, tensors, valid)
        if not _is_dynamo_compiling():
            require_separate(tensors, program.acceptance.written)
            if not kwargs and program.acceptance.depends_on_strides_alone and (key := signature(args)):
                self._remember(key, program)
        return program, tensors

    def _as_traced(self, call: Call, inputs: Structure) -> Call | None:
        """The same call, spelled as a program's was. One that also takes its sizes comes first."""
        model = self._programs.all[0].interface
        choices = []
        for program in self._programs.all:
            # Updates find the caller's containers by their places in the call.
            if program.interface.updates:
                return None
            if other := respelled(call, model, program.interface.inputs):
                tensors, other_inputs = flatten_call(*other)
                if program.acceptance.accepts(other_inputs, tensors):
                    return other
                if program.acceptance.takes_call(other_inputs):
                    choices.append(other)
        is_known = any(program.acceptance.takes_call(inputs) for program in self._programs.all)
        return choices[0] if choices and not is_known else None

    def _remember(self, key: bytes, program: Executable) -> None:
        programs = self._programs
        if len(programs.recent) >= _MAX_RECENT_CALLS:
            programs.recent, programs.known = {}, {}
        programs.recent[key] = program
        if not program.is_traced() and (known := known_call(program, self._buffers)):
            programs.known[key] = known

    @_torch.disable_dynamo
    def _trace_again(self, inputs: Any, tensors: list[Tensor], valid: list[Executable]) -> Executable:
        """`valid` programs differ only in their outputs' strides, so they are better than an error."""
        first = self._programs.all[0]
        shapes = [list(tensor.shape) for tensor in tensors]
        given, traced = [tensor.dtype for tensor in tensors], [dtype for dtype, _, _ in first.interface.tensors]
        if first.acceptance.takes_call(inputs) and given != traced:
            raise TypeError(f"the inputs' types are {given}; this module was frozen for {traced}")
        if self._origin.settings.fixed_size and not first.acceptance.takes_sizes(tensors):
            raise RuntimeError(
                f"the inputs have the shapes {shapes}, but this module was made with fixed_size=True and takes only "
                "those of its example; make it without that to take others"
            )
        try:
            if _torch.dispatch_modes():  # Unlike is_exporting(), this is the thread's own.
                raise RuntimeError("it is itself being traced; call it once at this size first")
            with forks.tracing:
                return self._add_program(inputs, tensors)
        except (RetraceWarning, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if valid:
                return valid[0]
            cause, *rest = str(error).strip().splitlines() or [""]
            advice = [line for line in rest if "torch_armops.accelerate" in line]
            advice.append("If the original model takes such inputs, optimize it with them as the example.")
            is_known = first.acceptance.takes_call(inputs)
            what = f"the inputs have the shapes {shapes}" if is_known else "this is a new kind of call"
            raise RuntimeError(
                f"{what}, for which this module has no graph ({first.acceptance.mismatch(inputs, tensors)}), "
                f"and it could not trace one: {cause}\n{advice[0]}"
            ) from error

    def _add_program(self, inputs: Any, tensors: list[Tensor]) -> Executable:
        first, *later = self._programs.all
        for program in (first, *later):  # Another thread may have traced it while this one waited.
            if program.acceptance.accepts(inputs, tensors) and program.acceptance.suits_layout(tensors):
                return program
        self._origin.model()  # Without one there is an error to raise, and nothing to warn of.
        warnings.warn(
            f"tracing the model again, which can take seconds, because {first.acceptance.mismatch(inputs, tensors)}",
            RetraceWarning,
            stacklevel=depth_of_the_call(),
        )
        program = Executable(self._services.trace_again(self._origin, self._buffers, inputs, tensors))
        if len(self._programs.all) >= MAX_PROGRAMS:
            del later[0]
        self._programs = _Programs([first, *later, program])
        return program

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self._buffers or name in self._parameters or name in self._modules:
            return super().__getattr__(name)
        if name in self._origin.attributes:
            return self._origin.attributes[name]
        if name == "device":
            return torch.device("cpu")
        if name == "dtype":
            dtypes = [dtype for dtype, _, _ in self._programs.all[0].interface.tensors if dtype.is_floating_point]
            return dtypes[0] if dtypes else torch.float32
        raise AttributeError(
            f"the frozen module has no attribute {name!r}. It keeps the model's plain attributes, but not its methods, "
            "submodules or weights; torch_armops.accelerate(model) speeds a model up and keeps them all. A file keeps "
            f"only a few plain attributes, and those that are named: save(module, path, attributes=({name!r},))"
        )

    def train(self, mode: bool = True) -> "FrozenModule":
        """Does nothing, so that a model that holds this one can still be trained around it."""
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "FrozenModule":
        floats = {dtype for dtype, _, _ in self._programs.all[0].interface.tensors if dtype.is_floating_point}
        for dtype in floats | {tensor.dtype for tensor in self._buffers.values()}:
            result = fn(torch.empty(0, dtype=dtype))
            if result.dtype != dtype or not result.is_cpu:
                raise RuntimeError(
                    f"a frozen module's {dtype} tensors on the CPU cannot become {result.dtype} on {result.device}; "
                    "convert the original model, then optimize it"
                )
        # Other conversions cannot change values, but `to_empty` would drop them.
        if "to_empty" in getattr(fn, "__qualname__", ""):
            raise RuntimeError("a frozen module cannot be emptied, because it cannot load weights")
        return super()._apply(fn, recurse)  # type: ignore[no-any-return]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        self._services.upgrade_state_dict(state_dict, prefix, self._buffers, self._origin)
        require_same_weights(state_dict, prefix, self._buffers)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "FrozenModule":
        parts = self._parts()
        return FrozenModule(parts._replace(buffers=copy.deepcopy(parts.buffers, memo)), self._services, self._tuning)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self._services.unpickle, (document.FORMAT_VERSION, pickling.write(self._parts()))

    def extra_repr(self) -> str:
        first = self._programs.all[0]
        megabytes = sum(tensor.nbytes for tensor in self._buffers.values()) / 1e6
        lines = [f"{len(first.body.steps)} steps, {megabytes:.1f} MB of weights"]
        for program in self._programs.all:
            description = Description(program.interface, first.interface.parameters)
            conditions = description.conditions()
            if len(conditions) > _MAX_SHOWN_CONDITIONS:
                conditions[_MAX_SHOWN_CONDITIONS:] = ["..."]
            lines.append(f"takes ({', '.join(description.inputs())})")
            lines += [f"  where {', '.join(conditions)}"] if conditions else []
        return "\n".join(lines)


def _check_input(tensor: Tensor) -> None:
    if not tensor.is_cpu:
        raise RuntimeError(f"an input is on {tensor.device}; a frozen module needs it on the CPU")
    has_tangent = _torch.takes_tangents() and forward_ad.unpack_dual(tensor).tangent is not None
    if has_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
        raise RuntimeError(
            "an input requires a gradient, which a frozen module cannot give; "
            "call it under torch.no_grad(), or use torch_armops.convert to train"
        )


def depth_of_the_call() -> int:
    """The `stacklevel` at which our caller's warning names the first line that is neither ours nor torch's."""
    depth, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "torch_armops"):
        depth, frame = depth + 1, frame.f_back
    return depth
