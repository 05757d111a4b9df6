"""Turns a file's bytes, gzipped or not, into numbered lines."""

import gzip
import io
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from chaml_core.ingest.limits import MAX_LINE_CHARACTERS
from chaml_core.runtime.errors import ChamlError

_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as stream:
        gzipped = stream.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if gzipped else path.open("rb")


def _telling_bytes(path: Path) -> bytes:
    """The first block that is not plain ASCII, which may lie deep in a large file. It ends on a whole character."""
    with open_bytes(path) as stream:
        for block in iter(partial(stream.read, 2**20), b""):
            if not block.isascii():
                ending = stream.read(2)
                while not ending[-2:].isascii() and len(ending) < 4096 and (pair := stream.read(2)):
                    ending += pair
                return block + ending
    return b""


def encoding_of(path: Path) -> str:
    # Tables of ids score as noise in every encoding, so the order of _ENCODINGS decides, and not the score.
    matches = from_bytes(
        _telling_bytes(path), cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False
    )
    for codec, name in _ENCODINGS.items():
        if any(codec in match.could_be_from_charset for match in matches):
            return name
    raise ChamlError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Name its encoding: --encoding shift_jis.")


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number from 1. Every kind of line end arrives as a line feed."""
    try:
        with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding=encoding) as stream:
            for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise ChamlError(f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters.")
                yield number, line.removeprefix("\ufeff")
    except LookupError as error:
        raise ChamlError(f"--encoding {encoding}: no such text encoding. Try utf-8, cp1252 or shift_jis.") from error
    except UnicodeError as error:
        raise ChamlError(f"{path} is not all {encoding} text. Name its encoding: --encoding latin-1.") from error
