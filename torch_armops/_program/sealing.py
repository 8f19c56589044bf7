"""Keeps the example's strings out of a stored program, which must still refuse a call that has others.

A sealed program has "" for each string and dict key in its `inputs` and `outputs`, and a `seal`: a salt, a digest of
the inputs' strings, and the outputs' strings enciphered with those. The outputs may repeat the inputs or derive from
them, and only a call that the program serves needs them.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from .. import _torch
from .plain import keys_in
from .program import Interface
from .structure import Structure

Seal = tuple[str, str, str]  # In hexadecimal.

_SALT_BYTES, _DIGEST_BYTES = 16, 32


def _digest_and_cipher(salt: str, secret: Sequence[str], message: bytes) -> tuple[str, bytes]:
    """The cipher is its own inverse."""
    stream = hashlib.shake_256(json.dumps([salt, *secret]).encode()).digest(_DIGEST_BYTES + len(message))
    return stream[:_DIGEST_BYTES].hex(), bytes(a ^ b for a, b in zip(message, stream[_DIGEST_BYTES:], strict=True))


def seal(secret: Sequence[str], texts: Sequence[str] = ()) -> Seal:
    salt = secrets.token_hex(_SALT_BYTES)
    digest, hidden = _digest_and_cipher(salt, secret, json.dumps(list(texts)).encode())
    return salt, digest, hidden.hex()


@_torch.run_while_tracing
def unseal(salt: str, digest: str, hidden: str, *secret: str) -> tuple[str, ...] | None:
    """The texts, or None if this is not the secret."""
    found, message = _digest_and_cipher(salt, secret, bytes.fromhex(hidden))
    return tuple(json.loads(message)) if found == digest else None


def _map_key(key: Any, change: Callable[[str], str]) -> Any:
    if type(key) is tuple:
        return tuple([_map_key(part, change) for part in key])
    return change(key) if isinstance(key, str) else key


def _map_texts(structure: Structure, change: Callable[[str], str]) -> Structure:
    if structure is None:
        return None
    if structure[0] == "literal":
        return "literal", _map_key(structure[1], change), structure[2]
    kind, context, children = structure
    keys = keys_in(kind, context, len(children))
    if keys is not None:
        changed = type(keys)([_map_key(key, change) for key in keys])
        context = changed if keys is context else type(context)([changed if x is keys else x for x in context])
    return kind, context, [_map_texts(child, change) for child in children]


def _blanked(structure: Structure, texts: list[str]) -> Structure:
    """Appends its strings to `texts`."""

    def take(text: str) -> str:
        texts.append(text)
        return ""

    return _map_texts(structure, take)


def blanked_call(call: Structure) -> tuple[Structure, list[str]]:
    """The call without its strings, and those. The keywords' names stay, since they are the model's."""
    texts: list[str] = []
    kind, order, (args, (mapping, names, values)) = call
    return (kind, order, [_blanked(args, texts), (mapping, names, [_blanked(x, texts) for x in values])]), texts


def sealed(interface: Interface) -> Interface:
    inputs, secret = blanked_call(interface.inputs)
    if interface.seal is not None or not secret:
        return interface
    texts: list[str] = []
    outputs = _blanked(interface.outputs, texts)
    return interface._replace(inputs=inputs, outputs=outputs, seal=seal(secret, texts))


class SealedCall:
    """Recognises the call that a sealed program serves. Once it has, `outputs` has its strings back."""

    def __init__(self, interface: Interface) -> None:
        assert interface.seal is not None
        self._inputs, self._blank_outputs = interface.inputs, interface.outputs
        self._salt, self._digest, self._hidden = interface.seal
        self._secret: list[str] | None = None
        self.outputs: Structure = None

    def matches(self, call: Structure) -> bool:
        blank, secret = blanked_call(call)
        if blank != self._inputs:
            return False
        if self._secret is None:
            texts = unseal(self._salt, self._digest, self._hidden, *secret)
            if texts is None:
                return False
            remaining = iter(texts)
            self.outputs = _map_texts(self._blank_outputs, lambda _: next(remaining))
            self._secret = secret  # Last, since other threads take it to mean that the outputs are ready.
        return secret == self._secret
