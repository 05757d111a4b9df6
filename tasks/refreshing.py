"""The tasks of a refresh: score the champion on the new events, update its cities, and register the result."""

import time
from collections.abc import Sequence
from pathlib import Path

from mlflow.entities import Metric
from mlflow.entities.model_registry import ModelVersion

from chaml.tasks.home import Home
from chaml.tasks.promotion import FINDINGS, SCORE_TAG, Champion, register_and_judge
from chaml.tasks.state import MonitoringState
from chaml.tasks.task import uncached_task
from chaml.tasks.tracking import KIND_TAG, TrackedRun, metric_name, tracked_run
from chaml.tasks.verdict import FINDINGS_SHOWN, Verdict
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.gate import Decision
from chaml_core.pipeline.later_events import CityScore, city_scores
from chaml_core.pipeline.monitoring import MIN_REQUESTS, rank_new_events
from chaml_core.pipeline.refreshing import Refresh
from chaml_core.storage.digests import digest_of

FALLS_TAG = "chaml.falls"


def experiment_of(name: str) -> str:
    """Apart from the training runs, which 24 refreshes a day would bury."""
    return f"{name}-refresh"


@uncached_task(name="monitor", task_run_name="score the champion")
def score_champion(
    home: Home, run: TrackedRun, name: str, number: str | None, refresh: Refresh, data_is_sound: bool
) -> tuple[CityScore | None, list[Finding]]:
    """The score of the champion, version `number`, and any clear fall. Only sound data move what is usual."""
    ranks = rank_new_events(refresh.champion, refresh.tables, refresh.changed)
    if ranks is None:
        return None, []
    state, score = MonitoringState.read(home, name), CityScore.of(ranks)
    if state.fell_under not in (None, number):  # whoever replaced that champion accepted its fall
        state = MonitoringState()
    if recorded := run.tags().get(FALLS_TAG):  # a repeat of the run adds no second point
        return score, FINDINGS.validate_json(recorded)
    watch, falls = state.watch.after(ranks)
    _log_point(home, name, score, city_scores(ranks))
    if falls:
        MonitoringState(watch=state.watch, fell_under=number).write(home, name)
    elif data_is_sound:
        MonitoringState(watch=watch).write(home, name)
    run.tag(FALLS_TAG, FINDINGS.dump_json(falls[:FINDINGS_SHOWN]).decode())
    return score, falls


def _log_point(home: Home, name: str, overall: CityScore, cities: dict[str, CityScore]) -> None:
    values = {
        "monitor/ndcg_at_10": overall.ndcg,
        "monitor/best_rule": overall.best_rule,
        "monitor/requests": overall.requests,
    }
    for city, score in cities.items():
        prefix = f"monitor/cities/{metric_name(city)}"
        values |= {f"{prefix}/ndcg_at_10": score.ndcg, f"{prefix}/best_rule": score.best_rule}
    with tracked_run(home, experiment_of(name), digest_of("monitoring", name), "monitoring") as series:
        series.tag(KIND_TAG, "monitoring")
        step, now = int(series.run.data.metrics.get("monitor/points", 0)) + 1, int(time.time() * 1000)
        points = [Metric(key, value, now, step) for key, value in (values | {"monitor/points": step}).items()]
        series.client.log_batch(series.id, metrics=points)


@uncached_task(name="refresh", task_run_name="refresh the cities")
def write_model(refresh: Refresh, folder: Path) -> list[str]:
    return refresh.write(folder)


@uncached_task(name="gate", task_run_name="register and promote")
def register_and_promote(
    home: Home,
    run: TrackedRun,
    folder: Path,
    refreshed: ModelVersion,
    summary: str,
    findings: Sequence[Finding],
    latest: CityScore | None,
) -> Verdict:
    """Its score is that of the same weights on the new events, or with too few of those, the one before."""
    score = float(refreshed.tags[SCORE_TAG]) if SCORE_TAG in refreshed.tags else None
    if latest and latest.requests >= MIN_REQUESTS:
        score = latest.ndcg

    def judge(champion: Champion, version: ModelVersion) -> Decision:
        if champion.number != str(refreshed.version):
            reason = f"it refreshes version {refreshed.version}, which is no longer the champion"
            return Decision(promote=False, reason=reason, remedy="Refresh again.")
        reason = f"it has the weights of version {refreshed.version}, and {summary}"
        return Decision(promote=True, reason=reason)

    return register_and_judge(home, run, folder, refreshed.name, findings, judge, score)
