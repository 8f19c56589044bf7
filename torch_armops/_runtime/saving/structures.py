"""The nesting of inputs and outputs in a file, which can name no class of the model's."""

from typing import Any

from ..._program.plain import CLASS_NAMES, MAPPINGS, SEQUENCES, plain
from ..._program.structure import Structure
from .errors import expect, look_up, tagged
from .literals import LiteralReader, LiteralWriter


def write(structure: Structure, literals: LiteralWriter) -> Any:
    if literals.objects is not None and structure != plain(structure):
        return literals.write_object(structure)
    structure = plain(structure)
    if structure is None:
        return None
    if structure[0] == "literal":
        return {"literal": literals.write(structure[1])}
    kind, keys, children = structure
    stored = [write(child, literals) for child in children]
    if CLASS_NAMES[kind] in MAPPINGS:
        stored = [[literals.write(key), child] for key, child in zip(keys, stored, strict=True)]
    return {CLASS_NAMES[kind]: stored}


def read(stored: Any, literals: LiteralReader) -> Structure:
    if stored is None:
        return None
    tag, content = tagged(stored, "a structure")
    if tag == "object":
        return literals.read(stored)
    if tag == "literal":
        value = literals.read(content)
        return "literal", value, type(value).__name__
    items = expect(content, list, "a structure's children")
    if tag in MAPPINGS:
        return MAPPINGS[tag], [literals.read(key) for key, _ in items], [read(child, literals) for _, child in items]
    return look_up(SEQUENCES, tag, "a structure's class"), None, [read(child, literals) for child in items]


def count_leaves(structure: Structure) -> int:
    if structure is None:
        return 1
    return 0 if structure[0] == "literal" else sum(map(count_leaves, structure[2]))
