"""The operators' Python side. Importing this completes their registration."""

from . import autocast, autograd, fake, live, vmap

__all__ = ["autocast", "autograd", "fake", "live", "vmap"]
