from typing import Any

from torch import nn

from .._ops import changes
from .._ops.encoding import algorithm_code

OPTIONS = ("fast_math", "algorithm")


class ConvolutionOptions(nn.Module):
    """What each of our convolutions adds to torch's class, before which it comes."""

    fast_math: bool = False
    algorithm: str | None = None

    # torch's `skip_init` looks for `device` among the parameters.
    def __init__(
        self, *args: Any, device: Any = None, fast_math: bool = False, algorithm: str | None = None, **kwargs: Any
    ) -> None:
        algorithm_code(algorithm)
        if device is not None:  # It may also be among `args`.
            kwargs["device"] = device
        super().__init__(*args, **kwargs)
        self.fast_math = fast_math
        self.algorithm = algorithm

    def prepare(self) -> None:
        """Drops the prepared weights. Their form depends on the input's size, so the next call builds them."""
        changes.forget(self.weight)  # type: ignore[arg-type]

    def extra_repr(self) -> str:
        options = [f", {name}={value!r}" for name in OPTIONS if (value := getattr(self, name))]
        return "".join([super().extra_repr(), *options])
