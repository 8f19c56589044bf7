"""The places that a call has changed, and whether what it left there is new or only made anew."""

from typing import Any

from torch import Tensor

from .objects import COLLECTIONS, SEQUENCES, Place, bytes_of, contents, holders_among, is_array, parts_of, reachable
from .sandbox import Change, Sandbox, Snapshot
from .spies import Spy
from .transcript import Transcript


class Changes:
    def __init__(self, sandbox: Sandbox, transcript: Transcript) -> None:
        self._sandbox, self._transcript = sandbox, transcript

    def places(self, before: Snapshot, labels: dict[int, Any], only_unsettled: bool = False) -> set[Place]:
        """`labels` has, by their ids, the earlier labels of the tensors that calls write to.

        With `only_unsettled`, it leaves out places that were given a constant like the one that they had.
        """
        label = self._transcript.label
        in_place: list[Any] = [array for array, _ in before.changed_arrays()]
        in_place += [x for x in self._sandbox.overwritten_among(before) if labels.get(id(x)) != label(x)]
        in_place += [x for x, data in before.moved_tensors() if label(x) != label(data)]
        places: set[Place] = set()
        for change in before.changes():
            if only_unsettled and self._has_shifted(change):
                in_place.append(change.holder)
                continue
            for key, item in change.now.items():
                place = Place(change.holder, key)
                if change.before.get(key, place) is item:
                    continue
                if only_unsettled and not self._is_like(change.before.get(key), item, set()):
                    places.add(place)
                    continue
                inner = holders_among(reachable(item, known=before.things).values())
                new = {place, *[Place(holder, key) for holder in inner for key in contents(holder)]}
                places.update(filter(self.varies, new) if only_unsettled else new)
        return places | {place for thing in in_place for place in before.places_of(thing)}

    def _has_shifted(self, change: Change) -> bool:
        """Whether a collection's state is in more than its items, as a history's is in its length and order."""
        if isinstance(change.holder, SEQUENCES):
            return not self._is_like(change.before, change.now, set())
        return isinstance(change.holder, COLLECTIONS) and change.now.keys() != change.before.keys()

    def varies(self, place: Place) -> bool:
        """Whether it holds something of the inputs' values, or of chance."""

        def is_varying(item: Any) -> bool:
            if isinstance(item, tuple):
                return any(map(is_varying, item))
            return type(item) is Spy or self._transcript.varies(item)

        return is_varying(place.item())

    def _is_like(self, a: Any, b: Any, seen: set[int]) -> bool:
        if a is b or id(b) in seen:
            return True
        if type(a) is not type(b) or type(a) is Spy:
            return False
        if isinstance(a, Tensor):
            return bool(self._transcript.label(a) == self._transcript.label(b))
        if is_array(a):
            return bytes_of(a) == bytes_of(b)
        if isinstance(a, (dict, set)) and [*a] != [*b]:
            return False
        parts = parts_of(a), parts_of(b)
        if not any(x is not None for x in parts[0]) and not isinstance(a, (tuple, *COLLECTIONS)):
            return bool(a == b) or repr(a) == repr(b) or callable(a)
        seen = seen | {id(b)}
        return len(parts[0]) == len(parts[1]) and all(self._is_like(x, y, seen) for x, y in zip(*parts, strict=True))
