"""Finds the real cause when a model cannot be traced, which is often not the one that torch.export reports."""

import torch
from torch import Tensor

from ..._program.structure import Structure, UnsupportedValueError, unflatten_call
from .export import plain_inference
from .generators import never_rewinding
from .quiet import quiet
from .sandbox import Sandbox

WAYS_OUT = (
    "Use torch_armops.accelerate(model), torch.compile(model, backend='armops') or torch_armops.convert(model), "
    "which need no whole graph, or optimize its parts one by one."
)
# Plain RuntimeErrors: of torch's allocator, whose wording depends on its build, of C++ and of our operators.
_FAILED_ALLOCATIONS = ("can't allocate memory", "not enough memory", "bad_alloc", "could not allocate memory")


class CannotFreezeError(RuntimeError):
    """The model is not a function of its inputs. The message says why, and what to do."""


def summary(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def raise_if_out_of_memory(error: BaseException) -> None:
    if isinstance(error, torch.OutOfMemoryError):
        raise error
    if isinstance(error, MemoryError) or any(words in str(error) for words in _FAILED_ALLOCATIONS):
        raise torch.OutOfMemoryError(
            f"the process ran out of memory while running or preparing the model: {summary(error)}\n"
            "Free some, or pass a smaller example: other batch sizes work all the same."
        ) from error


def explained(error: Exception, sandbox: Sandbox, inputs: Structure, tensors: list[Tensor]) -> RuntimeError:
    raise_if_out_of_memory(error)
    if isinstance(error, UnsupportedValueError):
        return RuntimeError(f"torch.export could not trace the model, because {error}")
    is_refusal = isinstance(error, CannotFreezeError)
    cause = None if is_refusal and error.__cause__ is None else _why_the_call_fails(sandbox, inputs, tensors)
    if is_refusal:
        return RuntimeError(cause or str(error))
    return RuntimeError(
        cause or f"torch.export could not trace the model on the example inputs: {summary(error)}\n{WAYS_OUT}"
    )


def _why_the_call_fails(sandbox: Sandbox, inputs: Structure, tensors: list[Tensor]) -> str | None:
    model = sandbox.model

    def failure(left_out: object = None) -> Exception | None:
        args, kwargs = unflatten_call(inputs, (tensor.detach().clone() for tensor in tensors))
        kwargs.pop(str(left_out), None)
        try:
            with quiet(), plain_inference(), never_rewinding(), sandbox.undoing():
                model(*(args[:-1] if left_out == -1 else args), **kwargs)
        except Exception as error:
            raise_if_out_of_memory(error)
            return error
        return None

    error = failure()
    if error is None:
        return None
    cause = f"the model itself fails on the example inputs, with {type(error).__name__}: {summary(error)}"
    args, kwargs = unflatten_call(inputs, tensors)
    halves = {weight.dtype for weight in model.parameters()} & {torch.float16, torch.bfloat16}
    if len(halves) == 1 and any(tensor.dtype == torch.float32 for tensor in tensors):
        name = str(halves.pop()).removeprefix("torch.")
        return (
            f"{cause}\nThe model is {name}, but an example input is float32. Cast the example too, "
            f"or pass the float32 model with precision={name!r}, whose inputs and outputs stay float32"
        )
    if len(args) > 1 and failure(-1) is None:
        return (
            f"{cause}\nIt runs without the last of them. If those are labels, as a DataLoader yields, "
            "leave them out: ((x,) for x, _ in loader)"
        )
    for name in kwargs:
        if failure(name) is None:
            return f"{cause}\nIt runs without {name!r}. Leave labels and the like out, and pass only the model's inputs"
    return cause
