"""The header of a GGUF file: its keys and the sizes of its tensors. It comes from a stranger, so all is bounded."""

from __future__ import annotations

import struct
from typing import Any, Iterator, TypedDict

from ..runtime.errors import Failure

MOST_BYTES = 32 << 20  # the largest known tokenizer takes half of this
MOST_KEYS = 1024
MOST_TENSORS = 1 << 15
MOST_STRINGS = 1 << 21
LONGEST = 1024  # of a name, and of a value that is kept. An array with one item to a layer is shorter
NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd"))
STRING = 8
ARRAY = 9


class Header(TypedDict):
    keys: dict[str, Any]  # without the tokenizer and other long values
    tensors: dict[str, int]  # bytes, by name


class Reader:
    """Reads a header from `pieces`, and takes no more of them than it needs."""

    def __init__(self, name: str, size: int, pieces: Iterator[bytes]) -> None:
        self.name = name
        self.size = size
        self.pieces = pieces
        self.data = bytearray()
        self.at = 0
        self.strings = 0

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise Failure(f"{self.name} has an invalid GGUF header: {otherwise}", "choose another file or repository")

    def skip(self, count: int) -> int:
        """Move on by so many bytes, and return where they begin."""
        self.at += count
        while self.at > len(self.data):
            self.require(self.at <= MOST_BYTES, f"it claims more than {MOST_BYTES >> 20} MiB")
            piece = next(self.pieces, b"") if self.at <= self.size else b""
            self.require(piece, "it is cut short")
            self.data += piece
        return self.at - count

    def numbers(self, form: str) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{form}", self.data, self.skip(struct.calcsize(f"<{form}")))

    def text(self) -> str | None:
        (length,) = self.numbers("Q")
        start = self.skip(length)
        return self.data[start : self.at].decode(errors="replace") if length <= LONGEST else None

    def array(self) -> list[Any] | None:
        kind, count = self.numbers("IQ")
        if kind == STRING:
            self.strings += count
            self.require(self.strings <= MOST_STRINGS, f"it claims {self.strings} strings")
            for _ in range(count):
                self.skip(struct.unpack_from("<Q", self.data, self.skip(8))[0])
            return None
        self.require(kind in NUMBERS, f"an array has the type {kind}")
        if count <= LONGEST:
            return list(self.numbers(f"{count}{NUMBERS[kind]}"))
        self.skip(count * struct.calcsize(NUMBERS[kind]))
        return None

    def key(self, name: str | None) -> tuple[str | None, Any]:
        """Read the value that follows this name, and return both."""
        (kind,) = self.numbers("I")
        if kind == STRING:
            return name, self.text()
        if kind == ARRAY:
            return name, self.array()
        self.require(kind in NUMBERS, f"a key has the type {kind}")
        return name, self.numbers(NUMBERS[kind])[0]

    def counts(self) -> tuple[int, int]:
        """Read the header's first fields, and return how many keys and tensors follow."""
        self.require(self.numbers("4s") == (b"GGUF",), "it does not begin with GGUF")
        version, tensor_count, key_count = self.numbers("IQQ")
        self.require(version in (2, 3), f"its version is {version}")
        self.require(key_count <= MOST_KEYS, f"it claims {key_count} keys")
        self.require(tensor_count <= MOST_TENSORS, f"it claims {tensor_count} tensors")
        return key_count, tensor_count

    def tensor(self) -> tuple[int, str]:
        """Read a tensor's offset and name."""
        name = self.text()
        (rank,) = self.numbers("I")
        self.require(name and rank <= 4, "a tensor has no name, or too many dimensions")
        return self.numbers(f"{rank}QIQ")[-1], str(name)


def parse_start(name: str, size: int, pieces: Iterator[bytes]) -> Header:
    """Read only the keys before the tokenizer's vocabulary. Converters put the model's own keys there."""
    reader = Reader(name, size, pieces)
    key_count, _ = reader.counts()
    keys = []
    for _ in range(key_count):
        key = reader.text()
        if key == "tokenizer.ggml.tokens":
            break
        keys.append(reader.key(key))
    return {"keys": {key: value for key, value in keys if key}, "tensors": {}}


def parse(name: str, size: int, pieces: Iterator[bytes]) -> Header:
    """Read the header. A tensor's size is the distance to the next one, so its type does not matter."""
    reader = Reader(name, size, pieces)
    key_count, tensor_count = reader.counts()
    keys = [reader.key(reader.text()) for _ in range(key_count)]
    tensors = sorted(reader.tensor() for _ in range(tensor_count))
    ends = [*(offset for offset, _ in tensors[1:]), size - reader.at]
    sizes = {tensor: end - offset for (offset, tensor), end in zip(tensors, ends)}
    reader.require(min(sizes.values(), default=0) >= 0, "its tensors end past the end of the file")
    return {"keys": {key: value for key, value in keys if key and value is not None}, "tensors": sizes}
