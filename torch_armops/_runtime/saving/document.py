"""The stored form of a frozen module: a document of JSON values, and the blocks of data that it names.

tensors    entries, as in tensors.py, to which everything else refers by number
buffers    the module's tensors, by name
programs   each with its steps (bodies.py), guards (guards.py), structures (structures.py) and other fields.
           The example's strings are sealed (../sealing.py), and a file marks its classes (../classes.py)
extras     whatever else the container wants kept, as a literal (literals.py)
"""

import concurrent.futures
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from ..._program.classes import class_marks
from ..._program.plain import plain
from ..._program.sealing import blanked_call, sealed
from ..._program.steps import Body
from . import guards, structures
from .argument_types import require_types
from .bodies import BodyReader, BodyWriter
from .errors import MalformedError, expect
from .literals import LiteralReader, LiteralWriter
from .tensors import read_tensors

T = TypeVar("T")


class Contents(NamedTuple):
    programs: Sequence[dict[str, Any]]
    buffers: dict[str, Tensor]
    extras: dict[str, Any]


def write(contents: Contents, objects: list[Any] | None) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The document and its blocks. A pickle gives `objects`, to collect what has no plain form."""
    literals = LiteralWriter(objects)
    # Programs come first: their steps show which buffers are prepared weights.
    programs = [_write_program(program, literals, contents.buffers) for program in contents.programs]
    buffers = {name: literals.write(tensor) for name, tensor in contents.buffers.items()}
    extras = literals.write(contents.extras)
    document = {"tensors": literals.tensors.entries, "buffers": buffers, "programs": programs, "extras": extras}
    return document, literals.tensors.blocks


def _write_program(program: dict[str, Any], literals: LiteralWriter, buffers: Mapping[str, Tensor]) -> dict[str, Any]:
    if literals.objects is None and plain(program["inputs"]) != program["inputs"]:
        # Callers may still pass the model's own.
        program = program | {"takes_any_classes": True, "classes": class_marks(program["inputs"])}
    _, private = blanked_call(program["inputs"])
    program = sealed(program)
    stored: dict[str, Any] = {
        "body": BodyWriter(literals, buffers, private).write(program["body"]),
        "guards": [guards.to_tree(guard) for guard in program["guards"]],
        "inputs": structures.write(program["inputs"], literals),
        "outputs": structures.write(program["outputs"], literals),
    }
    if literals.objects is None:
        _require_loadable(program["body"])
    return stored | {name: literals.write(field) for name, field in program.items() if name not in stored}


def _require_loadable(body: Body) -> None:
    try:
        require_types(body)
    except MalformedError as error:
        raise ValueError(f"armops.load would refuse this module, because {error}; use torch.save for it") from None


def read(document: dict[str, Any], read_block: Callable[[str], Tensor], objects: Sequence[Any] | None) -> Contents:
    literals = LiteralReader(read_tensors(document["tensors"], read_block), objects)
    buffers = {name: literals.read(tensor) for name, tensor in expect(document["buffers"], dict, "the buffers").items()}
    if not expect(document["programs"], list, "the programs") or not all(
        isinstance(x, Tensor) for x in buffers.values()
    ):
        raise MalformedError("it has no program, or a buffer that is not a tensor")
    programs = [_read_program(expect(stored, dict, "a program"), literals, buffers) for stored in document["programs"]]
    return Contents(programs, buffers, expect(literals.read(document["extras"]), dict, "the extras"))


def _read_program(stored: dict[str, Any], literals: LiteralReader, buffers: Mapping[str, Tensor]) -> dict[str, Any]:
    body = BodyReader(literals, buffers).read(stored["body"])
    if literals.objects is None:  # A pickle can run anything anyway.
        require_types(body)
    inputs, outputs = structures.read(stored["inputs"], literals), structures.read(stored["outputs"], literals)
    ranks = [expect(tensor[1], int, "an input's rank") for tensor in literals.read(stored["tensors"])]
    if not body.inputs == len(ranks) == structures.count_leaves(inputs):
        raise MalformedError(f"a program's steps take {body.inputs} inputs, but it describes another number")
    if len(body.results) < structures.count_leaves(outputs):
        raise MalformedError(f"a program's steps give {len(body.results)} results, but it describes more")
    conditions = [guards.to_source(guard, ranks) for guard in expect(stored["guards"], list, "the guards")]
    program = {"body": body, "guards": conditions, "inputs": inputs, "outputs": outputs}
    return program | {name: literals.read(field) for name, field in stored.items() if name not in program}


def on_a_thread_of_its_own(work: Callable[[], T]) -> T:
    """OpenMP's workers belong to the thread that started them, and end with it.

    Were they the caller's, a child that it forked later would wait for them for ever. The caller's autocast, default
    device and other modes stay behind too.
    """
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()
