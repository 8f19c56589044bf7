from typing import Any

from torch import nn

from .._frontends.export.capture import freezing
from .._frontends.export.freeze import freeze, traced_and_fused
from .._ops.encoding import precision_type, require_model_algorithm
from .._program.settings import Settings
from .._program.structure import flatten_call
from .._runtime.tuning import require_flag, tuned
from .arguments import as_call, require_inference_model, require_precision, tied_shapes
from .frozen import make_frozen


def optimize(
    model: nn.Module,
    example_inputs: Any,
    *,
    fast_math: bool = False,
    precision: str | None = None,
    algorithm: str | None = None,
    fixed_size: bool = False,
    tune: bool = False,
) -> nn.Module:
    """A frozen copy of `model` for inference: batch norm folded, layers fused and weights prepared.

    `example_inputs` is a tuple of arguments, or a dict of keyword arguments. Algorithms are chosen for its sizes, and
    other sizes work too. A graph that torchao's PT2E flow has quantised runs on the 8-bit kernels.
    `precision="float16"` or `"bfloat16"` gives a float32 model 16-bit weights, and 16-bit arithmetic on CPUs that have
    it. Its inputs and outputs stay float32. Layers that come near float16's limits on the example stay float32.
    `"int8"` or `"int4"` gives linear layers and embeddings weights of that many bits, in a model of any float type.
    `algorithm="direct"` rules Winograd out.
    With `fixed_size`, only the example's sizes are traced, which is quicker, and others are refused.
    With `tune`, each convolution's algorithms are timed on this machine, which takes a few seconds.
    """
    require_flag(tune)
    require_model_algorithm(algorithm)
    tensors, inputs = flatten_call(*as_call("example_inputs", example_inputs))
    require_inference_model(model, tensors)
    require_precision(precision, model.named_parameters())
    settings = Settings(
        fast_math=bool(fast_math),
        algorithm=algorithm,
        precision=precision_type(precision),
        fixed_size=bool(fixed_size),
        tied_shapes=tied_shapes(model),
    )
    with freezing("optimizing"):
        traced, constants = traced_and_fused(model, inputs, tensors, fixed_size, settings.precision)
        module = make_frozen(freeze(model, traced, constants, settings, tensors))
        return tuned(module) if tune else module
