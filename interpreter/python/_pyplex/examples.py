"""An argument of each annotated type, to warm a model up with."""

from __future__ import annotations

import struct
import zlib


def _image(side: int = 64) -> bytes:
    """A PNG of a colour gradient."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    rows = (b"\0" + b"".join(bytes((4 * x, 4 * y, 128)) for x in range(side)) for y in range(side))
    return b"".join(
        [
            b"\x89PNG\r\n\x1a\n",
            chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)),  # 8-bit RGB
            chunk(b"IDAT", zlib.compress(b"".join(rows))),
            chunk(b"IEND", b""),
        ]
    )


def example_of(annotation: str) -> object:
    """Takes a type as signatures spells it. None if we have no example."""
    if annotation.startswith("list[") and annotation.endswith("]"):
        item = example_of(annotation[5:-1])
        return None if item is None else [item]
    if annotation == "bytes":
        return _image()
    sentence = "A short sentence, to warm the model up."
    return {"str": sentence, "int": 1, "float": 1.0, "bool": False}.get(annotation)
