"""Changes to torch's behaviour. Each lasts for one trace of ours, and no other thread sees it.

Each names the versions that need it, and has a test in tests/test_torch_workarounds.py that fails once it is not
needed. So do those that take no private name, which are beside the front ends that use them.
"""

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, _meta_registrations
from torch.fx.experimental import proxy_tensor

from . import Operator

POOLING_TESTS_REMAINDERS = torch.__version__ < "2.13"


@contextlib.contextmanager
def replacing(owner: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Replaces a function or a method, for this thread alone. Our traces take turns, so these never overlap."""
    thread, stock = threading.get_ident(), getattr(owner, name)

    @functools.wraps(stock)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (replacement if threading.get_ident() == thread else stock)(*args, **kwargs)

    with mock.patch.object(owner, name, either):
        yield


def pooling_any_size() -> AbstractContextManager[None]:
    """Up to torch 2.12, a pooling's output size tests a remainder, which ties a graph to odd or to even sizes."""
    if not POOLING_TESTS_REMAINDERS:
        return contextlib.nullcontext()
    return replacing(_meta_registrations, "div_rtn", operator.floordiv)


def grouped_products_of_any_type() -> AbstractContextManager[None]:
    """Up to torch 2.13 at least, the fake of a mixture's product takes only bfloat16, and the CPU's any float type."""
    stock = _meta_registrations._meta_grouped_mm_common

    def any_type(rows: Tensor, stack: Tensor, *args: Any, **kwargs: Any) -> Any:
        if rows.dtype not in (torch.float32, torch.float16) or (rows.dim(), stack.dim()) != (2, 3):
            return stock(rows, stack, *args, **kwargs)
        columns, alignment = stack.shape[2], 16 // rows.itemsize
        return rows.new_empty_strided((rows.shape[0], columns), (-(-columns // alignment) * alignment, 1))

    return replacing(_meta_registrations, "_meta_grouped_mm_common", any_type)


def without_memory_formats() -> AbstractContextManager[None]:
    """Up to torch 2.14 at least, a trace notes each node's memory format, which can be a third of its time."""
    describe = proxy_tensor._extract_tensor_metadata

    def describe_quickly(tensor: Tensor, include_contiguity: bool = True) -> Any:
        return describe(tensor, False)

    return replacing(proxy_tensor, "_extract_tensor_metadata", describe_quickly)


def answer_first(fake_mode: Any, answer: Callable[..., Any]) -> None:
    """Has this one fake mode ask `answer(operator, args, kwargs)` for a result, and work it out if that gives None.

    Up to torch 2.14 at least, even a clamp's fake result is worked out by running other operators.
    """
    work_out = fake_mode.dispatch

    def dispatch(op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = answer(op, args, kwargs or {})
        return work_out(op, types, args, kwargs or {}) if result is None else result

    fake_mode.dispatch = dispatch


def wrap_reasoning(fake_mode: Any, wrap: Callable[[Any], Any]) -> None:
    """Wraps the functions with which this one fake mode simplifies and compares symbolic sizes.

    Up to torch 2.14 at least, nothing limits how large the expressions that they take may grow.
    """
    shape_env = fake_mode.shape_env
    shape_env.simplify, shape_env.evaluate_expr = wrap(shape_env.simplify), wrap(shape_env.evaluate_expr)
