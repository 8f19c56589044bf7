"""arm::_conv2d_chain, which release 0.1.0 defined. Nothing of ours calls it, but a program that does must still run."""

from collections.abc import Sequence

from torch import Tensor

from .encoding import Layer
from .schema import arm, library


def _conv2d_chain(
    input: Tensor,
    layers: Sequence[int],
    activations: Sequence[float],
    residual: Tensor | None,
    first: Tensor,
    first_bias: Tensor | None,
    second: Tensor,
    second_bias: Tensor | None,
    third: Tensor | None = None,
    third_bias: Tensor | None = None,
) -> Tensor:
    links = [(first, first_bias), (second, second_bias)]
    if third is not None:
        links.append((third, third_bias))
    elif third_bias is not None:
        raise RuntimeError("third_bias was given without third; it must be None")
    size = len(Layer._fields)
    if len(layers) != len(links) * size or len(activations) != len(links) * 2:
        raise RuntimeError(
            f"layers has {len(layers)} values and activations has {len(activations)}; "
            f"for {len(links)} layers they must have {len(links) * size} and {len(links) * 2}"
        )
    for i, (prepared, bias) in enumerate(links):
        added = residual if i == len(links) - 1 else None
        layer, parameters = layers[i * size : (i + 1) * size], activations[2 * i : 2 * i + 2]
        input = arm._conv2d_prepared(input, prepared, layer, bias, added, *parameters)
    return input


library.define(
    "_conv2d_chain(Tensor input, int[] layers, float[] activations, Tensor? residual, Tensor first, "
    "Tensor? first_bias, Tensor second, Tensor? second_bias, Tensor? third=None, Tensor? third_bias=None) -> Tensor"
)
library.impl("_conv2d_chain", _conv2d_chain, "CompositeImplicitAutograd")
