"""Stores prepared weights as plain ones with a recipe, and prepares those again for this CPU."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..._ops.convolution import Convolution
from ..._ops.encoding import matrix_form
from ..._ops.memory import SizedLayer, leaner_forms
from ..._ops.prepared import contents_of, plain_taps
from ..._ops.schema import Arguments, arm
from .errors import MalformedError, expect, integer

# How a file names the settings of a 2-D convolution.
CONVOLUTION_FIELDS = (
    *("out_channels", "group_channels", "kernel_h", "kernel_w", "stride_h", "stride_w"),
    *("left", "right", "top", "bottom", "dilation_h", "dilation_w"),
    *("groups", "algorithm", "fast_math", "layout", "activation"),
)
_MAX_SIZE = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Use:
    """What a step does with its prepared weights."""

    convolution: Convolution | None  # As a 2-D layer, or None for a matrix.
    tuned_for: tuple[int, ...] = ()
    fast_math: bool = False

    @classmethod
    def of(cls, call: Arguments, tuned_for: tuple[int, ...]) -> "Use":
        """From the arguments of any operator that has one named `prepared`."""
        convolution = Convolution.of(call).as_2d() if "weight_shape" in call else None
        return cls(convolution, tuned_for, bool(call.get("fast_math")))


def unprepare(prepared: Tensor, use: Use) -> tuple[Tensor, dict[str, Any]]:
    """The weights in the shape of torch's `Conv2d` or `Linear`, and the recipe that `prepare` takes."""
    weight, contents, convolution = plain_taps(prepared), contents_of(prepared), use.convolution
    recipe: dict[str, Any] = {}
    if convolution is None:
        weight = weight.reshape(contents.shape[:3]).squeeze(0)
    else:
        recipe["convolution"] = _fields_of(convolution)
    if not use.tuned_for:  # The form stays. Each suits any CPU.
        return weight, recipe | {"form": contents.form}
    flag = {"fast_math": use.fast_math} if convolution is None else {"transposed": convolution.transposed}
    return weight, recipe | {"tuned_for": list(use.tuned_for)} | flag


def forms_that_fit(stored: Mapping[int, tuple[Tensor, dict[str, Any]]]) -> dict[int, int]:
    """From all of a module's weights and recipes, the forms that are to save memory. No values are read."""
    layers = {key: layer for key, each in stored.items() if (layer := _sized_layer(*each))}
    matrices = [weight for weight, recipe in stored.values() if "convolution" not in recipe]
    keys = list(layers)
    try:
        forms = leaner_forms(list(layers.values()), matrices)
    except RuntimeError:  # The file is not valid. Reading and preparing that tensor will say why.
        return {}
    return {keys[place]: form for place, form in forms.items()}


def _sized_layer(weight: Tensor, recipe: dict[str, Any]) -> SizedLayer | None:
    if "convolution" not in recipe or "tuned_for" not in recipe:
        return None
    transposed = expect(recipe.get("transposed", False), bool, "transposed")
    convolution = convolution_from(checked_fields(recipe["convolution"]))._replace(transposed=transposed)
    return SizedLayer(
        torch.empty(shape_from(recipe["tuned_for"]), dtype=weight.dtype, device="meta"), weight, convolution
    )


def prepare(weight: Tensor, recipe: dict[str, Any], lean_form: int | None = None) -> Tensor:
    form = integer(recipe.get("form", 0), "a form", 0, _MAX_SIZE)
    if "convolution" in recipe:
        if layer := _sized_layer(weight, recipe):
            form = layer.plan().form if lean_form is None else lean_form
        prepared: Tensor = arm._prepare_convolution(weight, checked_fields(recipe["convolution"])["groups"], form)
    else:
        if tuned_for := shape_from(recipe.get("tuned_for", [])):
            form = matrix_form(weight.dtype, tuned_for, expect(recipe["fast_math"], bool, "fast_math"))
        prepared = arm._prepare_gemm(weight.mT, form)
    return prepared


def _fields_of(convolution: Convolution) -> dict[str, int]:
    fields = {
        **dict(zip(("out_channels", "group_channels", "kernel_h", "kernel_w"), convolution.weight_shape, strict=True)),
        **dict(zip(("stride_h", "stride_w"), convolution.stride, strict=True)),
        **dict(zip(("top", "bottom", "left", "right"), convolution.padding, strict=True)),
        **dict(zip(("dilation_h", "dilation_w"), convolution.dilation, strict=True)),
        "groups": convolution.groups,
        "algorithm": convolution.algorithm,
        "fast_math": int(convolution.fast_math),
        "layout": convolution.layout,
        "activation": 0,
    }
    return {name: fields[name] for name in CONVOLUTION_FIELDS}


def checked_fields(stored: Any) -> dict[str, int]:
    """In the order of CONVOLUTION_FIELDS."""
    if expect(stored, dict, "a convolution").keys() != set(CONVOLUTION_FIELDS):
        raise MalformedError(f"a convolution has the fields {list(stored)}; it must have {list(CONVOLUTION_FIELDS)}")
    return {name: integer(stored[name], f"a convolution's {name}", 0, _MAX_SIZE) for name in CONVOLUTION_FIELDS}


def convolution_from(fields: Mapping[str, int]) -> Convolution:
    return Convolution(
        weight_shape=(fields["out_channels"], fields["group_channels"], fields["kernel_h"], fields["kernel_w"]),
        stride=(fields["stride_h"], fields["stride_w"]),
        padding=(fields["top"], fields["bottom"], fields["left"], fields["right"]),
        dilation=(fields["dilation_h"], fields["dilation_w"]),
        groups=fields["groups"],
        algorithm=fields["algorithm"],
        fast_math=bool(fields["fast_math"]),
        layout=fields["layout"],
    )


def shape_from(sizes: Any) -> tuple[int, ...]:
    return tuple(integer(size, "a size", 0, _MAX_SIZE) for size in expect(sizes, list, "a shape"))
