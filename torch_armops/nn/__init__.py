"""Drop-in subclasses of torch.nn's layers that prepare their weights once."""

from ._conv import Conv2d
from ._linear import Linear

__all__ = ["Conv2d", "Linear"]

# Pickles name a class by its module, so they must name the public one.
Conv2d.__module__ = Linear.__module__ = __name__
