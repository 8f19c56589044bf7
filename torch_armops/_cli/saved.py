"""`inspect FILE` and `bench FILE`, for a file from `save` whose model and example are not at hand."""

import collections
import itertools
import os
import statistics
import time
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .._api.files import load
from .._program.description import Description, printable
from .._program.program import Interface
from .._program.steps import Body
from .._runtime.executable import Executable
from .._runtime.frozen import FrozenModule
from .._runtime.saving import files
from .._runtime.stretches import partition
from . import info
from .markdown import markdown

Shapes = Sequence[Sequence[int]]

_LONGEST_MESSAGE = 400
# Files of format version 2 do not hold their example's sizes, so these are tried for the free ones.
_USUAL_SIZES = (224, 256, 128, 64, 32, 16, 512, 8)
_FEWEST_CALLS = 5


def _fail(message: str) -> SystemExit:
    first_line = message.strip().partition("\n")[0]
    return SystemExit(f"error: {printable(first_line, _LONGEST_MESSAGE)}")


def _open(path: str) -> FrozenModule:
    if os.path.exists(path) and not os.path.isfile(path):  # Opening a pipe would wait for ever.
        raise _fail(f"{path!r} is a directory or a device; it must be a file from armops.save")
    try:
        module = load(path)
    except OSError as error:
        raise _fail(f"cannot read {path!r}: {error.strerror or error}") from None
    except (ValueError, MemoryError) as error:
        raise _fail(str(error) or f"{path!r} does not fit in memory") from None
    assert isinstance(module, FrozenModule)
    return module


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.2f} MB"


def _operators(body: Body) -> Iterator[tuple[str, str]]:
    """Each step's operator, and what runs it."""
    kept_by_torch = {part for part in partition(body) if isinstance(part, int)}
    for index, step in enumerate(body.steps, body.inputs):
        namespace, _, name = step.operator.replace(":", ".").partition(".")
        is_ours = namespace == "arm" or index not in kept_by_torch
        runner = "ours" if is_ours else "Python" if ":" in step.operator else "torch"
        yield printable(name.partition(".")[0].lstrip("_")), runner
        for argument in (*step.args, *step.kwargs.values()):
            if isinstance(argument, Body):
                yield from _operators(argument)


def _shapes_text(shapes: Shapes) -> str:
    return " ".join(",".join(map(str, shape)) or "''" for shape in shapes)


def inspect(path: str) -> None:
    module = _open(path)
    programs = module._programs.all
    version, stored = files.stored_weights(path)
    types = [f"{printable(dtype)} {_megabytes(size)}" for dtype, size in stored.most_common()]
    facts = {
        "file": f"{_megabytes(os.path.getsize(path))}, format version {version}",
        "precision": ", ".join(types) or "it has no weights",
        "memory": f"{_megabytes(sum(x.nbytes for x in module.buffers()))} of weights, prepared for this CPU",
        "attributes": ", ".join(map(printable, sorted(module._origin.attributes.storable(), key=str))) or "none",
    }
    for name, value in facts.items():
        print(f"{name:11} {value}")
    for number, program in enumerate(programs, 1):
        description = Description(program.interface, programs[0].interface.parameters)
        print(f"\nGraph {number} of {len(programs)} takes", *description.inputs(), sep="\n  ")
        if conditions := description.conditions():
            print("where", *conditions, sep="\n  ")
        if program.interface.example:
            print(f"Its example had the shapes {_shapes_text(program.interface.example)}")
        counts = collections.Counter(_operators(program.body))
        rows = [[name, runner, str(count)] for (name, runner), count in counts.most_common()]
        print("", markdown(["Operator", "Runs on", "Steps"], rows), sep="\n")


def _guessed_shapes(interface: Interface) -> Iterator[Shapes]:
    description = Description(interface, ())
    for batch, usual in itertools.product((1, 2), _USUAL_SIZES):
        yield description.shapes_with({size: batch if size.dim == 0 else usual for size in description.free})


def _inputs(interface: Interface, shapes: Shapes, integer: int) -> list[Tensor]:
    """Laid out as the example was. Integers may be indices or masks, so all have one small value."""
    tensors = []
    for (dtype, rank, order), shape in zip(interface.tensors, shapes, strict=True):
        tensor = torch.empty_permuted(shape, list(range(rank) if order is None else order), dtype=dtype)
        tensors.append(tensor.copy_(torch.rand(shape)) if dtype.is_floating_point else tensor.fill_(integer))
    return tensors


def _program_and_shapes(module: FrozenModule, given: Shapes | None) -> tuple[Executable, Shapes]:
    for program in module._programs.all:
        example = program.interface.example
        for shapes in [given] if given else [example] if example else _guessed_shapes(program.interface):
            if program.acceptance.takes_sizes([torch.empty(shape, device="meta") for shape in shapes]):
                return program, shapes
    first = module._programs.all[0].interface
    takes = "; ".join(Description(first, first.parameters).inputs())
    problem = f"no graph takes the shapes {_shapes_text(given)}" if given else "the file does not give its sizes"
    raise _fail(f"{problem}. Give --shapes one for each tensor, within the conditions that inspect shows: {takes}")


@torch.inference_mode()
def bench(path: str, shapes: Shapes | None, threads: int, seconds: float = 2) -> None:
    torch.set_num_threads(threads)
    start = time.perf_counter()
    module = _open(path)
    loading = time.perf_counter() - start

    def timed_call(program: Executable, tensors: list[Tensor]) -> float:
        start = time.perf_counter()
        program.run(module._buffers, *tensors)  # A call by name would need the example's strings, which are sealed.
        return time.perf_counter() - start

    try:
        program, shapes = _program_and_shapes(module, shapes)
        try:
            first = timed_call(program, tensors := _inputs(program.interface, shapes, 1))
        except (IndexError, RuntimeError):  # A table with one row has no index 1.
            first = timed_call(program, tensors := _inputs(program.interface, shapes, 0))
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < _FEWEST_CALLS or time.perf_counter() < end:
            times.append(timed_call(program, tensors))
    except Exception as error:
        raise _fail(f"the module does not run on made-up inputs: {error}") from None

    info.show()
    figures = [f"{each * 1e3:,.2f}" for each in (loading, first, statistics.median(times), min(times))]
    header = ["Shapes", "Load, ms", "First call, ms", "Median, ms", "Best, ms", "Calls"]
    print("", markdown(header, [[_shapes_text(shapes), *figures, str(len(times))]]), sep="\n")
