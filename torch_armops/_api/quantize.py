import importlib.util
import itertools
import numbers
import statistics
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import torch
from torch import Tensor, nn

from .. import _torch
from .._capture.capture import freezing
from .._capture.export import quiet
from .._capture.state import Snapshot
from .._rewrite.build import copied, freeze, traced_and_fused
from .._rewrite.quantization.arithmetic import (
    Choice,
    Policy,
    can_be_dynamic,
    choose_arithmetic,
    unquantizable,
    weight_key,
)
from .._rewrite.quantization.sites import expose_sites, grids_for
from .._runtime.frozen import FrozenModule, RetraceWarning, depth_of_the_call
from .arguments import require_inference_model, require_module
from .similarity import Batch, as_batches, cosine, outputs_of
from .tolerance import Candidate, within_tolerance

_POOR_COSINE = 0.98
_BATCHES_TO_CHECK = 8


def quantize(
    model: nn.Module,
    batches: Iterable[Any],
    skip: Iterable[str] = (),
    dynamic: bool = False,
    *,
    fixed_size: bool = False,
    tolerance: float | None = None,
) -> nn.Module:
    """A frozen 8-bit copy of a float32 `model`, with float inputs and outputs.

    `batches` yields tuples of arguments, or dicts of keyword arguments, on which torchao's observers measure the
    activations. The submodules named in `skip` stay float. With `dynamic`, only linear layers become 8-bit, and each
    call finds its own scales. With `fixed_size`, only the first batch's sizes are traced, and others are refused.

    `tolerance` is the most that 1 - cosine with the model's outputs may be, on any of the batches. The layers that hurt
    most get a scale for each row, or stay float, until it is met. Without it, a cosine under 0.98 gives a warning.
    """
    _check_arguments(model, dynamic, tolerance)
    skip = _checked_skip(model, skip)
    calls = _checked_batches(batches)
    if tolerance is not None:
        kept = [batch.copy() for batch in calls]
    else:
        kept = [batch.copy() for batch in itertools.islice(calls, 1 if dynamic else _BATCHES_TO_CHECK)]
    first = kept[0]
    require_inference_model(model, first.tensors)
    with freezing("tracing"):
        quantizer = _Quantizer(model, first, skip, dynamic, bool(fixed_size))
    if not dynamic:
        quantizer.calibrate(itertools.chain(kept, calls), len(batches) if isinstance(batches, Sized) else None)
    with freezing("quantising"):
        if tolerance is not None:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RetraceWarning)  # For batches of other sizes.
                return within_tolerance(quantizer.build, quantizer.layers(), kept, _expected(model, kept), tolerance)
        module = quantizer.build({})
        _warn_if_inaccurate(model, module, kept)
        return module


class _Quantizer:
    """One trace and one calibration, from which modules with any exceptions can be built."""

    def __init__(self, model: nn.Module, first: Batch, skip: list[str], dynamic: bool, fixed_size: bool) -> None:
        self._model, self._inputs, self._fixed_size = model, first.structure, fixed_size
        self._traced, self._constants = traced_and_fused(model, first.structure, first.tensors, fixed_size)
        self._policy = Policy(skip, dynamic, unquantizable(self._traced.graph, self._constants))
        expose_sites(self._traced.graph, self._policy)
        self._grids: dict[str, tuple[float, int]] | None = None

    def calibrate(self, batches: Iterable[Batch], total: int | None) -> None:
        with quiet("torchao", _torch.pytree.__name__):  # Importing torchao reports its missing CUDA libraries.
            from .._rewrite.quantization.calibrate import calibrate

        with torch.inference_mode(False):
            first = self._traced, self._constants
            self._grids = calibrate(self._model, self._inputs, first, batches, total, self._policy, self._fixed_size)

    def layers(self) -> dict[str, Candidate]:
        return {
            weight_key(layer): Candidate(choice.arithmetic, can_be_dynamic(layer))
            for layer, choice in choose_arithmetic(self._traced.graph, self._policy).items()
            if choice.arithmetic != "float"
        }

    def build(self, exceptions: Mapping[str, Choice]) -> FrozenModule:
        added = {key: list(choice) for key, choice in exceptions.items()}
        policy = self._policy._replace(exceptions={**self._policy.exceptions, **added})
        options = {
            "fast_math": False,
            "fixed_size": self._fixed_size,
            "skip": policy.skip,
            "exceptions": policy.exceptions,
            "scheme": policy.scheme,
            "grids": self._grids and grids_for(self._traced.graph, policy, self._policy, self._grids),
        }
        return freeze(self._model, self._inputs, copied(self._traced), self._constants, options)


def _expected(model: nn.Module, batches: Sequence[Batch]) -> list[list[Tensor]]:
    with Snapshot(model):
        return [outputs_of(model, batch) for batch in batches]


def _warn_if_inaccurate(model: nn.Module, module: FrozenModule, batches: Sequence[Batch]) -> None:
    acceptance = module._programs.all[0].acceptance  # Tracing again only to check would take too long.
    served = [x for x in batches if acceptance.accepts(x.structure, x.tensors) and acceptance.suits_layout(x.tensors)]
    cosines = [*map(cosine, (outputs_of(module, batch) for batch in served), _expected(model, served))]
    if cosines and (mean := statistics.fmean(cosines)) < _POOR_COSINE:
        warnings.warn(
            f"the 8-bit module's outputs have a cosine of only {mean:.3f} with the model's on these batches. Pass "
            "tolerance=0.01 to keep the layers that hurt most in more bits, or see which they are with "
            "torch_armops.compare(model, module, batches)",
            stacklevel=depth_of_the_call(),
        )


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
        for tensor in batch.tensors:
            # Attention masks hold infinities. Calibration refuses only those that reach a layer.
            if tensor.numel() == 0 or tensor.isnan().any():
                fault = "NaN" if tensor.numel() else "an empty tensor"
                raise ValueError(f"batch {index} of batches holds {fault}; calibration needs real samples")
        yield batch
