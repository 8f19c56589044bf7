"""What a model can tell of a call besides its values: the order of its keywords, and which tensors are one object."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from ... import _torch
from ..._program.structure import Structure, keywords_of, unflatten, with_keywords

Pair = tuple[int, int]

_MOST_KEYWORDS_TO_PERMUTE = 3
_MOST_TENSORS_TO_PAIR = 4


def ordered_keywords(model: nn.Module, inputs: Structure) -> list[str]:
    """The keywords whose order the model can see, as the call has them. Those are the ones in its `**kwargs`."""
    try:
        parameters = [] if _torch.hooks_see_keywords(model) else inspect.signature(model.forward).parameters.values()
    except (TypeError, ValueError):
        parameters = []
    named = {x.name for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)}
    unnamed = [name for name in keywords_of(inputs) if name not in named]
    return unnamed if len(unnamed) > 1 else []


def other_orders(inputs: Structure, keywords: list[str]) -> list[Structure] | None:
    """The call with those keywords in every other order, or None if that would be too many."""
    if len(keywords) > _MOST_KEYWORDS_TO_PERMUTE:
        return None
    rest = [name for name in keywords_of(inputs) if name not in keywords]
    return [with_keywords(inputs, [*rest, *order]) for order in itertools.permutations(keywords)][1:]


def first_places(tensors: Sequence[Tensor]) -> list[int]:
    """For each tensor, where that very object first comes."""
    places: dict[int, int] = {}
    return [places.setdefault(id(tensor), index) for index, tensor in enumerate(tensors)]


def with_shared_containers(call: Structure, tensors: Sequence[Tensor]) -> tuple[Any, dict[str, Any]] | None:
    """The arguments, with one object for the containers that hold the very same tensors. None if no two do."""
    made: dict[Any, Any] = {}
    remaining, repeats = iter(tensors), []

    def build(structure: Structure) -> Any:
        if structure is None or structure[0] == "literal":
            return unflatten(structure, remaining)
        kind, context, parts = structure
        children = [build(part) for part in parts]
        key = repr(structure), *map(id, children)
        if key in made and any(part is None for part in parts):
            repeats.append(key)
        if key not in made:
            made[key] = unflatten((kind, context, [None] * len(parts)), iter(children))
        return made[key]

    _, _, ((_, _, positional), (_, names, named)) = call
    args, kwargs = tuple(map(build, positional)), dict(zip(names, map(build, named), strict=True))
    return (args, {name: kwargs[name] for name in keywords_of(call)}) if repeats else None


def possible_pairs(fakes: Sequence[Tensor], written: Sequence[int]) -> list[Pair]:
    """The inputs of a graph that one tensor could serve. One that is written to may never be passed twice."""

    def could_be_one(a: Tensor, b: Tensor) -> bool:
        fixed = [(m, n) for m, n in zip(a.shape, b.shape, strict=False) if type(m) is int and type(n) is int]
        return (a.dtype, a.dim()) == (b.dtype, b.dim()) and all(m == n for m, n in fixed)

    read_only = [index for index in range(len(fakes)) if index not in written]
    return [(i, j) for i, j in itertools.combinations(read_only, 2) if could_be_one(fakes[i], fakes[j])]


def pairs_that_count(
    pairs: Sequence[Pair], tensors: Sequence[Tensor], agrees: Callable[[list[Tensor]], bool | None]
) -> list[Pair]:
    """Those of the pairs for which the model is not shown to ignore `a is b`.

    `agrees` says whether the graph is the model for a call, or gives None if either does not take it.
    """

    merged = list(tensors)  # With one tensor for each group whose identity is ignored.

    def as_one(group: Sequence[int]) -> tuple[bool | None, Tensor]:
        # Each in turn, since a mask can pass for tokens but tokens cannot pass for a mask.
        for kept in group[:_MOST_TENSORS_TO_PAIR]:
            answer = agrees([tensors[kept] if index in group else x for index, x in enumerate(tensors)])
            if answer is not None:
                break
        return answer, tensors[kept]

    def ignored_among(group: list[int]) -> Iterator[list[int]]:
        answer, kept = as_one(group)
        if answer is None:
            shapes = dict.fromkeys(tensors[index].shape for index in group)
            for shape in shapes if len(shapes) > 1 else ():
                if len(alike := [index for index in group if tensors[index].shape == shape]) > 1:
                    yield from ignored_among(alike)
            return
        within = itertools.combinations(group, 2) if 2 < len(group) <= _MOST_TENSORS_TO_PAIR else ()
        if answer and all(as_one(pair)[0] is not False for pair in within):
            for index in group:
                merged[index] = kept
            yield group

    groups: dict[int, list[int]] = {}
    for i, j in pairs:
        if not any(i in group[1:] or j in group for group in groups.values()):
            groups.setdefault(i, [i]).append(j)
    ignored = [each for group in groups.values() for each in ignored_among(group)]
    if len(ignored) > 1 and agrees(merged) is False:  # As when a whole batch is passed twice, with its mask.
        return list(pairs)
    return [(i, j) for i, j in pairs if not any(i in group and j in group for group in ignored)]
