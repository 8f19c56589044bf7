"""Prepared forms of live weights.

Forms hang on the state of a weight's values, and die with it. Modules hold nothing, so they copy and pickle as torch's
do.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .changes import State, place_of, watch

MAX_FORMS = 2
_MAX_FOLDS = 8  # Detection heads share one weight between several batch norms and image sizes.
_MAX_VIEWS = 64
_MAX_REMEMBERED_CALLS = 16
_serials = itertools.count()


class _Fold(NamedTuple):
    dependencies: tuple[int, ...]
    value: Any
    is_provisional: bool


class Forms:
    """What has been prepared from one state of one weight.

    Threads share it without a lock: its dicts are replaced whole, and a race only prepares twice.
    """

    def __init__(self, state: State | None = None) -> None:
        self.state, self.serial = state or State(0), next(_serials)
        self.calls: dict[Hashable, Any] = {}  # Recent calls, which need not choose their form again.
        self._prepared: dict[Hashable, Tensor] = {}
        self._folded: dict[Hashable, _Fold] = {}

    def get(self, form: Hashable, prepare: Callable[[], Tensor]) -> Tensor:
        prepared = self._prepared.get(form)
        if prepared is None:
            prepared = prepare()
            if len(self._prepared) >= MAX_FORMS:  # They may hold the form that is dropped.
                self.calls, self.state.plans = {}, {}
            self._prepared = dict([*self._prepared.items(), (form, prepared)][-MAX_FORMS:])
        return prepared

    def folded(
        self, recipe: Hashable, dependencies: Sequence["Forms"], prepare: Callable[[], Any], is_provisional: bool
    ) -> Any:
        """Something prepared from the weight and from other tensors, such as a batch norm's, that may change too.

        What is provisional serves until the layer is fused, and is dropped when something else is asked for.
        """
        key = (recipe, *[each.state.address for each in dependencies])
        serials = tuple(each.serial for each in dependencies)
        fold = self._folded.get(key)
        if fold is None or fold.dependencies != serials:
            fold = _Fold(serials, prepare(), is_provisional)
        kept = {name: each for name, each in self._folded.items() if is_provisional or not each.is_provisional}
        kept[key] = fold._replace(is_provisional=fold.is_provisional and is_provisional)
        self._folded = dict(list(kept.items())[-_MAX_FOLDS:])
        return fold.value

    def remember(self, call: Hashable, arguments: Any) -> None:
        if len(self.calls) >= _MAX_REMEMBERED_CALLS:
            self.calls = {}
        self.calls[call] = arguments


def forms_of(weight: Tensor) -> Forms:
    """The forms of `weight`: emptied if it has changed."""
    watched, state = watch(weight)
    place = place_of(watched)
    forms: Forms | None = state.forms.get(place)
    if forms is None:
        if len(state.forms) >= _MAX_VIEWS:
            state.forms, state.plans = {}, {}
        forms = state.forms[place] = Forms(state)
    return forms
