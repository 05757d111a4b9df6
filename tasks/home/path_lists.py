"""Prefect limits a run's parameters to 512 KB, which a shell's glob can exceed. A file then stands in for the paths."""

import json
from collections.abc import Sequence
from pathlib import Path

from chaml.tasks.home.folder import Home
from chaml_core.pipeline.inputs import LIST_SUFFIX, given_paths
from chaml_core.storage.digests import digest_of
from chaml_core.storage.files import write_text

MOST_BYTES = 32_000  # a longer list is also of no use in the UI's form


def listed(paths: Sequence[str | Path], home: Home) -> str:
    """A file that reads as `paths` do. It is outside the cache, as a deployment or a rerun may need it much later."""
    text = json.dumps(list(map(str, given_paths(paths))), indent=0)
    file = home.create().path / "inputs" / f"{digest_of(text)[:16]}{LIST_SUFFIX}"
    write_text(file, text)
    return str(file)


def shortened(paths: Sequence[str | Path], home: Home) -> list[str]:
    names = list(map(str, paths))
    return [listed(names, home)] if len(json.dumps(names)) > MOST_BYTES else names
