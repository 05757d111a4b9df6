"""Precision at k as the paper means it, the share of users whose label is among the first k, and paired intervals."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel

from chaml_core.evaluation.intervals import Difference, paired_difference
from chaml_core.ranking.metrics import hit
from chaml_core.reports.tables import text_table
from chaml_core.runtime.cores import one_thread
from chaml_core.sequences.dataset import Targets
from chaml_core.sequences.predictors import FORMS, ITEMS_ONLY, NAMES, RULES, Predictor, predictions, ranked
from chaml_core.sequences.rows import CodedRows

CUTOFFS = {"precision_at_1": 1, "precision_at_4": 4, "precision_at_10": 10}
# The paper's findings, each as the mean of some rows minus the mean of others.
FINDINGS = {
    "context over items alone": (FORMS, [ITEMS_ONLY]),
    "concatenation over multiplication": (FORMS[::2], FORMS[1::2]),
    "extra tokens over every step": (FORMS[:2], FORMS[2:]),
}

Ranks = Mapping[str, np.ndarray]  # row's name -> [users]
Precisions = dict[str, dict[str, float]]


@one_thread()
def label_ranks(predictor: Predictor, rows: CodedRows, targets: Targets, history: int) -> np.ndarray:
    """[M] the label's place in the list that `chaml predict` would give; infinity past the last cutoff."""
    found = predictions(predictor, rows, targets.end, history)
    lists = torch.cat([ranked(part, max(CUTOFFS.values()))[0] for part in found])
    is_label = (lists == targets.label[:, None]).numpy()
    return np.where(is_label.any(1), is_label.argmax(1) + 1, np.inf)


def precisions(ranks: Ranks) -> Precisions:
    return {name: {metric: float(hit(ranks[name], k).mean()) for metric, k in CUTOFFS.items()} for name in NAMES}


def compare(ranks: Ranks, first: Sequence[str], second: Sequence[str], user: np.ndarray) -> dict[str, Difference]:
    def mean_hits(names: Sequence[str], k: int) -> np.ndarray:
        return np.mean([hit(ranks[name], k) for name in names], axis=0)

    return {key: paired_difference(mean_hits(first, k) - mean_hits(second, k), user) for key, k in CUTOFFS.items()}


def best_of(valid: Precisions, names: Sequence[str]) -> str:
    """Pick the best by precision at 1, then at 4, then at 10. Of equals it picks the earlier, which is simpler."""
    return max(names, key=lambda name: [valid[name][metric] for metric in CUTOFFS])


class Results(BaseModel):
    users: int  # in the test
    test: Precisions
    valid: Precisions
    best: str  # on validation users
    differences: dict[str, dict[str, Difference]]  # on test users

    @classmethod
    def of(cls, valid_ranks: Ranks, test_ranks: Ranks) -> Self:
        valid, user = precisions(valid_ranks), np.arange(len(test_ranks[ITEMS_ONLY]))
        gru = best_of(valid, [ITEMS_ONLY, *FORMS])
        pairs = [*((gru, rule) for rule in RULES), *((form, ITEMS_ONLY) for form in FORMS)]
        contrasts = {f"{first} over {second}": ([first], [second]) for first, second in pairs}
        return cls(
            users=len(user),
            test=precisions(test_ranks),
            valid=valid,
            best=best_of(valid, NAMES),
            differences={name: compare(test_ranks, *sides, user) for name, sides in {**contrasts, **FINDINGS}.items()},
        )

    def flat(self) -> dict[str, float]:
        """MLflow's metrics, such as `test/items-only/precision_at_1`."""
        flat = {"test/users": float(self.users)}
        for part, table in (("valid", self.valid), ("test", self.test)):
            for name, row in (table | {"best": table[self.best]}).items():
                flat |= {f"{part}/{name}/{metric}": value for metric, value in row.items()}
        for name, differences in self.differences.items():
            for metric, difference in differences.items():
                prefix = f"difference/{name.replace(' ', '_')}/{metric}"
                flat |= {f"{prefix}/{part}": value for part, value in difference if value is not None}
        return flat

    def rows(self) -> list[dict[str, str]]:
        return [
            {"Model": name} | {f"P@{k}": f"{row[metric]:.3f}" for metric, k in CUTOFFS.items()}
            for name, row in self.test.items()
        ]

    def text(self) -> str:
        rows = self.rows()
        return "\n".join(
            [
                f"Results: the last target of {self.users:,} test users\n",
                text_table(list(rows[0]), [list(row.values()) for row in rows]),
                "\nPaired differences in P@1",
                *(f"{name:<40}{found['precision_at_1']}" for name, found in self.differences.items()),
                f"\nBest on validation users, and saved: {self.best}",
            ]
        )
