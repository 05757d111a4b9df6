"""The tasks of a refresh: score the champion on the new events, bring its cities up to date, and register the result."""

import hashlib
import re
import time
from collections.abc import Sequence
from pathlib import Path

from mlflow.entities import Metric
from mlflow.entities.model_registry import ModelVersion

from chaml.tasks.home import Home
from chaml.tasks.promotion import SCORE_TAG, Champion, register_and_judge
from chaml.tasks.state import MonitoringState
from chaml.tasks.task import uncached_task
from chaml.tasks.tracking import KIND_TAG, TrackedRun, tracked_run
from chaml.tasks.verdict import Verdict
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.gate import Decision
from chaml_core.pipeline.monitoring import MIN_REQUESTS, Monitoring, monitor, usual_scores
from chaml_core.pipeline.refreshing import Refresh
from chaml_core.storage.digests import digest_of

OVERALL = "monitor/ndcg_at_10"
MONITORED_TAG = "chaml.monitored"


def experiment_of(name: str) -> str:
    """Apart from the training runs, which 24 refreshes a day would bury."""
    return f"{name}-refresh"


@uncached_task(name="monitor", task_run_name="score the champion")
def score_champion(
    home: Home, run: TrackedRun, name: str, number: str | None, refresh: Refresh, data_is_sound: bool
) -> Monitoring | None:
    """`number` is the champion's version. Only sound data and a score that held move what is usual."""
    state = MonitoringState.read(home, name)
    if state.fell_under not in (None, number):  # whoever replaced that champion accepted its fall
        state = MonitoringState()
    monitoring = monitor(refresh.champion, refresh.tables, refresh.changed, state.usual)
    if monitoring is None or MONITORED_TAG in run.tags():
        return monitoring
    _log_point(home, name, monitoring)
    if monitoring.falls:
        MonitoringState(usual=state.usual, fell_under=number).write(home, name)
    elif data_is_sound:
        MonitoringState(usual=usual_scores(state.usual, monitoring.cities)).write(home, name)
    run.tag(MONITORED_TAG, "yes")
    return monitoring


def metric_name(city: str) -> str:
    """MLflow allows few characters in a name. One that had to be changed gets a digest, so that it stays its own."""
    plain = re.sub(r"[^\w -]", "_", city)[:100]
    return plain if plain == city else f"{plain}-{hashlib.sha256(city.encode()).hexdigest()[:6]}"


def _log_point(home: Home, name: str, monitoring: Monitoring) -> None:
    overall = monitoring.overall
    values = {OVERALL: overall.ndcg, "monitor/best_rule": overall.best_rule, "monitor/requests": overall.requests}
    for city, score in monitoring.cities.items():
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
    monitoring: Monitoring | None,
) -> Verdict:
    """Its score is that of the same weights on the new events, or with too few of those, the one before."""
    score = float(refreshed.tags[SCORE_TAG]) if SCORE_TAG in refreshed.tags else None
    if monitoring and monitoring.overall.requests >= MIN_REQUESTS:
        score = monitoring.overall.ndcg

    def judge(champion: Champion, version: ModelVersion) -> Decision:
        if champion.number != str(refreshed.version):
            reason = f"it refreshes version {refreshed.version}, which is no longer the champion"
            return Decision(promote=False, reason=reason, remedy="Refresh again.", challenger=score)
        reason = f"it has the weights of version {refreshed.version}, and {summary}"
        return Decision(promote=True, reason=reason, challenger=score)

    return register_and_judge(home, run, folder, refreshed.name, findings, judge)
