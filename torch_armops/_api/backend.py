"""`torch.compile(model, backend="armops")`: our rewrite and runtime, and Inductor for what is left to torch."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.fx import GraphModule

from .. import _torch
from .._frontends.dynamo.graphs import Graph, copy_of
from .._frontends.dynamo.operators import devices_of, is_inference, use_public_operators
from .._ops.encoding import precision_type, require_model_algorithm
from .._program.settings import Settings
from .._rewrite.encode import UnencodableError
from .arguments import require_precision


def backend(
    module: GraphModule, example_inputs: list[Any], mode: str | None = None, options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` may hold `precision`, `fast_math` and `algorithm`. The rest of them, and `mode`, are Inductor's."""
    inductor = {**_torch.inductor_options(mode or "default"), **(options or {})}
    fast_math = bool(inductor.pop("fast_math", False))
    require_model_algorithm(algorithm := inductor.pop("algorithm", None))
    precision = inductor.pop("precision", None)
    require_precision(precision, [("weight", each) for each in example_inputs if isinstance(each, nn.Parameter)])
    _torch.check_inductor_options(inductor)  # A graph may leave Inductor nothing to compile.
    settings = Settings(fast_math, algorithm=algorithm, precision=precision_type(precision))
    is_rewritten = is_inference(module) and "cpu" in devices_of(example_inputs)
    use_public_operators(module, convolutions=not is_rewritten, settings=settings)
    compiled: Callable[..., Any] = (
        _torch.compile_functional(module, example_inputs, functools.partial(_compile, settings, inductor))
        if is_rewritten
        else _torch.compile_with_inductor(module, example_inputs, inductor)
    )
    return compiled


def _compile(settings: Settings, inductor: dict[str, Any], module: GraphModule, example_inputs: Sequence[Any]) -> Any:
    frozen = inductor.get("freezing", _torch.inductor_freezes())
    inductor = inductor | {"freezing": False}  # Dynamo gives one graph to all models of one shape.
    if devices_of(example_inputs) == {"cpu"}:
        with contextlib.suppress(UnencodableError):  # Such as flex attention, which takes a dict.
            return Graph(copy_of(module), settings, frozen=frozen, inductor=inductor).run
    return Graph(module, settings, frozen=frozen, inductor=inductor, whole=True).run
