"""The reference for `precision="int8"` and `"int4"`: stock, on the weights that those hold."""

import copy

import torch
from torch import nn

from torch_armops._api.arguments import tied_shapes
from torch_armops._ops.encoding import BLOCK_FORMS, precision_type
from torch_armops._ops.prepared import dequantized
from torch_armops._program.settings import Settings
from torch_armops._rewrite.precision.blocks import precision_for


def through_blocks(weight, dtype):
    """A weight in the shape of torch's `Linear`, rounded to blocks of int8 or int4, in float32."""
    return dequantized(torch.ops.arm._prepare_gemm(weight.detach().t(), BLOCK_FORMS[dtype]))


def dequantized_copy(model, precision):
    """A float32 copy of a model that is not accelerated yet. Only the rounding of its layers' inputs is left out."""
    settings = Settings(precision=precision_type(precision), tied_shapes=tied_shapes(model))
    reference, rounded = copy.deepcopy(model).float(), {}
    for module in reference.modules():
        for name, weight in module.named_parameters(recurse=False):
            if weight.dim() == 2 and "weight" in name and not name.startswith("weight_hr") and weight not in rounded:
                matrix = weight.data.t() if type(module).__name__ == "Conv1D" else weight.data  # GPT-2's.
                dtype = torch.int8 if isinstance(module, nn.Embedding) else precision_for(*matrix.shape, settings)
                rounded[weight] = matrix.copy_(through_blocks(matrix, dtype))
            elif weight.dim() == 3 and type(module).__name__.endswith("Experts"):
                for matrix in weight.data:
                    matrix.copy_(through_blocks(matrix, precision_for(*matrix.shape, settings)))
    return reference


def relative_error(result, expected):
    return float((result.detach().float() - expected.detach()).norm() / expected.detach().norm())
