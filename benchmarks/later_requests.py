"""A set's events, split at its cut, for the benchmarks that score a saved model."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa

from chaml_core.data.samples import city_histories
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events


def read_set(folder: Path) -> tuple[dict[str, list[str]], int, dict[str, pa.Table]]:
    """The cities by role, the cut in microseconds, and each city's events."""
    split = json.loads((folder / "split.json").read_text())
    with read_events([folder / "events.parquet"], ReadConfig()) as log:
        return split, pd.Timestamp(split["cut"], tz="UTC").value // 1000, dict(city_histories(log.connection))
