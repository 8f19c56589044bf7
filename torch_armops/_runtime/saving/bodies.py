"""A program's steps as JSON, with operators from the list and arguments by their names in the schema."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from ... import _torch
from ..._ops.schema import Operator, bind
from ..._program.steps import Body, Buffer, Note, Step, Value, operator_name
from . import operators, weights
from .errors import MalformedError, expect, integer, tagged
from .literals import LiteralReader, LiteralWriter
from .stand_ins import stand_in_for

_MAX_INPUTS = 10_000
_SHORTEST_PRIVATE_TEXT = 4  # Any message would hold a key such as "x" by chance.


class BodyWriter:
    def __init__(self, literals: LiteralWriter, buffers: Mapping[str, Tensor], private: Sequence[str]) -> None:
        """`private` has the example's strings."""
        self._literals, self._buffers = literals, buffers
        self._private = [text for text in private if len(text) >= _SHORTEST_PRIVATE_TEXT]

    def write(self, body: Body) -> dict[str, Any]:
        steps = [self._step(step) for step in body.steps]
        return {"inputs": body.inputs, "steps": steps, "results": self._argument(body.results)}

    def _step(self, step: Step) -> dict[str, Any]:
        name = operators.stored_name(step.operator)
        operator = name and operators.allowed(name)
        in_pickle = self._literals.objects is not None
        stored: dict[str, Any]
        if isinstance(operator, Operator):
            stored = {"operator": name, "arguments": self._named_arguments(operator, step)}
        elif in_pickle:
            keywords = {key: self._argument(argument) for key, argument in step.kwargs.items()}
            stored = {"unlisted": step.operator, "arguments": self._argument(step.args), "keywords": keywords}
        elif name and not step.kwargs:
            stored = {"operator": name, "arguments": self._argument(step.args)}
        else:
            place = f" in {step.note.name}" if step.note.name else ""
            raise ValueError(
                f"the module calls {step.operator}{place}, which is not among the operators that armops.load runs; "
                "use torch.save or torch.export for this module, or optimize the model without that part"
            )
        if note := {field: said for field, said in step.note._asdict().items() if said}:
            stored["note"] = {field: list(said) if isinstance(said, tuple) else said for field, said in note.items()}
        if step.tuned_for:
            stored["tuned_for"] = list(step.tuned_for)
        return stored

    def _named_arguments(self, operator: Operator, step: Step) -> dict[str, Any]:
        names = [argument.name for argument in _torch.schema_of(operator).arguments]
        given = dict(zip(names, step.args, strict=False)) | step.kwargs
        if operator.namespace == "arm" and "prepared" in given:
            prepared = given["prepared"]
            prepared = self._buffers[prepared.name] if isinstance(prepared, Buffer) else prepared
            if isinstance(prepared, Tensor):  # In a branch it is an input, and stays prepared.
                use = weights.Use.of(bind(operator, step.args, step.kwargs), step.tuned_for)
                self._literals.tensors.add(prepared, use)
        if any(text in given.get("assert_msg", "") for text in self._private):
            given["assert_msg"] = "one of the model's assertions failed"
        return {name: self._argument(argument) for name, argument in given.items()}

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._argument(item) for item in argument]
        if isinstance(argument, Value):
            return {"value": argument.index}
        if isinstance(argument, Buffer):
            return {"buffer": argument.name}
        if isinstance(argument, Body):
            return {"body": self.write(argument)}
        return self._literals.write(argument)


class BodyReader:
    """Steps become Python source, so every name and number in them is checked here or replaced by our own."""

    def __init__(self, literals: LiteralReader, buffers: Mapping[str, Tensor]) -> None:
        self._literals, self._buffers = literals, buffers

    def read(self, stored: dict[str, Any]) -> Body:
        inputs = integer(stored["inputs"], "a body's number of inputs", 0, _MAX_INPUTS)
        steps = [self._step(step, inputs + i) for i, step in enumerate(expect(stored["steps"], list, "the steps"))]
        return Body(inputs, steps, self._argument(expect(stored["results"], list, "the results"), inputs + len(steps)))

    def _step(self, stored: dict[str, Any], defined: int) -> Step:
        """`defined` is the number of values before this step's."""
        arguments, keywords, stand_in = stored["arguments"], {}, None
        if "unlisted" in stored and self._literals.objects is not None:
            name, keywords = stored["unlisted"], stored["keywords"]
        else:
            operator = operators.allowed(expect(stored["operator"], str, "an operator"))
            if operator is None:
                raise MalformedError(
                    f"it calls {stored['operator']!r}, which is not among the operators that load runs"
                )
            name = operator_name(operator)
            if isinstance(operator, Operator):
                arguments, keywords = self._by_position(operator, expect(arguments, dict, "a step's arguments"))
                stand_in = stand_in_for(operator)
        args = self._argument(expect(arguments, list, "a step's arguments"), defined)
        kwargs = {key: self._argument(argument, defined) for key, argument in keywords.items()}
        tuned_for = weights.shape_from(stored.get("tuned_for", []))
        return Step(name, args, kwargs, _note(stored.get("note", {})), tuned_for, stand_in)

    def _by_position(self, operator: Operator, named: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        schema = _torch.schema_of(operator).arguments
        required = {argument.name for argument in schema if not argument.has_default_value()}
        if not required <= named.keys() <= {argument.name for argument in schema}:
            raise MalformedError(f"{operator} is given {list(named)}; its schema here is {_torch.schema_of(operator)}")
        positional = [argument for argument in schema if not argument.kwarg_only]
        while positional and positional[-1].name not in named:
            positional.pop()
        defaults = LiteralWriter(None)
        args = [named[each.name] if each.name in named else defaults.write(each.default_value) for each in positional]
        return args, {each.name: named[each.name] for each in schema if each.kwarg_only and each.name in named}

    def _argument(self, stored: Any, defined: int) -> Any:
        if type(stored) is list:
            return [self._argument(item, defined) for item in stored]
        tag, content = tagged(stored, "an argument") if type(stored) is dict else ("", stored)
        if tag == "value":
            return Value(integer(content, "a value's number", 0, defined - 1))
        if tag == "buffer":
            if expect(content, str, "a buffer's name") not in self._buffers:
                raise MalformedError(f"a step reads the buffer {content!r}, which is not stored")
            return Buffer(content)
        if tag == "body":
            return self.read(expect(content, dict, "a body"))
        if tag == "convolution":
            return list(weights.checked_fields(content).values())
        return self._literals.read(stored)


def _note(stored: Any) -> Note:
    note = Note(**expect(stored, dict, "a note"))
    for text in (note.name, note.kind, note.reason, *note.fused, *note.not_fused):
        expect(text, str, "part of a note")
    return note._replace(fused=tuple(note.fused), not_fused=tuple(note.not_fused))
