"""What `nn.TransformerEncoder` does with padding, in operators that can be traced and recorded.

In inference it drops the padded positions, through a nested tensor, and gives zeros for them. Under a trace or a torch
function mode it takes another path, which computes them.
"""

from typing import Any

import torch
from torch import Tensor


def would_nest(encoder: Any, src: Tensor, mask: Tensor | None, padding: Tensor | None) -> bool:
    if mask is not None or padding is None or not (padding.dtype == torch.bool or padding.is_floating_point()):
        return False
    is_allowed = torch.backends.mha.get_fastpath_enabled() and getattr(encoder, "use_nested_tensor", False)
    return bool(is_allowed and not encoder.layers[0].training and src.dim() == 3 and not src.is_nested)


def without_padding(encoder: Any, src: Tensor, padding: Tensor, is_causal: bool) -> Tensor:
    is_marked, bias = padding != 0, padding
    if padding.dtype == torch.bool:
        bias = torch.zeros_like(padding, dtype=src.dtype).masked_fill(padding, -torch.inf)
    # A sequence keeps as many positions as it has unmarked, and they are its first ones wherever the marks are.
    dropped = torch.arange(padding.shape[1]) >= is_marked.logical_not().sum(1, keepdim=True)
    nested_bias = torch.zeros_like(bias).masked_fill(dropped, -torch.inf)
    if getattr(encoder, "mask_check", True):  # Then one sequence with a gap keeps the whole batch from nesting.
        nests = (dropped == is_marked).all()
        dropped, bias = dropped & nests, torch.where(nests, nested_bias, bias)
    else:
        bias = nested_bias
    dropped = dropped.unsqueeze(2)
    output = src.masked_fill(dropped, 0)  # Padding may hold NaN, which a mask does not hide.
    for layer in encoder.layers:
        output = layer(output, src_mask=None, is_causal=is_causal, src_key_padding_mask=bias)
    output = output.masked_fill(dropped, 0)
    return output if encoder.norm is None else encoder.norm(output)
