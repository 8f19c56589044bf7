"""The stored form of a frozen module: a document of JSON values, and the blocks of data that it names.

tensors    entries, as in tensors.py, to which everything else refers by number
buffers    the module's tensors, by name
programs   each with its steps (bodies.py), guards (guards.py), structures (structures.py) and other fields.
           The example's strings are sealed (sealing.py), and a file marks its classes (classes.py)
extras     whatever else the container wants kept, as a literal (literals.py)
"""

import concurrent.futures
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from ..._program.classes import class_marks
from ..._program.plain import plain
from ..._program.program import ExactLayout, InputType, Interface, Program
from ..._program.sealing import blanked_call, sealed
from ..._program.steps import Body
from . import guards, structures
from .argument_types import require_types
from .bodies import BodyReader, BodyWriter
from .errors import MalformedError, expect
from .literals import LiteralReader, LiteralWriter
from .tensors import read_tensors
from .weights import shape_from

T = TypeVar("T")

FORMAT_VERSION = 3
READABLE_VERSIONS = (2, 3)  # Version 3 only added fields that have defaults.


def too_new(version: str) -> str:
    return (
        f"format version {version}; this torch_armops reads up to {FORMAT_VERSION}. "
        "Upgrade it, or optimize the original model again"
    )


class Contents(NamedTuple):
    programs: Sequence[Program]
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


def _write_program(program: Program, literals: LiteralWriter, buffers: Mapping[str, Tensor]) -> dict[str, Any]:
    body, interface = program
    if literals.objects is None and plain(interface.inputs) != interface.inputs:
        # Callers may still pass the model's own.
        interface = interface._replace(takes_any_classes=True, classes=class_marks(interface.inputs))
    _, private = blanked_call(interface.inputs)
    interface = sealed(interface)
    stored: dict[str, Any] = {
        "body": BodyWriter(literals, buffers, private).write(body),
        "guards": [guards.write(guard) for guard in interface.guards],
        "inputs": structures.write(interface.inputs, literals),
        "outputs": structures.write(interface.outputs, literals),
    }
    if literals.objects is None:
        _require_loadable(body)
    fields = interface._asdict()
    for name in ("tensors", "layouts"):  # A file can name no class, so these hold plain tuples.
        fields[name] = fields[name] and [tuple(each) for each in fields[name]]
    return stored | {name: literals.write(field) for name, field in fields.items() if name not in stored}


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


def _read_program(stored: dict[str, Any], literals: LiteralReader, buffers: Mapping[str, Tensor]) -> Program:
    body = BodyReader(literals, buffers).read(stored["body"])
    if literals.objects is None:  # A pickle can run anything anyway.
        require_types(body)
    inputs, outputs = structures.read(stored["inputs"], literals), structures.read(stored["outputs"], literals)
    tensors = [InputType(*each) for each in literals.read(stored["tensors"])]
    ranks = [expect(tensor.rank, int, "an input's rank") for tensor in tensors]
    if not body.inputs == len(ranks) == structures.count_leaves(inputs):
        raise MalformedError(f"a program's steps take {body.inputs} inputs, but it describes another number")
    if len(body.results) < structures.count_leaves(outputs):
        raise MalformedError(f"a program's steps give {len(body.results)} results, but it describes more")
    layouts = literals.read(stored.get("layouts"))
    fields: dict[str, Any] = {
        "inputs": inputs,
        "outputs": outputs,
        "tensors": tensors,
        "guards": [guards.read(guard, ranks) for guard in expect(stored["guards"], list, "the guards")],
        "layouts": layouts and [ExactLayout(*each) for each in layouts],
    }
    others = {name: literals.read(stored[name]) for name in Interface._fields if name in stored and name not in fields}
    return Program(body, _checked(Interface(**fields, **others)))


def _checked(interface: Interface) -> Interface:
    example = [shape_from(shape) for shape in interface.example]
    if example and [len(shape) for shape in example] != [tensor.rank for tensor in interface.tensors]:
        raise MalformedError("a program's example does not have the ranks of its inputs")
    for name in (*interface.parameters, *dict(interface.defaults)):
        expect(name, str, "a parameter's name")
    return interface


def on_a_thread_of_its_own(work: Callable[[], T]) -> T:
    """OpenMP's workers belong to the thread that started them, and end with it.

    Were they the caller's, a child that it forked later would wait for them for ever. The caller's autocast, default
    device and other modes stay behind too.
    """
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()
