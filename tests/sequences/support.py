"""Made-up trips, and the stages of `chaml sequence` without Prefect or MLflow."""

import numpy as np
import pandas as pd

from chaml_core.runtime.config_layers import parse_assignments
from chaml_core.sequences.config import make_sequence_config
from chaml_core.sequences.dataset import SequenceDataset
from chaml_core.sequences.predictors import NAMES
from chaml_core.sequences.rows import read_rows
from chaml_core.sequences.stages import Fits, PreparedSequences, fit_and_score, read_file
from chaml_core.storage.cache import Cache

COLUMNS = {"user": "user", "time": "time", "item": "city", "target": "country"}
FEATURES = {"step_features": ["lodging"], "sequence_features": ["home"]}
FLAGS = [*(f"--{role}={name}" for role, name in COLUMNS.items()), "--step-feature=lodging", "--sequence-feature=home"]


def config_of(*assignments):
    return make_sequence_config({"columns": COLUMNS | FEATURES}, parse_assignments(assignments))


def trips(users=200):
    """Every column is random but `country`: one of four, set by the user's home and by the previous row's lodging."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(users), rng.integers(3, 6, users))
    table = pd.DataFrame({"user": [f"u{number:03}" for number in user], "home": rng.choice(["N", "S"], users)[user]})
    table["time"] = pd.Timestamp("2024-01-13") + pd.to_timedelta(rng.integers(1, 15, len(user)).cumsum(), unit="D")
    table["city"] = rng.choice(["Oslo", "Zürich", "007", "7"], len(user))
    table["lodging"] = rng.choice(["hut", "inn"], len(user))
    return table.assign(country=table["home"] + "-" + table.groupby("user")["lodging"].shift().fillna("hut"))


def rows_of(source, config=None):
    config = config or config_of()
    return read_rows(source, config.columns, config.reading, with_target=True)


def dataset_of(source, *assignments):
    config = config_of(*assignments)
    return SequenceDataset.of(rows_of(source, config).table, config)


def run_stages(folder, table, config):
    table.to_csv(folder / "trips.csv", index=False)
    cache = Cache(folder / "cache")
    prepared = PreparedSequences.of(read_file(cache, str(folder / "trips.csv"), config), config)
    return Fits(prepared, {name: fit_and_score(cache, prepared, name) for name in NAMES})
