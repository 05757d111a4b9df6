"""Opens a file, gzipped or not, as bytes, text or numbered lines."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, cast

import chardet

from chaml_core.ingest.limits import MAX_LINE_CHARACTERS, UnopenedError, check_unpacked
from chaml_core.runtime.errors import ChamlError

_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class NamedFile:
    """A file that messages call by another name: a URL's download, a sheet as text, or a user's partition."""

    name: str
    content: Path | bytes

    def __str__(self) -> str:
        return self.name

    def open(self, mode: str) -> IO[bytes]:
        return self.content.open(mode) if isinstance(self.content, Path) else io.BytesIO(self.content)


File = Path | NamedFile


def on_disk(path: File) -> Path:
    return cast(Path, path.content) if isinstance(path, NamedFile) else path


def _is_gzipped(path: File) -> bool:
    # Arrow and DuckDB tell gzip by the file's name alone.
    with path.open("rb") as stream:
        return stream.read(2) == b"\x1f\x8b"


def open_bytes(path: File) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(on_disk(path))) if _is_gzipped(path) else path.open("rb")


def check_gzip(path: File) -> None:
    """Unpack it once and keep nothing, since the size that gzip records wraps around at 4 GB."""
    if _is_gzipped(path):
        with path.open("rb") as stored, gzip.open(stored) as unpacked:
            while unpacked.read(_BLOCK_BYTES):
                check_unpacked(path, unpacked.tell(), stored.tell())


def detect_encoding(path: File) -> str:
    """Ask chardet about the first lines that are not plain ASCII, since the only accent may be in the last row."""
    sample = b""
    with open_bytes(path) as stream:
        while sample.isascii() and (block := stream.read(_BLOCK_BYTES)):
            sample = block + stream.readline(_BLOCK_BYTES)
    # Left a free choice, chardet takes a few accents for those of any code page, and names are silently wrong.
    found = chardet.detect(
        sample + b"\n",
        max_bytes=len(sample) + 1,
        include_encodings=["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252"],
        no_match_encoding=None,
    )
    if found["encoding"] is None:
        raise ChamlError(
            f"{path} is not UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
            "If it is text, name its encoding, as in --encoding shift_jis or --encoding utf-16-le."
        )
    return found["encoding"]


@contextmanager
def open_text(path: File, encoding: str) -> Iterator[IO[str]]:
    """Every kind of line end arrives as a line feed."""
    try:
        with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding=encoding) as stream:
            yield stream
    except LookupError as error:
        raise ChamlError(f"--encoding {encoding}: no such text encoding. Try utf-8, cp1252 or shift_jis.") from error
    except UnicodeError as error:
        raise ChamlError(f"{path} is not all {encoding} text. Name its encoding: --encoding latin-1.") from error


def numbered_lines(path: File, encoding: str) -> Iterator[tuple[int, str]]:
    with open_text(path, encoding) as stream:
        for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise UnopenedError(
                    f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters, the limit."
                )
            yield number, line
