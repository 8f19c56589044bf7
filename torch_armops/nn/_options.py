from typing import Any

from torch import nn

from .._ops import cache
from .._ops.encoding import algorithm_code

OPTIONS = ("fast_math", "algorithm")


class ConvolutionOptions(nn.Module):
    """What each of our convolutions adds to torch's class, before which it comes."""

    fast_math: bool = False
    algorithm: str | None = None

    def __init__(self, *args: Any, fast_math: bool = False, algorithm: str | None = None, **kwargs: Any) -> None:
        algorithm_code(algorithm)
        super().__init__(*args, **kwargs)
        self.fast_math = fast_math
        self.algorithm = algorithm

    def prepare(self) -> None:
        """Refreshes the prepared weights. Needed only after writing a few elements through `.data`.

        Their form depends on the input's size, so the next call builds it from the current weights.
        """
        cache.forget(self.weight)  # type: ignore[arg-type]

    def extra_repr(self) -> str:
        options = [f", {name}={value!r}" for name in OPTIONS if (value := getattr(self, name))]
        return "".join([super().extra_repr(), *options])
