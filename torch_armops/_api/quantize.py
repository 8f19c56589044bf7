import importlib.util
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import torch
from torch import nn

from .. import _torch
from .._frontends.export.capture import freezing
from .._frontends.export.freeze import copied, freeze, traced_and_fused
from .._frontends.export.quiet import ignoring, quiet
from .._frontends.export.sandbox import stand_in_for
from .._program.settings import QuantizationSettings, Settings
from .._rewrite.quantization.arithmetic import (
    Choice,
    Policy,
    can_be_dynamic,
    choose_arithmetic,
    unquantizable,
    weight_key,
)
from .._rewrite.quantization.embeddings import embeddings_to_pack
from .._rewrite.quantization.sites import calibration_for
from .._runtime.frozen import FrozenModule, RetraceWarning
from .arguments import require_inference_model, require_module
from .batches import Batch, Outputs, Selector, as_batches, counted, require_selector, run
from .frozen import make_frozen
from .tolerance import Candidate, Judge, loses_much_without_layers, within_tolerance


class _Default(float):
    """Unlike a tolerance that the caller chose, it is checked on the first few batches, since there may be many."""


_DEFAULT_TOLERANCE = _Default(0.05)
_BATCHES_BY_DEFAULT = 8


def quantize(
    model: nn.Module,
    batches: Iterable[Any],
    skip: Iterable[str] = (),
    dynamic: bool = False,
    *,
    fixed_size: bool = False,
    tolerance: float | None = _DEFAULT_TOLERANCE,
    outputs: Callable[[Any], Any] | None = None,
) -> nn.Module:
    """A frozen 8-bit copy of a float32 `model`, with float inputs and outputs.

    `batches` yields tuples of arguments, or mappings of keyword arguments, on which torchao's observers measure the
    activations. One mapping, such as a tokenizer's result, is a batch by itself. The submodules named in `skip` stay
    float. With `dynamic`, only linear layers become 8-bit, and each call finds its own scales. With `fixed_size`, only
    the first batch's sizes are traced, and others are refused.

    `tolerance` is the most that an output's mean squared error may be, over twice the float output's variance. The
    layers that hurt most get a scale for each row, or stay float, until it is met. One that is passed holds on all the
    batches, and the default on the first eight, or the first one with `dynamic`. None checks nothing.
    `outputs` is given the model's output, and returns the tensors that count. By default those are all the float ones.
    """
    _check_arguments(model, dynamic, tolerance)
    require_selector(outputs)
    skip = _checked_skip(model, skip)
    calls = _checked_batches(batches)
    kept = [batch.copy() for batch in itertools.islice(calls, _batches_to_keep(tolerance, dynamic))]
    first = kept[0]
    require_inference_model(model, first.tensors)
    with freezing("tracing"):
        quantizer = _Quantizer(model, first, skip, dynamic, bool(fixed_size))
    if not dynamic:
        total = len(batches) if isinstance(batches, Sized) and not isinstance(batches, Mapping) else None
        quantizer.calibrate(itertools.chain(kept, calls), total)
    with freezing("quantising"):
        module = quantizer.build({})
        if tolerance is None:
            return module
        if isinstance(tolerance, _Default):
            kept = [first, *[batch for batch in kept[1:] if _can_run(module, batch)]]
        judge = Judge(_with_outputs(model, kept, outputs), outputs, tolerance)
        with ignoring(RetraceWarning):  # For batches of other sizes.
            if quantizer.embeddings:
                if judge.worst(module).error <= tolerance:
                    return module
                if loses_much_without_layers(quantizer.build, quantizer.layers(), judge):
                    quantizer.embeddings = []
                    module = quantizer.build({})
            return within_tolerance(module, quantizer.build, quantizer.layers(), judge)


def _batches_to_keep(tolerance: float | None, dynamic: bool) -> int | None:
    if isinstance(tolerance, _Default):
        return 1 if dynamic else _BATCHES_BY_DEFAULT
    return 1 if tolerance is None else None


class _Quantizer:
    """One trace and one calibration, from which modules with any exceptions can be built."""

    def __init__(self, model: nn.Module, first: Batch, skip: list[str], dynamic: bool, fixed_size: bool) -> None:
        self._model, self._inputs, self._fixed_size = model, first.structure, fixed_size
        self._traced, self._constants = traced_and_fused(model, first.structure, first.tensors, fixed_size)
        self._policy = Policy(skip, dynamic, unquantizable(self._traced.graph, self._constants))
        self._policy.scheme.expose_sites(self._traced.graph)
        self.embeddings = embeddings_to_pack(self._traced.graph, self._constants, self._policy)
        self._calibration: dict[str, tuple[float, int]] | None = None

    def calibrate(self, batches: Iterable[Batch], total: int | None) -> None:
        # Importing torchao reports its missing CUDA libraries.
        with quiet("torchao", "torchao.kernel.intmm", _torch.pytree.__name__):
            from .._frontends.export.calibrate import calibrate

        with torch.inference_mode(False):
            first = self._traced, self._constants
            self._calibration = calibrate(
                self._model, self._inputs, first, batches, total, self._policy, self._fixed_size
            )

    def layers(self) -> dict[str, Candidate]:
        return {
            weight_key(layer): Candidate(choice.arithmetic, can_be_dynamic(layer))
            for layer, choice in choose_arithmetic(self._traced.graph, self._policy).items()
            if choice.arithmetic != "float"
        }

    def build(self, exceptions: Mapping[str, Choice]) -> FrozenModule:
        added = {key: list(choice) for key, choice in exceptions.items()}
        policy = self._policy._replace(exceptions={**self._policy.exceptions, **added})
        calibration = self._calibration and calibration_for(self._traced.graph, policy, self._policy, self._calibration)
        quantization = QuantizationSettings(policy.skip, policy.exceptions, calibration, self.embeddings)
        settings = Settings(fixed_size=self._fixed_size, quantization=quantization)
        return make_frozen(freeze(self._model, copied(self._traced), self._constants, settings))


def _with_outputs(model: nn.Module, batches: Sequence[Batch], select: Selector | None) -> list[tuple[Batch, Outputs]]:
    with stand_in_for(model) as stand_in:
        return [(batch, counted(run(stand_in, batch), select)) for batch in batches]


def _can_run(module: FrozenModule, batch: Batch) -> bool:
    """A module whose model could not be copied has only its first graph."""
    try:
        module._origin.model()
    except RuntimeError:
        return module._programs.all[0].acceptance.accepts(batch.structure, batch.tensors)
    return True


def _check_arguments(model: nn.Module, dynamic: bool, tolerance: Any) -> None:
    require_module(model)
    if isinstance(model, FrozenModule):
        raise TypeError("model is already frozen, and holds only prepared weights; pass the original model")
    types = {parameter.dtype for parameter in model.parameters() if parameter.is_floating_point()}
    if types and torch.float32 not in types:
        raise TypeError(f"model's weights are {types.pop()}; they must be torch.float32, so call model.float() first")
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and 0 < float(tolerance) < 1):
        error = ValueError if isinstance(tolerance, numbers.Real) else TypeError
        raise error(f"tolerance is {tolerance!r}; it must be None, or a number between 0 and 1 such as 0.01")
    if not dynamic and not all(map(importlib.util.find_spec, ("torchao", "tqdm"))):
        raise ImportError("quantize needs torchao and tqdm to calibrate: pip install 'torch_armops[quantize]'")


def _checked_skip(model: nn.Module, skip: Iterable[str]) -> list[str]:
    names = [skip] if isinstance(skip, str) else list(skip)
    known = [name for name, _ in model.named_modules(remove_duplicate=False) if name]
    for name in names:
        if name not in known:
            raise ValueError(
                f"skip holds {name!r}; it must hold names from model.named_modules(), such as {known[-3:]}"
            )
    return _every_path(model, names)


def _every_path(model: nn.Module, names: list[str]) -> list[str]:
    """All the paths to those modules, to those inside them, and to their weights, which other code may use."""
    modules = {inner for name in names for inner in model.get_submodule(name).modules()}
    weights = {id(x) for module in modules for x in (*module.parameters(recurse=False), *module.buffers(recurse=False))}
    tensors = (*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False))
    return [
        *[path for path, module in model.named_modules(remove_duplicate=False) if module in modules],
        *[path for path, tensor in tensors if id(tensor) in weights],
    ]


def _checked_batches(batches: Iterable[Any]) -> Iterator[Batch]:
    for index, batch in enumerate(as_batches(batches)):
        if not batch.tensors:
            raise ValueError(f"batch {index} of batches holds no tensor; a tokenizer needs return_tensors='pt'")
        for tensor in batch.tensors:
            # Attention masks hold infinities. Calibration refuses only those that reach a layer.
            if tensor.numel() == 0 or tensor.isnan().any():
                fault = "NaN" if tensor.numel() else "an empty tensor"
                raise ValueError(f"batch {index} of batches holds {fault}; calibration needs real samples")
        yield batch
