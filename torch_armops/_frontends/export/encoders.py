"""Has a traced `nn.TransformerEncoder` drop its padding, as it does in inference."""

from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor, nn

from ..._torch import workarounds
from ...nn._encoders import without_padding, would_nest


def dropping_padding() -> AbstractContextManager[None]:
    """Up to torch 2.14 at least, a traced encoder cannot use nested tensors, and gives other values for padding."""
    stock = nn.TransformerEncoder.forward

    def forward(
        self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> Tensor:
        if would_nest(self, src, mask, src_key_padding_mask):
            return without_padding(self, src, src_key_padding_mask, bool(is_causal))
        return stock(self, src, mask, src_key_padding_mask, is_causal)

    return workarounds.replacing(nn.TransformerEncoder, "forward", forward)
