from .._runtime.frozen import load

__all__ = ["load"]
