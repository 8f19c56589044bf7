from .._runtime.saving.pickles import load

__all__ = ["load"]
