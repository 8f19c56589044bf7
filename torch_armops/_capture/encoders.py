"""What `nn.TransformerEncoder` does with padding, in operators that can be traced.

In inference it drops the padded positions, through a nested tensor, and gives zeros for them. Under a trace it takes
another path, which computes them.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn


@contextlib.contextmanager
def dropping_padding() -> Iterator[None]:
    """Has this thread's encoders give their usual values where they cannot use nested tensors."""
    thread, stock = threading.get_ident(), nn.TransformerEncoder.forward

    @functools.wraps(stock)
    def forward(
        self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> Tensor:
        if threading.get_ident() == thread and mask is None and _would_nest(self, src, src_key_padding_mask):
            return _without_padding(self, src, src_key_padding_mask, bool(is_causal))
        return stock(self, src, mask, src_key_padding_mask, is_causal)

    with mock.patch.object(nn.TransformerEncoder, "forward", forward):
        yield


def _would_nest(encoder: Any, src: Tensor, padding: Tensor | None) -> bool:
    if padding is None or not (padding.dtype == torch.bool or padding.is_floating_point()):
        return False
    is_allowed = torch.backends.mha.get_fastpath_enabled() and getattr(encoder, "use_nested_tensor", False)
    return bool(is_allowed and not encoder.layers[0].training and src.dim() == 3 and not src.is_nested)


def _without_padding(encoder: Any, src: Tensor, padding: Tensor, is_causal: bool) -> Tensor:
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
