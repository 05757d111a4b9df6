"""Runs a study through `chaml compare`, for the benchmarks that make their own logs."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from chaml_core.runtime.core_count import core_count


def compare(
    folder: Path, events: pd.DataFrame, study: Mapping[str, Any], options: Sequence[str] = ()
) -> dict[str, Any]:
    """Each row's NDCG@10 on the target cities, as in `results.json`. The runs go to a Dask worker on each core."""
    folder.mkdir(parents=True, exist_ok=True)
    events.to_parquet(folder / "events.parquet", index=False)
    (folder / "study.yaml").write_text(yaml.safe_dump(dict(study), sort_keys=False))
    flags = ["--study", "study.yaml", "--home", "../home", "--out", "results", "--set", f"dask.workers={core_count()}"]
    command = [sys.executable, "-m", "chaml.flows.cli", "compare", "events.parquet", *flags, *options]
    subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)
    rows = json.loads((folder / "results" / "results.json").read_bytes())["rows"]
    return {row["name"]: row["figures"]["target"]["full/ndcg_at_10"] for row in rows}
