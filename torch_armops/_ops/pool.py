"""The windows of arm::_pool, in any rank."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .encoding import output_size

_NO_SIZE = -1


class Windows(NamedTuple):
    """These are arguments of arm::_pool, by the same names."""

    kernel: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    size: list[Any] = [_NO_SIZE]  # noqa: RUF012  # Of the output, if the windows are adaptive.

    @classmethod
    def adaptive(cls, size: Sequence[Any]) -> "Windows":
        ones = [1] * len(size)
        return cls(kernel=ones, stride=ones, padding=[0] * len(size), dilation=ones, size=list(size))

    @property
    def is_adaptive(self) -> bool:
        return not (isinstance(self.size[0], int) and self.size[0] == _NO_SIZE)

    def output_sizes(self, sizes: Sequence[int], ceil_mode: bool) -> list[int]:
        """From the input's spatial sizes, which may be symbolic."""
        if self.is_adaptive:
            return list(self.size)
        outputs = []
        for size, kernel, stride, padding, dilation in zip(sizes, *self[:4], strict=True):
            # The last window must start before the image ends.
            overhang = min(stride - 1, (kernel - 1) * dilation - padding) if ceil_mode else 0
            outputs.append(output_size(size, kernel, stride, 2 * padding + overhang, dilation))
        return outputs
