"""Opens a file, gzipped or not, as bytes, text or numbered lines."""

import gzip
import io
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, cast

import chardet

from chaml_core.ingest.limits import MAX_LINE_CHARACTERS
from chaml_core.runtime.errors import ChamlError

_ENCODINGS = {"ascii": "UTF-8", "utf-8": "UTF-8", "utf-8-sig": "UTF-8", "utf-16": "UTF-16", "cp1252": "Windows-1252"}


@dataclass(frozen=True)
class StandIn:
    """A file that messages call by another name: a URL's download, or a sheet as text."""

    name: str
    content: Path | bytes

    def __str__(self) -> str:
        return self.name

    def open(self, mode: str) -> IO[bytes]:
        return self.content.open(mode) if isinstance(self.content, Path) else io.BytesIO(self.content)


File = Path | StandIn


def on_disk(path: File) -> Path:
    return cast(Path, path.content) if isinstance(path, StandIn) else path


def open_bytes(path: File) -> IO[bytes]:
    # Arrow and DuckDB tell gzip by the file's name alone.
    with path.open("rb") as stream:
        gzipped = stream.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(on_disk(path))) if gzipped else path.open("rb")


def detect_encoding(path: File) -> str:
    # The whole text counts, since the first accent may be in the last row. gzip's own read() would hold it twice.
    content = io.BytesIO()
    with open_bytes(path) as stream:
        shutil.copyfileobj(stream, content)
    content.write(b"\n")  # An accent in the very last byte would pass for UTF-8 cut short.
    encoding = chardet.detect(
        content.getvalue(),
        max_bytes=sys.maxsize,
        include_encodings=_ENCODINGS,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if encoding is None:
        raise ChamlError(
            f"{path} is not UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
            "If it is text, name its encoding, as in --encoding shift_jis or --encoding utf-16-le."
        )
    return _ENCODINGS[encoding]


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
                raise ChamlError(f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters.")
            yield number, line.removeprefix("\ufeff")
