"""Saved programs call the private operators directly, so those trust none of their arguments."""

import collections
import contextlib

import pytest
import torch
import torch.nn.functional as F
from checks import assert_equal
from operands import meta, prepared, random
from torch.utils import _pytree as pytree

from torch_armops._ops.convolution import Convolution
from torch_armops._ops.encoding import DTYPE_CODES
from torch_armops._runtime.saving.weights import CONVOLUTION_FIELDS

arm = torch.ops.arm
FLOAT32, INT8 = DTYPE_CODES[torch.float32], DTYPE_CODES[torch.int8]
OldLayer = collections.namedtuple("OldLayer", CONVOLUTION_FIELDS)  # As the operators of stored programs take it.
LAYER = OldLayer(20, 6, 3, 3, 1, 1, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0)
HEADER_BYTES, VERSION_OFFSET = 64, 4


def old_layer(layer):
    names = dict(zip(CONVOLUTION_FIELDS, layer.weight_shape, strict=False))
    return list(LAYER._replace(**names, groups=layer.groups, algorithm=layer.algorithm))


def convolution(weight_shape, dtype=torch.float32, **options):
    input = random(1, 6, 8, 8, dtype=dtype)
    data, layer = prepared(input, random(*weight_shape, dtype=dtype), **options)
    quantization = {"scales": [0.1, 0.1, 90.0, 1.0], "zero_points": [0, 0, 0, 0]} if dtype == torch.int8 else {}
    return {"input": input, "prepared": data, "layer": old_layer(layer), **quantization}


def chain():
    first = convolution(LAYER[:4])
    second, layer = prepared(random(1, 20, 6, 6), random(20, 1, 3, 3), groups=20)
    arguments = {
        "input": first["input"],
        "layers": first["layer"] + old_layer(layer),
        "activations": [0.0] * 4,
        "residual": None,
    }
    return arguments | {"first": first["prepared"], "first_bias": None, "second": second, "second_bias": None}


def of_any_rank(**changes):
    layer = Convolution.of_conv2d(LAYER[:4]).arguments()
    direct = convolution(LAYER[:4], algorithm="direct")
    return {"input": direct["input"], "prepared": direct["prepared"], "bias": None, "residual": None, **layer} | changes


def transposed():
    weight = random(20, 6, 1, 9)
    return of_any_rank(prepared=arm._prepare_convolution(weight, 1, 0), transposed=True)


def matrix(dtype):
    return {"prepared": arm._prepare_gemm(random(6, 20, dtype=dtype))}


# An operator and good arguments for it.
def whole(*shape):
    return torch.ones(shape, dtype=torch.int64)


INT64 = DTYPE_CODES[torch.int64]
CALLS = {
    "direct": lambda: (arm._conv2d_prepared, convolution(LAYER[:4], algorithm="direct")),
    "winograd": lambda: (arm._conv2d_prepared, convolution(LAYER[:4], algorithm="winograd")),
    "depthwise": lambda: (arm._conv2d_prepared, convolution((6, 1, 3, 3), groups=6)),
    "int8": lambda: (arm._conv2d_int8, convolution(LAYER[:4], torch.int8)),
    "int8-depthwise": lambda: (arm._conv2d_int8, convolution((6, 1, 3, 3), torch.int8, groups=6)),
    "any-rank": lambda: (arm._convolution, of_any_rank()),
    "transposed": lambda: (arm._convolution, transposed()),
    "concatenate": lambda: (arm._concatenate, {"tensors": [random(2, 3), random(2, 4)], "dim": 1}),
    "layer-norm": lambda: (arm._layer_norm, {"input": random(3, 6), "dims": 1}),
    "group-norm": lambda: (arm._group_norm, {"input": random(2, 6, 4), "groups": 2}),
    "softmax": lambda: (arm._softmax, {"input": random(3, 6), "dim": 1}),
    "attention": lambda: (
        arm._attention,
        {"query": random(2, 4, 3, 8), "key": random(2, 2, 5, 8), "value": random(2, 2, 5, 6)}
        | {"mask": None, "scale": 1.0, "fill": 0.0},
    ),
    "rotate": lambda: (arm._rotate, {"input": random(2, 3, 9), "cos": random(3, 4), "sin": random(4), "pairs": 4}),
    "logic": lambda: (arm._logic, {"tensors": [whole(2, 3), whole(3)], "operation": 11, "dtype": INT64}),
    "index": lambda: (arm._index, {"input": random(2, 3, 4), "indices": [whole(5), whole(1)], "dim": 1}),
    "place": lambda: (arm._place, {"input": random(2, 3), "places": whole(2)}),
    "sort": lambda: (arm._sort, {"input": random(2, 3), "count": 2, "descending": True}),
    "running-sum": lambda: (arm._running_sum, {"input": whole(2, 3), "starts_at_zero": False, "dtype": INT64}),
    "histogram": lambda: (arm._histogram, {"input": whole(2, 3), "bins": 4}),
    "experts": lambda: (
        arm._experts,
        {"input": random(3, 6), "prepared": arm._prepare_gemm(random(2, 6, 20)), "operand": [FLOAT32, 2, 6, 20]}
        | {"experts": whole(3), "are_ends": False},
    ),
    "matmul": lambda: (arm._matmul, {"a": random(2, 3, 6), "b": random(2, 6, 20)}),
    "embedding": lambda: (arm._embedding, {"weight": random(3, 6), "indices": torch.tensor([2, 0])}),
    "embedding-prepared": lambda: (
        arm._embedding_prepared,
        {"prepared": arm._prepare_gemm(random(6, 3), 3), "indices": torch.tensor([2, 0]), "operand": [FLOAT32, 6, 3]},
    ),
    "joined": lambda: (
        arm._gemm_joined,
        {
            "a": random(2, 6),
            "prepared": arm._prepare_gemm(random(6, 20), 4),
            "second": arm._prepare_gemm(random(6, 5), 3),
        }
        | {"third": None, "operand": [FLOAT32, 6, 20, 5]},
    ),
    "elementwise": lambda: (
        arm._elementwise,
        {"tensors": [random(2, 3), random(3)], "steps": [1, 1], "numbers": [0.0, 0.0]},
    ),
    "reduce": lambda: (arm._reduce, {"input": random(2, 3), "dims": [1], "keepdim": False, "reduction": 2}),
    "arg-reduce": lambda: (
        arm._arg_reduce,
        {"input": random(2, 3), "dim": 1, "keepdim": False, "finds_smallest": False},
    ),
    "roll": lambda: (arm._roll, {"input": random(2, 3), "shifts": [-(2**63), 2**63 - 1]}),
    "grid-sample": lambda: (
        arm._grid_sample,
        {"input": random(1, 2, 4, 4), "grid": random(1, 3, 3, 2), "mode": 0, "padding": 0, "align_corners": False},
    ),
    "depthwise-transposed": lambda: (
        arm._depthwise_transposed,
        {"input": random(1, 2, 4, 4), "weight": random(2, 1, 3, 3), "bias": random(2)}
        | {"stride": [2, 2], "padding": [1, 1], "output_padding": [1, 0], "dilation": [1, 1]},
    ),
    "windows": lambda: (
        arm._pool,
        {"input": random(1, 2, 8), "mode": 1, "kernel": [3], "stride": [2], "padding": [1], "dilation": [1]},
    ),
    "adaptive": lambda: (arm._adaptive_pool, {"input": random(1, 2, 8), "mode": 2, "size": [3]}),
    "resize": lambda: (arm._resize, {"input": random(1, 2, 8), "size": [0], "scales": [2.0], "mode": 2}),
    "pad": lambda: (arm._pad, {"input": random(2, 3), "pad": [1, 2], "mode": 1}),
    "interleave": lambda: (arm._interleave, {"tensors": [random(2, 3), random(2, 3)]}),
    "chain": lambda: (arm._conv2d_chain, chain()),
    "gemm": lambda: (arm._gemm_prepared, {"a": random(3, 6), **matrix(torch.float32), "operand": [FLOAT32, 6, 20]}),
    "dynamic": lambda: (
        arm._linear_dynamic,
        {"input": random(3, 6), **matrix(torch.int8), "weight_scales": torch.ones(20)},
    ),
    "prepare-gemm": lambda: (arm._prepare_gemm, {"b": random(6, 20)}),
    "prepare-convolution": lambda: (
        arm._prepare_convolution,
        {"weight": random(*LAYER[:4]), "groups": 1, "form": 0},
    ),
    "live-conv2d": lambda: (
        arm._conv2d_live,
        {"input": random(1, 6, 8, 8), "weight": random(*LAYER[:4]), "layer": list(LAYER)},
    ),
    "live-convolution": lambda: (
        arm._convolution_live,
        {"input": random(1, 6, 8), "weight": random(6, 4, 3), "bias": None, "transposed": True, "groups": 1}
        | {"stride": [2], "padding": [1], "dilation": [1], "output_padding": [0], "algorithm": 0, "fast_math": False},
    ),
    "live-linear": lambda: (arm._linear_live, {"input": random(3, 6), "weight": random(20, 6)}),
    "pool": lambda: (
        arm._pool2d,
        {
            "input": random(1, 6, 8, 8, dtype=torch.int8),
            "window": [2, 2, 2, 2, 0, 0],
            "mode": 1,
            "scales": [1.0, 1.0],
            "zero_points": [0, 0],
        },
    ),
    "recurrence": lambda: (
        arm._recurrence,
        {"gates": random(4, 3, 40), "prepared": arm._prepare_gemm(random(2, 5, 20))}
        | {"operand": [FLOAT32, 2, 5, 20], "cell": 3},
    ),
    "packed-recurrence": lambda: (
        arm._recurrence,
        {"gates": random(6, 15), "prepared": arm._prepare_gemm(random(1, 5, 15)), "operand": [FLOAT32, 1, 5, 15]}
        | {"cell": 2, "hidden": random(1, 3, 5), "batch_sizes": torch.tensor([3, 2, 1])},
    ),
    "suppress": lambda: (arm._suppress, {"boxes": random(3, 4), "threshold": 0.5}),
    "gate": lambda: (
        arm._gate,
        {
            "input": random(2, 6, 4, 4, dtype=torch.int8),
            "gate": random(2, 6, 1, 1),
            "scales": [1.0, 1.0],
            "zero_points": [0, 0],
        },
    ),
    "rescale": lambda: (
        arm._rescale,
        {
            "input": random(3, 6, dtype=torch.int8),
            "other": None,
            "scales": [1.0] * 3,
            "zero_points": [0] * 3,
            "dtype": INT8,
        },
    ),
    "public-conv2d": lambda: (arm.conv2d, {"input": random(1, 6, 8, 8), "weight": random(*LAYER[:4])}),
    "public-gemm": lambda: (arm.gemm, {"a": random(3, 6), "b": random(6, 20)}),
}
WITH_PREPARED = [
    "direct",
    "winograd",
    "depthwise",
    "int8",
    "int8-depthwise",
    "gemm",
    "dynamic",
    "recurrence",
    "experts",
]
WITH_PREPARED += ["embedding-prepared", "joined"]


def layers(**fields):
    return [list(LAYER._replace(**{name: value})) for name, values in fields.items() for value in values]


BAD_LAYERS = [
    [],
    list(LAYER)[:-1],
    *layers(out_channels=[-1], group_channels=[5], kernel_h=[0, 2**62], stride_w=[0], left=[-1], dilation_h=[0]),
    *layers(groups=[0, 7], algorithm=[-1, 99], layout=[3], activation=[-1, 99]),
]
BAD_IMAGES = [random(8, 8), random(1, 5, 8, 8), random(1, 6, 2, 8), random(1, 6, 8, 8).double()]

# Values that must be refused, for each argument of a call.
BAD_ARGUMENTS = {
    "direct": {
        "input": BAD_IMAGES,
        "layer": BAD_LAYERS,
        "bias": [random(19), random(20, 1), random(20).half()],
        "residual": [random(1, 20, 6, 5), random(1, 20, 1, 1), random(1, 20, 6, 6).half()],
    },
    "int8": {
        "input": [random(1, 6, 8, 8), random(1, 5, 8, 8, dtype=torch.int8)],
        "layer": [*BAD_LAYERS, *layers(activation=[11])],
        "scales": [[], [1.0] * 3, [0.0, 1.0, 1.0, 1.0], [1.0, 1.0, torch.nan, 1.0]],
        "zero_points": [[], [0] * 3, [128, 0, 0, 0], [0, 2**40, 0, 0], [0, 0, -129, 0]],
        "channel_scales": [torch.ones(19), torch.ones(20).double()],
        "bias": [random(20), random(19).int()],
        "residual": [random(1, 20, 6, 6), random(1, 20, 6, 5, dtype=torch.int8)],
    },
    "any-rank": {
        "input": BAD_IMAGES,
        "weight_shape": [[20, 6], [20, 6, 3], [20, 6, 0, 3], [20, 6, 3, 3, 3, 3]],
        "stride": [[1], [1, 0]],
        "padding": [[0, 0], [0, 0, 0, -1]],
        "dilation": [[1], [0, 1]],
        "output_padding": [[1], [0, 0, 0]],
        "layout": [3],
        "slopes": [random(20)],
        "gate": [random(1, 6, 1, 1)],
    },
    "transposed": {
        "input": [random(6, 8, 8), random(1, 5, 8, 8), random(1, 6, 8, 8).double()],
        "padding": [[6, 5, 0, 0]],  # Cropping all ten rows leaves an empty output, as in torch.
        "output_padding": [[-1]],
        "residual": [random(1, 20, 10, 10)],
    },
    "concatenate": {
        "tensors": [[random(2, 3), random(3, 3)], [random(2, 3), random(2)], [random(2, 3), random(2, 3).half()]],
        "dim": [-1, 2],
    },
    "layer-norm": {
        "input": [random(), random(3, 6).double()],
        "dims": [0, 3],
        "addend": [random(6), random(3, 6).double()],
        "weight": [random(5), random(1, 6), random(6).double()],
        "bias": [random(3, 6), random(6).int()],
        "eps": [-1.0, torch.nan],
        "residual": [random(1, 6), random(3, 6).double()],
        "activation": [99],
        "dtype": [-2, INT8],
    },
    "group-norm": {
        "input": [random(6), random(2, 5, 4), random(2, 6, 4).half()],
        "groups": [-1, 4, 12],
        "weight": [random(2), random(6, 1)],
        "residual": [random(2, 6, 1)],
    },
    "softmax": {"input": [random(), random(3, 6).double()], "dim": [-1, 2], "mode": [-1, 3], "dtype": [INT8]},
    "rotate": {
        "input": [random(), random(2, 3, 7), random(2, 2, 9), random(2, 3, 9).double()],
        "cos": [random(), random(3, 1), random(2, 4), random(1, 2, 3, 4), random(3, 4).int()],
        "sin": [random(8), random(4).double()],
        "pairs": [0, 3, 5],
        "dtype": [INT8, 2**32 + FLOAT32],
    },
    "attention": {
        "query": [random(3, 8), random(2, 3, 3, 8), random(2, 4, 3, 7), random(2, 4, 3, 8).half()],
        "key": [random(2, 5, 8), random(3, 2, 5, 8), random(2, 8, 5, 8), random(2, 0, 5, 8)],
        "value": [random(2, 2, 4, 6), random(2, 3, 5, 6), random(2, 2, 5, 6).double()],
        "mask": [random(3, 4), random(2, 3, 5), random(1, 2, 4, 3, 5), random(3, 5).int()],
        "scale": [torch.nan],
        "fill": [torch.nan],
    },
    "logic": {
        "tensors": [[whole(3)], [whole(3), whole(2)], [whole(3), random(3)], [whole(3), whole(3).short()]],
        "operation": [-1, 0, 3, 4, 18],
        "dtype": [-1, FLOAT32, DTYPE_CODES[torch.float64]],
    },
    "index": {
        "input": [random(), random(2, 3), random(2, 3, 4).double()],
        "indices": [[random(5)], [whole(5), whole(4)], [whole(1)] * 3, [whole(3).bool()]],
        "dim": [-1, 2],
        "gathers": [True],
    },
    "place": {"input": [random(), random(3, 3), random(2).double()], "places": [whole(), whole(2, 1), random(2)]},
    "sort": {"input": [random(), random(2, 1), random(2, 3).double()], "count": [-2, 4]},
    "running-sum": {"input": [whole(), random(3)], "dtype": [-1, FLOAT32, INT8]},
    "histogram": {"input": [random(3), whole(3).bool()], "bins": [0, 2**40]},
    "experts": {
        "input": [random(6), random(3, 5), random(2, 6), random(3, 6).half(), random(3, 6).double()],
        "operand": [[FLOAT32, 6, 20], [INT8, 2, 6, 20], [FLOAT32, 0, 6, 20], [FLOAT32, 2, 6, -1]],
        "experts": [whole(2), whole(3, 1), random(3)],
        "are_ends": [True],
    },
    "matmul": {
        "a": [random(2, 3, 5), random(3, 3, 6), random(2, 3, 6, dtype=torch.int8)],
        "b": [random(), random(2, 6, 20, dtype=torch.int8)],
        "c": [random(19)],
    },
    "embedding": {"weight": [random(6), random(3, 6).double()], "indices": [random(2), torch.tensor([True])]},
    "embedding-prepared": {"indices": [random(2)], "operand": [[FLOAT32, 6], [INT8, 6, 3], [FLOAT32, -6, 3]]},
    "joined": {
        "a": [random(), random(2, 7), random(2, 6, dtype=torch.int8)],
        "operand": [[FLOAT32, 6, 20], [INT8, 6, 20, 5], [FLOAT32, 6, 20, 0], [FLOAT32, 6, 20, 2**62]],
        "second_c": [random(20), random(5).half()],
        "third_c": [random(5)],
        "activation": [1, 99],
        "gates": [True],
    },
    "elementwise": {
        "tensors": [[random(3)], [random(2, 3), random(2)], [random(3), random(3).half()], [random(3).double()] * 2],
        "steps": [[1], [1, 1, 1, 1], [-1, 1], [13, 1], [1, 2], [1, -2], [0, 99]],
        "numbers": [[0.0], [0.0] * 4],
    },
    "reduce": {
        "input": [random(2), random(2, 0), random(2, 3).double()],
        "dims": [[], [-1], [2], [1, 1]],
        "reduction": [-1, 4],
    },
    "arg-reduce": {"input": [random(2), random(2, 0), random(2, 3).double()], "dim": [-1, 2]},
    "roll": {"input": [random(2), random(2, 3).double()], "shifts": [[1], [1, 1, 1]]},
    "grid-sample": {
        "input": [random(1, 2, 4), random(2, 2, 4, 4), random(1, 2, 0, 4), random(1, 2, 4, 4).half()],
        "grid": [random(1, 3, 2), random(1, 3, 3, 3), random(1, 3, 3, 2).double()],
        "mode": [-1, 2],
        "padding": [-1, 3],
    },
    "depthwise-transposed": {
        "input": [random(2, 4, 4), random(1, 3, 4, 4), random(1, 2, 0, 4), random(1, 2, 4, 4).half()],
        "weight": [random(2, 1, 3), random(2, 2, 3, 3), random(2, 1, 0, 3), random(2, 1, 3, 3).double()],
        "bias": [random(3), random(2).half()],
        "stride": [[2], [0, 2], [2, 2**62]],
        "padding": [[1], [-1, 1], [1, 5]],
        "output_padding": [[0], [-1, 0], [2, 0]],
        "dilation": [[1], [1, 0]],
    },
    "windows": {
        "input": [random(2, 8), random(1, 2, 0), random(1, 2, 8).double(), random(1, 2, 8, dtype=torch.int8)],
        "mode": [-1, 3],
        "kernel": [[0], [11], [3, 3]],
        "stride": [[0], [1, 1]],
        "padding": [[-1], [2]],
        "dilation": [[0], [2]],
    },
    "adaptive": {"input": [random(2, 8), random(1, 2, 0)], "mode": [3], "size": [[], [-1], [2**40], [3, 3]]},
    "resize": {
        "input": [random(2, 8), random(1, 2, 0), random(1, 2, 8).double(), random(1, 2, 8, dtype=torch.int8)],
        "size": [[-1], [2**40], [3, 3]],
        "scales": [[0.0], [0.1], [-1.0], [torch.nan], [1e30], [2.0, 2.0]],
        "mode": [-1, 4],
    },
    "pad": {
        "input": [random(), random(2, 0), random(2, 2), random(2, 3).double()],
        "pad": [[], [1], [1] * 6, [3, 0], [-2, -2], [2**62, 0]],
        "mode": [-1, 4],
    },
    "interleave": {
        "tensors": [[random(3), random(3)], [random(2, 3), random(2, 4)], [random(2, 3), random(2, 3).half()]],
    },
    "chain": {
        "input": [*BAD_IMAGES, random(1, 6, 4, 8)],
        "layers": [list(LAYER) * 2, list(LAYER) * 3, *[layer * 2 for layer in BAD_LAYERS]],
        "activations": [[], [0.0] * 6],
        "residual": [random(1, 20, 6, 6), random(1, 20, 4, 4).half()],
        "first": [torch.ones(100)],
        "second": [torch.ones(100)],
        "second_bias": [random(19)],
        "third": [torch.ones(100, dtype=torch.uint8)],
        "third_bias": [random(20)],
    },
    "gemm": {
        "a": [random(), random(3, 5), random(3, 6).half()],
        "operand": [[], [FLOAT32], [99, 6, 20], [FLOAT32, 6, -20], [FLOAT32, 2**40, 6, 2**40]],
        "c": [random(19)],
        "residual": [random(20), random(3, 19), random(3, 20).half()],
        "activation": [-1, 99],
    },
    "dynamic": {
        "input": [random(), random(3, 6).half()],
        "weight_scales": [torch.ones(()), torch.ones(20, 1), torch.ones(20).half()],
        "bias": [random(19), random(20).half()],
        "residual": [random(3, 19), random(3, 20).half()],
        "activation": [99],
    },
    "prepare-gemm": {"b": [random(), random(6, 20).double(), random(1, 1).expand(2**31, 2**31)]},
    "prepare-convolution": {
        "weight": [random(20, 6, 3), random(0, 6, 3, 3), random(20, 6, 3, 3).double()],
        "groups": [0, 7],
        "form": [-1, 12345, 1 << 17],
    },
    "live-conv2d": {"input": BAD_IMAGES, "layer": BAD_LAYERS, "bias": [random(19)]},
    "live-convolution": {
        "input": [random(1, 5, 8), random(1, 6, 8, 8), random(1, 6, 8).double()],
        "bias": [random(6)],
        "stride": [[], [0], [2, 2]],
        "padding": [[-1]],
        "dilation": [[0]],
        "output_padding": [[-1]],
        "algorithm": [99],
    },
    "live-linear": {"input": [random(3, 5)], "bias": [random(19)]},
    "pool": {
        "input": [random(1, 6, 8, 8), *[random(*shape, dtype=torch.int8) for shape in [(6, 8, 8), (1, 6, 1, 8)]]],
        "window": [[], [2, 2], [0, 2, 2, 2, 0, 0], [2, 2, 0, 2, 0, 0], [2, 2, 2, 2, -1, 0], [2, 2, 2, 2, 2, 0]],
        "mode": [-1, 3],
        "scales": [[], [1.0, 0.0]],
        "zero_points": [[0], [128, 0]],
        "ceil_mode": [True],
    },
    "recurrence": {
        "gates": [random(4, 40), random(4, 3, 20), random(0, 3, 40), random(4, 3, 40).half()],
        "operand": [[], [FLOAT32, 5, 20], [99, 2, 5, 20], [FLOAT32, 3, 5, 20], [FLOAT32, 2, 0, 20], [INT8, 2, 5, 20]],
        "cell": [-1, 2, 4],
        "bias": [random(20), random(40).half()],
        "hidden": [random(3, 5), random(2, 2, 5), random(2, 3, 5).double()],
        "memory": [random(1, 3, 5), random(2, 3, 4)],
        "projection": [torch.ones(100)],
        "weight_scales": [torch.ones(40)],
    },
    "packed-recurrence": {
        "gates": [random(2, 3, 15)],
        "hidden": [None, random(3, 5)],
        "memory": [random(1, 3, 5)],
        "batch_sizes": [torch.tensor([3, 2, 1]).int(), torch.tensor(3), torch.zeros(0).long()],
    },
    "suppress": {"boxes": [random(4), random(3, 5), random(3, 4).half()]},
    "gate": {
        "input": [random(2, 6, 4, 4), random(6, 4, 4, dtype=torch.int8)],
        "gate": [random(2, 6), random(1, 6, 1, 1), random(2, 6, 1, 1).half()],
        "scales": [[1.0], [1.0, 0.0], [200.0, 1.0]],
        "zero_points": [[0], [0, 128]],
    },
    "rescale": {
        "input": [random(3, 6).half(), random(3, 6).int()],
        "other": [random(3, 5), random(6), random(3, 6).double()],
        "scales": [[1.0], [1.0, 1.0, 0.0]],
        "zero_points": [[0], [0, 0, 128]],
        "dtype": [-1, DTYPE_CODES[torch.float16]],
        "channels_last": [True],
        "activation": [99],
    },
    "public-conv2d": {
        "stride": [[], [1, 1, 1]],
        "padding": [[], [1, 1, 1]],
        "dilation": [[]],
        "activation": [-1, 99],
        "algorithm": [-1, 99],
        "scales": [[1.0]],
        "zero_points": [[0, 1, 0]],
    },
    "public-gemm": {"activation": [-1, 99]},
}


@pytest.mark.emulated
@pytest.mark.parametrize(("call", "name"), [(call, name) for call, bad in BAD_ARGUMENTS.items() for name in bad])
def test_the_real_and_the_fake_operator_refuse_a_bad_argument(call, name):
    op, good = CALLS[call]()
    op(**good)
    for value in BAD_ARGUMENTS[call][name]:
        arguments = good | {name: value}
        with pytest.raises(RuntimeError) as real:
            op(**arguments)
        with pytest.raises(RuntimeError) as fake:
            op(**pytree.tree_map(meta, arguments))
        assert call.startswith("live") or str(real.value) == str(fake.value)


def test_every_registered_operator_is_covered():
    registered = {
        name.removeprefix("arm::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("arm::")
    }
    covered = {CALLS[call]()[0].__name__ for call in BAD_ARGUMENTS}
    # test_errors.py has the first two, and tests/graph/test_runtime.py the others.
    assert registered - covered == {"winograd_conv2d", "depthwise_native", "_stretch", "_bind_stretch"}


@pytest.mark.emulated
@pytest.mark.parametrize("call", WITH_PREPARED)
class TestPreparedWeights:
    def test_the_wrong_size_or_type_is_refused(self, call):
        op, good = CALLS[call]()
        data = good["prepared"]
        for wrong in (
            *[data[:size] for size in (0, 3, 64, len(data) - 1)],
            torch.cat([data, data]),
            data.view(torch.int8),
            data.float(),
            data[:1].expand(len(data)),
            torch.zeros_like(data),
        ):
            with pytest.raises(RuntimeError, match="prepared"):
                op(**good | {"prepared": wrong})

    def test_another_layers_are_refused(self, call):
        op, good = CALLS[call]()
        # These hold the same layer in another form.
        same = {"direct": ["winograd"], "winograd": ["direct"], "gemm": ["joined"]}.get(call, [])
        others = [CALLS[other]()[1]["prepared"] for other in WITH_PREPARED if other not in (call, *same)]
        others += [
            convolution((6, 6, 3, 3))["prepared"],
            arm._prepare_gemm(random(20, 6)),
            arm._prepare_gemm(random(6, 19)),
        ]
        for wrong in others:
            with pytest.raises(RuntimeError, match=r"^(prepared|form) "):
                op(**good | {"prepared": wrong})

    def test_an_unknown_version_is_refused(self, call):
        op, good = CALLS[call]()
        good["prepared"][VERSION_OFFSET] += 1
        with pytest.raises(RuntimeError, match="version"):
            op(**good)

    def test_a_damaged_header_is_refused_or_harmless(self, call):
        op, good = CALLS[call]()
        expected = op(**good)
        for index in range(HEADER_BYTES):
            for bits in (0x01, 0x80):
                damaged = good["prepared"].clone()
                damaged[index] ^= bits
                with contextlib.suppress(RuntimeError):
                    assert_equal(op(**good | {"prepared": damaged}), expected)

    def test_need_only_four_byte_alignment(self, call, isa):
        op, good = CALLS[call]()
        shifted = {offset: F.pad(good["prepared"], (offset, 0))[offset:] for offset in (3, 4)}
        assert_equal(op(**good | {"prepared": shifted[4]}), op(**good))
        with pytest.raises(RuntimeError, match="misaligned"):
            op(**good | {"prepared": shifted[3]})


@pytest.mark.parametrize("name", ["first", "second"])
@pytest.mark.parametrize("kept", [0, HEADER_BYTES - 1, -1])
def test_a_chain_refuses_cut_weights(name, kept):
    arguments = chain()
    arguments[name] = arguments[name][:kept].clone()
    with pytest.raises(RuntimeError, match="prepared"):
        arm._conv2d_chain(**arguments)
