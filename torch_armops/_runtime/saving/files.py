"""The stored form in one safetensors file, with the document among its metadata."""

import collections
import json
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
from torch import Tensor

from ..._ops.prepared import block_precision, is_prepared
from ..attributes import Attributes
from ..origin import Origin, Parts
from . import document
from .errors import MalformedError
from .kept_attributes import kept_attributes
from .replacing import replacing
from .tensors import bytes_of

T = TypeVar("T")

_VERSION, _DOCUMENT, _CHECKSUM = "torch_armops.version", "torch_armops.document", "torch_armops.checksum"


def write(parts: Parts, path: str | os.PathLike[str], attributes: Iterable[str]) -> None:
    target = Path(os.path.realpath(_checked_path(path)))
    if target.exists() and not target.is_file():
        raise ValueError(f"path is {os.fspath(path)!r}, which is a directory or a device; it must name a file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"path is {os.fspath(path)!r}, but there is no directory {str(target.parent)!r}")
    extras = {"attributes": kept_attributes(parts.origin.attributes, attributes)}
    contents = document.Contents(parts.programs, parts.buffers, extras)
    stored, blocks = document.write(contents, None)
    stored["checksums"] = {key: _block_checksum(block) for key, block in blocks.items()}
    text = json.dumps(stored, separators=(",", ":"), allow_nan=False)
    metadata = {_VERSION: str(document.FORMAT_VERSION), _DOCUMENT: text, _CHECKSUM: _checksum(text.encode())}
    with replacing(target) as draft:
        try:
            safetensors.torch.save_file(blocks, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"could not write {os.fspath(path)!r}: {error}") from error


def read(path: str | os.PathLike[str], build: Callable[[Parts], T]) -> T:
    """What `build` raises counts as a fault of the file too."""
    name = _checked_path(path)
    with open(name, "rb") as file:  # Python's errors for a missing or unreadable file are the clearest.
        is_archive = file.read(4) == b"PK\x03\x04"
    if is_archive:
        raise ValueError(f"{name!r} is a zip archive, not a file from armops.save; try torch.load or torch.export.load")
    try:
        return document.on_a_thread_of_its_own(lambda: build(_read(name)))
    except safetensors.SafetensorError as error:
        raise ValueError(f"{name!r} is truncated, damaged or not a file from armops.save: {error}") from None
    except MalformedError as error:
        raise ValueError(f"cannot load {name!r}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(
            f"cannot load {name!r}: its contents are not valid ({type(error).__name__}: {error})"
        ) from error


def _read(name: str) -> Parts:
    # A mapped file could change under the module, and would count twice towards its memory.
    with safetensors.safe_open(name, "pt", backend="pread") as file:
        stored = _checked_document(file.metadata() or {})

        def read_block(key: str) -> Tensor:
            block: Tensor = file.get_tensor(key)
            if _block_checksum(block) != stored["checksums"][key]:
                raise MalformedError(f"the checksum of tensor {key} does not match, so the file is damaged")
            return block

        if set(file.keys()) != set(stored["checksums"]):
            raise MalformedError("its tensors are not those that were saved, so the file is damaged")
        contents = document.read(stored, read_block, None)
    return Parts(contents.programs, contents.buffers, Origin(Attributes(contents.extras["attributes"])))


def stored_weights(path: str) -> tuple[int, collections.Counter[str]]:
    """The format's version, and the bytes of data of each type, in a file that `read` has accepted."""
    sizes: collections.Counter[str] = collections.Counter()
    with safetensors.safe_open(path, "pt", backend="pread") as file:
        metadata = file.metadata()
        for key, entry in {entry["data"]: entry for entry in _checked_document(metadata)["tensors"]}.items():
            block = file.get_tensor(key)
            precision = block_precision(block) if is_prepared(block) else None
            sizes[f"{precision} blocks".removeprefix("torch.") if precision else entry["dtype"]] += block.nbytes
    return int(metadata[_VERSION]), sizes


def _checked_document(metadata: dict[str, str]) -> Any:
    if not metadata.keys() >= {_VERSION, _DOCUMENT, _CHECKSUM}:
        raise MalformedError("it holds tensors but no program, so it is damaged or not a file from armops.save")
    if metadata[_VERSION] not in map(str, document.READABLE_VERSIONS):
        raise MalformedError(f"it has {document.too_new(metadata[_VERSION][:20])}")
    if _checksum(metadata[_DOCUMENT].encode()) != metadata[_CHECKSUM]:
        raise MalformedError("the checksum of its program does not match, so the file is damaged")
    return json.loads(metadata[_DOCUMENT])


def _checksum(data: Any, start: int = 0) -> str:
    """It finds damage, not forgery. CRC-32 is quick even on a CPU with no instructions for hashing."""
    return f"{zlib.crc32(data, start):08x}"


def _block_checksum(block: Tensor) -> str:
    return _checksum(bytes_of(block), zlib.crc32(f"{block.dtype}{list(block.shape)}".encode()))


def _checked_path(path: object) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"path is a {type(path).__name__}; it must be a str or a pathlib.Path")
    return os.fsdecode(path)
