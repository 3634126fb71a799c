"""The hash of prepared examples. Records hold it, so it must not follow how they are stored."""

import hashlib
import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from timetrial.common.files import HASH_LENGTH

# The hash takes in a paragraph once for each window, so its time grows with the square of the
# paragraph's length. Past this many characters, it takes in the stored references instead.
MOST_REPEATED = 10**9


def example_hash(
    length: int, lengths: list[Any], references: list[Any], stored: str, checksums: list[str]
) -> str:
    """What `digest([length, lengths, json.dumps(references), *checksums])` gives, in pieces."""
    repeated = sum(len(each["context"]) for each in references if isinstance(each, dict))
    running = hashlib.sha256(f'[{length},{_compact(lengths)},"'.encode())
    for piece in _quoted_pieces(references) if repeated <= MOST_REPEATED else [stored.encode()]:
        running.update(piece)
    running.update(f'",{",".join(map(_compact, checksums))}]'.encode())
    return running.hexdigest()[:HASH_LENGTH]


def _quoted_pieces(references: list[Any]) -> Iterator[bytes]:
    """The list as JSON, escaped as it would be inside a JSON string."""
    separator = b"["
    for reference, same in groupby(references):
        piece = json.dumps(json.dumps(reference))[1:-1].encode()
        for _ in same:
            yield separator
            yield piece
            separator = b", "
    yield b"]"


def _compact(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
