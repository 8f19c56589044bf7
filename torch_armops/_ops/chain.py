"""arm::_conv2d_chain, which release 0.1.0 defined. Nothing of ours calls it, but a program that does must still run."""

from collections.abc import Sequence

from torch import Tensor

from .convolution import Convolution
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


def _conv2d_live(input: Tensor, weight: Tensor, layer: Sequence[int], bias: Tensor | None = None) -> Tensor:
    if len(layer) != len(Layer._fields):
        raise RuntimeError(f"layer has {len(layer)} entries; it must have {len(Layer._fields)}")
    if layer[-3] not in (0, 1) or any(layer[-2:]):
        raise RuntimeError(f"layer ends with {list(layer[-3:])}; it must end with fast_math as 0 or 1, and two zeros")
    c = Convolution.of_layer(Layer(*layer))
    output: Tensor = arm._convolution_live(
        input, weight, bias, c.stride, c.padding, c.dilation, False, [0], c.groups, c.algorithm, c.fast_math
    )
    return output


library.define("_conv2d_live(Tensor input, Tensor weight, int[] layer, Tensor? bias=None) -> Tensor")
library.impl("_conv2d_live", _conv2d_live, "CompositeImplicitAutograd")
