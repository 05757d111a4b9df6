"""Where might CHAML beat pooled training with the default recommender? Three studies on real validation cities.

    python benchmarks/against_pooling.py WORK_DIR SET_DIR SET_DIR SET_DIR [--seeds 3] [--steps 150]

Each SET_DIR holds events.parquet, and split.json with `cut` and the lists `base` and `valid`.

all sets        The base cities of all sets at once, also with a curriculum over episodes.
other source    Those of all but the last set, for the last one's cities.
spoiled         The first set's, with the places of every other base city shuffled among its events.

The sets' target cities are left out. Their validation cities are what is scored, and choose no checkpoint.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from compared import compare

CUT = pd.Timestamp("2020-01-01", tz="UTC")
WEEK = pd.Timedelta(days=7)
PLACE = ["poi_id", "lat", "lon", "category"]
ROWS = {"pooled": {"transfer": "pooled"}, "chaml": {"transfer": "chaml"}}


def read_set(folder: Path) -> pd.DataFrame:
    """With a column `role`, names that no other set has, and times moved by whole weeks to put the cut near `CUT`."""
    split, events = json.loads((folder / "split.json").read_text()), pd.read_parquet(folder / "events.parquet")
    roles = {city: role for role in ("base", "valid") for city in split[role]}
    events = events.assign(role=events["city"].map(roles)).dropna(subset="role")
    events["timestamp"] += round((CUT - pd.Timestamp(split["cut"], tz="UTC")) / WEEK) * WEEK
    return events.assign(**{name: f"{folder.name} " + events[name].astype(str) for name in ("city", "user_id")})


def spoiled(events: pd.DataFrame) -> pd.DataFrame:
    events, columns = events.copy(), [name for name in PLACE if name in events]
    for city in events[events["role"] == "base"]["city"].value_counts().index[1::2]:
        rows = events.index[events["city"] == city]
        events.loc[rows, columns] = events.loc[np.random.default_rng(0).permutation(rows), columns].set_axis(rows)
    return events


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs=3)
    parser.add_argument("--seeds", default="3")
    parser.add_argument("--steps", default="150")
    arguments = parser.parse_args()
    *sources, last = sets = [read_set(folder) for folder in arguments.sets]
    other_source = [*(events[events["role"] == "base"] for events in sources), last[last["role"] == "valid"]]
    studies = {
        "all sets": (pd.concat(sets), ROWS | {"chaml, rich episodes first": {"meta.rich_episodes_share": 0.5}}),
        "other source": (pd.concat(other_source), ROWS),
        "spoiled": (spoiled(sets[0]), ROWS | {"caml, late switch": {"transfer": "caml", "curriculum.switch_at": 1}}),
    }
    found = {}
    for name, (events, rows) in studies.items():
        *base, smallest = events[events["role"] == "base"]["city"].value_counts().index
        roles = {"base": base, "valid": [smallest], "target": sorted(set(events[events["role"] == "valid"]["city"]))}
        study = {
            "settings": {"start_from": "random", "roles": roles, "samples.cut": CUT.isoformat(), "meta.validations": 1},
            "rows": rows,
        }
        # The sets share some cities, which would otherwise be merged.
        options = ["--seeds", arguments.seeds, "--steps", arguments.steps, "--group-cities", "never"]
        figures = compare(arguments.work.absolute() / name, events.drop(columns="role"), study, options)
        found[name] = {row: {key: one[key] for key in ("mean", "difference")} for row, one in figures.items()}
        print(name, found[name], flush=True)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
