"""A study's runs become its figures: means, spreads and paired differences."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from chaml_core.evaluation.intervals import Difference, Noise, over_users_and_seeds
from chaml_core.evaluation.ranks import MODEL
from chaml_core.evaluation.study_results import (
    HEADLINE,
    SAMPLED,
    TARGET,
    TRAFFIC,
    VALID,
    Estimate,
    Failure,
    PartSize,
    Results,
    Sensitivity,
    StudyRow,
    Verdict,
)
from chaml_core.evaluation.traffic import KNOWN
from chaml_core.models.rules import RULES
from chaml_core.ranking.metrics import METRICS, ndcg
from chaml_core.runtime.errors import ChamlError
from chaml_core.studies.design import Design
from chaml_core.studies.runs import Run
from chaml_core.studies.spec import MAX_SEEDS

BySeed = Mapping[int, Run]


def _gains(runs: BySeed, method: str, part: str, metric: str) -> dict[int, np.ndarray]:
    protocol, name = metric.split("/")
    return {
        seed: METRICS[name](run.requests[f"{method}/{protocol}"].to_numpy()[run.in_part[part]])
        for seed, run in runs.items()
    }


def _differences(gains: Mapping[int, np.ndarray], others: Mapping[int, np.ndarray]) -> np.ndarray:
    """Return `gains` minus `others`, [seeds that both finished, requests]."""
    return np.array([gains[seed] - others[seed] for seed in gains if seed in others])


def _paired(
    gains: Mapping[int, np.ndarray], others: Mapping[int, np.ndarray], user: np.ndarray
) -> tuple[Difference | None, Verdict | None]:
    if not len(differences := _differences(gains, others)):
        return None, None
    found = over_users_and_seeds(differences, user)
    if found.low is None or found.high is None or found.low <= 0 <= found.high:
        return found, "cannot tell"
    return found, "better" if found.mean > 0 else "worse"


def _figures(
    runs: BySeed, method: str, reference: BySeed, users: Mapping[str, np.ndarray]
) -> dict[str, dict[str, Estimate]]:
    def figure(gains: Mapping[int, np.ndarray], others: Mapping[int, np.ndarray], user: np.ndarray) -> Estimate:
        means = [float(gain.mean()) for gain in gains.values()][: None if method == MODEL else 1]
        difference, verdict = _paired(gains, others, user)
        spread = float(np.std(means, ddof=1)) if len(means) > 1 else None
        return Estimate(
            mean=float(np.mean(means)),
            spread=spread,
            by_seed=means,
            difference=difference,
            verdict=verdict,
            over_users_alone=len(runs.keys() & reference.keys()) == 1,
        )

    def of_part(part: str) -> dict[str, Estimate]:
        figures = {
            metric: figure(_gains(runs, method, part, metric), _gains(reference, MODEL, part, metric), users[part])
            for metric in [HEADLINE, *SAMPLED]
        }
        for kind, ranks in next(iter(runs.values())).traffic[part].items():
            if method == MODEL and kind != KNOWN:
                gains, others = (_traffic_gains(side, part, kind) for side in (runs, reference))
                figures[TRAFFIC.format(kind)] = figure(gains, others, pd.factorize(ranks["user_id"])[0])
        return figures

    return {part: of_part(part) for part in users if runs}


def _traffic_gains(runs: BySeed, part: str, kind: str) -> dict[int, np.ndarray]:
    return {seed: ndcg(run.traffic[part][kind][MODEL].to_numpy(), 10) for seed, run in runs.items()}


def _row(name: str, design: Design, runs: Mapping[str, BySeed], users: Mapping[str, np.ndarray]) -> StudyRow:
    own = runs[name]
    seconds = [sum(run.seconds.values()) for run in own.values()]
    curves = [{found.step: found.ndcg for found in run.history.validations} for run in own.values()]
    return StudyRow(
        name=name,
        seeds=list(own),
        settings=design.own_settings(name),
        figures=_figures(own, MODEL, {} if name == design.reference else runs[design.reference], users),
        seconds=float(np.mean(seconds)) if seconds else None,
        curves=[curve for curve in curves if curve],
    )


def _sensitivity(design: Design, runs: Mapping[str, BySeed], part: str, user: np.ndarray) -> Sensitivity | None:
    reference, seeds = _gains(runs[design.reference], MODEL, part, HEADLINE), len(design.seeds)
    by_row = [_differences(_gains(own, MODEL, part, HEADLINE), reference) for own in runs.values()]
    noises = [Noise.of(differences, user) for differences in by_row if len(differences) == seeds]
    ranked = sorted((one for one in noises if one and one.detectable(seeds)), key=lambda one: one.detectable(seeds))
    if not ranked:
        return None
    median = ranked[len(ranked) // 2]
    least = median.detectable(seeds)
    return Sensitivity(detectable=least, seeds_for_half=median.seeds_to_detect(least / 2, MAX_SEEDS))


def study_results(design: Design, runs: Mapping[str, BySeed], failures: list[Failure]) -> Results:
    """Compute a study's results. `runs` has every row, with the seeds that finished."""
    finished = [run for by_seed in runs.values() for run in by_seed.values()]
    if not finished:
        raise ChamlError(f"Every run failed. The first was {failures[0].row!r}: {failures[0].error}")
    if len({run.protocol_digest for run in finished}) > 1:
        raise ChamlError("These runs ranked different requests or candidates, so they cannot be in one table.")
    parts = {part: table for part in (VALID, TARGET) if len(table := finished[0].part(part))}
    users = {part: pd.factorize(table["user_id"], sort=True)[0] for part, table in parts.items()}
    rows = [_row(name, design, runs, users) for name in design.rows]
    any_run = dict.fromkeys(design.seeds, finished[0])  # the rules have no seed
    complete = [row for row in rows if row.seeds == design.seeds and VALID in parts]
    best = max(complete, key=lambda row: row.figures[VALID][HEADLINE].mean).name if complete else None
    valid = {row.name: _gains(runs[row.name], MODEL, VALID, HEADLINE) for row in rows if best}
    against_best = {name: gains for name, gains in valid.items() if name != best}
    as_good = [
        name
        for name, gains in against_best.items()
        if best and _paired(gains, valid[best], users[VALID])[1] == "cannot tell"
    ]
    return Results(
        study=design.name,
        description=design.study.description,
        reference=design.reference,
        seeds=design.seeds,
        settings=design.shared_settings,
        parts={
            part: PartSize(cities=list(table["city"].unique()), requests=len(table), users=table["user_id"].nunique())
            for part, table in parts.items()
        },
        rows=rows,
        rules=[StudyRow(name=f"rule: {r}", figures=_figures(any_run, r, runs[design.reference], users)) for r in RULES],
        best=best,
        as_good=as_good,
        identical=[name for name in as_good if best and not _differences(valid[name], valid[best]).any()],
        sensitivity={part: one for part in parts if (one := _sensitivity(design, runs, part, users[part]))},
        failures=failures,
    )
