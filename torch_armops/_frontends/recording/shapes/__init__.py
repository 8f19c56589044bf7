"""The sizes, strides and type of each operator's result, as torch's CPU kernel gives them.

torch's own meta kernels import Dynamo, and do not always agree with those kernels. A rule raises `Undeferrable` unless
the call is certain to succeed, so that an error comes from torch, on its own line. Rules run with no mode active.
"""

from . import between_layers, indices, layers, pointwise, views

__all__ = ["between_layers", "indices", "layers", "pointwise", "views"]
