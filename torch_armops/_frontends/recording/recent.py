import collections
import contextlib
from typing import Generic, TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class Recent(Generic[Key, Item]):
    """Keeps the items that were used last, up to a total size. Any thread may `get`, but only one at a time `add`."""

    def __init__(self, limit: int) -> None:
        self._items: collections.OrderedDict[Key, tuple[Item, int]] = collections.OrderedDict()
        self._room = limit

    def get(self, key: Key) -> Item | None:
        found = self._items.get(key)
        if found is None:
            return None
        with contextlib.suppress(KeyError):
            self._items.move_to_end(key)
        return found[0]

    def add(self, key: Key, item: Item, size: int) -> Item:
        self._room += self._items.pop(key, (item, 0))[1] - size
        while self._room < 0 and self._items:
            self._room += self._items.popitem(last=False)[1][1]
        self._items[key] = item, size
        return item
