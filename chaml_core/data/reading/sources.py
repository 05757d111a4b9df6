"""Resolves files, folders and globs to files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from chaml_core.errors import ChamlError

if TYPE_CHECKING:
    import pandas

Source: TypeAlias = Union[str, Path, "pandas.DataFrame"]


def source_files(sources: Sequence[Source]) -> list[Path]:
    files = [Path(source) for source in sources if isinstance(source, str | Path)]
    for path in files:
        if not path.is_file():
            raise ChamlError(f"{path}: no such file.")
    return files
