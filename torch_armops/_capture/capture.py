"""Traces a user's model, and refuses one that its graph would not stand for."""

from collections.abc import Sequence

from torch import Tensor, nn

from .._runtime.structure import Structure
from .copies import private_copy
from .trace import Trace, remembers, trace


def capture(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor]) -> Trace:
    try:
        traced = trace(private_copy(model), inputs, tensors)
    except Exception as error:
        summary = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise RuntimeError(
            f"torch.export could not trace the model on the example inputs: {summary}\n"
            "If the model runs on them, use torch.compile(model, backend='armops') or torch_armops.convert(model), "
            "which need no whole graph, or optimize its parts one by one."
        ) from error
    # After tracing, which refuses a model that would write to the weights it shares with its copy.
    if remembers(private_copy(model), inputs, tensors):
        raise RuntimeError(
            "the model gives different results for the same inputs, so it keeps state that a frozen copy would lose; "
            "pass the state in and out as arguments, or use torch.compile(model, backend='armops')"
        )
    return traced
