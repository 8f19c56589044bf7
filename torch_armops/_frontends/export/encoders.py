"""Has a traced `nn.TransformerEncoder` drop its padding, as it does in inference."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

from torch import Tensor, nn

from ...nn._encoders import without_padding, would_nest


@contextlib.contextmanager
def dropping_padding() -> Iterator[None]:
    """Has this thread's encoders give their usual values where they cannot use nested tensors."""
    thread, stock = threading.get_ident(), nn.TransformerEncoder.forward

    @functools.wraps(stock)
    def forward(
        self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> Tensor:
        if threading.get_ident() == thread and mask is None and would_nest(self, src, src_key_padding_mask):
            return without_padding(self, src, src_key_padding_mask, bool(is_causal))
        return stock(self, src, mask, src_key_padding_mask, is_causal)

    with mock.patch.object(nn.TransformerEncoder, "forward", forward):
        yield
