"""The findings of docs/sequences.md: the seven models on several splits of the Weeplaces stays.

python benchmarks/sequence_findings.py weeplaces_stays.csv --splits 5 [--set KEY=VALUE]...
"""

from pathlib import Path

import click
import numpy as np

from chaml_core.runtime.config_layers import parse_assignments
from chaml_core.sequences.config import make_sequence_config
from chaml_core.sequences.predictors import FORMS, ITEMS_ONLY, NAMES, RULES
from chaml_core.sequences.results import FINDINGS, compare, precisions
from chaml_core.sequences.stages import Fits, PreparedSequences, fit_and_score, read_file
from chaml_core.storage.cache import Cache

COLUMNS = {"user": "user_id", "time": "arrival", "item": "city", "target": "region"}
FEATURES = {"step_features": ["first_place_kind"], "sequence_features": ["first_region"]}


@click.command()
@click.argument("file")
@click.option("--splits", default=5, help="Each has its own seed, for the split and for the training.")
@click.option("--cache", "folder", default=".chaml/cache", type=Path, help="Fits that are here are reused.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE")
def main(file: str, splits: int, folder: Path, assignments: tuple[str, ...]) -> None:
    runs, cache = [], Cache(folder)
    for seed in range(1, splits + 1):
        given = {"columns": COLUMNS | FEATURES, "seed": seed, "split": {"seed": seed}}
        config = make_sequence_config(given, parse_assignments(assignments))
        prepared = PreparedSequences.of(read_file(cache, file, config), config)
        runs.append(Fits(prepared, {name: fit_and_score(cache, prepared, name) for name in NAMES}))
        print(f"\nSplit {seed}", *prepared.notes, runs[-1].results.text(), sep="\n", flush=True)

    # A user is known by the row of their last target. The defaults were chosen on the first split's validation users.
    user = np.concatenate([run.prepared.data.test.end for run in runs])
    kept = ~np.isin(user, runs[0].prepared.data.valid.end)
    ranks = {name: np.concatenate([run.test_ranks[name] for run in runs])[kept] for name in NAMES}
    print(f"\nAll splits: {kept.sum():,} tests of {len(set(user[kept])):,} users")
    for name, row in precisions(ranks).items():
        print(name, *(f"{value:.3f}" for value in row.values()), sep=" | ")
    for name, sides in {**{f"GRUs over {rule}": ([ITEMS_ONLY, *FORMS], [rule]) for rule in RULES}, **FINDINGS}.items():
        print(name, *compare(ranks, *sides, user[kept]).values(), sep=" | ")


if __name__ == "__main__":
    main()
