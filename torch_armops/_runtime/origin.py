"""What a frozen module is made of, and what it keeps of its model so that it can trace that again."""

import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._program.program import Program
from .._program.settings import Settings
from .attributes import Attributes


class Origin:
    """The model without its weights, and how it was rewritten."""

    def __init__(
        self,
        attributes: Attributes,
        model: nn.Module | bytes | None = None,
        unprepared: Mapping[str, Tensor] | None = None,
        settings: Settings | None = None,
        records: Sequence[dict[str, Any]] = (),
        float32_reasons: Mapping[str, str] | None = None,
        older: Any = None,
    ) -> None:
        self.attributes = attributes
        self._model = model  # It stays a pickle until it is needed, so that a module opens without the model's code.
        self.unprepared = dict(unprepared or {})  # The model's tensors that no layer holds in prepared form.
        self.settings = settings or Settings()
        self.records = list(records)  # What went into each layer's prepared weights, as in _rewrite/records.py.
        self.float32_reasons = dict(float32_reasons or {})  # What the example showed of each step's range.
        self.older = older  # What an older format kept in place of records. Only _compat/ reads it.

    def model(self) -> nn.Module:
        if isinstance(self._model, bytes):
            self._model = pickle.loads(self._model)
        if not isinstance(self._model, nn.Module):
            raise RuntimeError("it came from armops.load, or else the model could not be copied or pickled")
        return self._model

    def pickled_model(self) -> bytes | None:
        if not isinstance(self._model, nn.Module):
            return self._model
        try:
            return pickle.dumps(self._model)
        except Exception:  # A local class or a lambda: the sizes that are already traced still work.
            return None


class Parts(NamedTuple):
    programs: Sequence[Program]
    buffers: dict[str, Tensor]
    origin: Origin
