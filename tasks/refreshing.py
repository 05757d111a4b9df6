"""The tasks of a refresh: score the champion on the new events, update its cities, and register the result."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from mlflow.entities import Metric
from mlflow.entities.model_registry import ModelVersion
from prefect import get_run_logger

from chaml.tasks.home.folder import Home
from chaml.tasks.home.state import MonitoringState
from chaml.tasks.models import registry
from chaml.tasks.models.promotion import FINDINGS, Champion, register_and_judge
from chaml.tasks.models.verdict import FINDINGS_SHOWN, Verdict
from chaml.tasks.orchestration.task import uncached_task
from chaml.tasks.tracking.runs import KIND_TAG, TrackedRun, metric_name, tracked_run
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.gate import Decision, Score
from chaml_core.pipeline.later_events import CityScore, city_scores
from chaml_core.pipeline.monitoring import rank_new_events
from chaml_core.pipeline.refreshing import Refresh
from chaml_core.pipeline.served_cities import DroppedCities
from chaml_core.runtime.text import counted
from chaml_core.storage.digests import digest_of

FALLS_TAG = "chaml.falls"  # of a refresh's run: its findings of the kind score_fell
FELL_TAG = "chaml.score_fell"  # of a version that was held for one


@uncached_task(name="monitor", task_run_name="score the champion")
def score_champion(
    home: Home, run: TrackedRun, champion: Champion, refresh: Refresh, data_is_sound: bool
) -> tuple[Score | None, list[Finding]]:
    """Return the champion's score on the new events, and any clear fall. A held log leaves what is usual as it is."""
    ranks = rank_new_events(champion.model, refresh.tables, refresh.updated)
    if ranks is None:
        return None, []
    scored_on = f"{counted(len(ranks), 'new request')} by known users, as version {champion.number} ranked them"
    score = Score(ndcg=CityScore.of(ranks).ndcg, requests=len(ranks), scored_on=scored_on)
    if recorded := run.tags().get(FALLS_TAG):  # a repeat of the run adds no second point
        return score, FINDINGS.validate_json(recorded)
    # Whoever promoted a version that was held for a fall accepted the lower score.
    state = MonitoringState() if FELL_TAG in champion.version.tags else MonitoringState.read(home, champion.name)
    watch, falls = state.watch.after(ranks)
    if data_is_sound:
        _log_point(home, champion.name, ranks)
        if not falls:
            MonitoringState(watch=watch).write(home, champion.name)
        run.tag(FALLS_TAG, FINDINGS.dump_json(falls[:FINDINGS_SHOWN]).decode())
    return score, falls


def _log_point(home: Home, name: str, ranks: pd.DataFrame) -> None:
    scores = {"monitor": CityScore.of(ranks)}
    scores |= {f"monitor/cities/{metric_name(city)}": score for city, score in city_scores(ranks).items()}
    values: dict[str, float] = {"monitor/requests": len(ranks)}
    for prefix, score in scores.items():
        values |= {f"{prefix}/ndcg_at_10": score.ndcg, f"{prefix}/best_rule": score.best_rule}
    with tracked_run(home, f"{name}-refresh", digest_of("monitoring", name), "monitoring") as series:
        series.tag(KIND_TAG, "monitoring")
        series.describe("Each point is the champion's NDCG@10 on the requests that were new at one refresh.")
        step, now = int(series.run.data.metrics.get("monitor/points", 0)) + 1, int(time.time() * 1000)
        points = [Metric(key, value, now, step) for key, value in (values | {"monitor/points": step}).items()]
        series.client.log_batch(series.id, metrics=points)


@uncached_task(name="refresh", task_run_name="refresh the cities")
def write_model(home: Home, run: TrackedRun, refresh: Refresh, folder: Path) -> None:
    for warning in refresh.write(folder, len(home.forgotten().digests)):
        get_run_logger().warning("%s", warning)
    cities = {"updated": refresh.updated, "added": refresh.added, "removed": refresh.removed}
    run.metrics({f"refresh/cities_{change}": len(names) for change, names in cities.items()})
    run.metrics({"refresh/events_gained": refresh.events_gained})


@uncached_task(name="gate", task_run_name="register and promote")
def promote(
    home: Home,
    run: TrackedRun,
    model: Path,
    refreshed: Champion,
    summary: str,
    findings: Sequence[Finding],
    score: Score | None,
    dropped: DroppedCities,
) -> Verdict:
    """Register the model, and promote it if the data are sound. Only then do the `dropped` cities stay dropped."""

    def judge(champion: Champion | None, version: ModelVersion) -> Decision:
        if champion is None or champion.number != refreshed.number:
            reason = f"it refreshes version {refreshed.number}, which is no longer the champion"
            return Decision(promote=False, reason=reason, remedy="Refresh again.")
        registry.set_dropped_cities(run.client, refreshed.name, dropped)
        return Decision(promote=True, reason=f"it has the weights of version {refreshed.number}; {summary}")

    about = [f"A refresh of version {refreshed.number}: {summary}."]
    verdict = register_and_judge(home, run, model, refreshed.name, findings, judge, score, about)
    if any(finding.kind == "score_fell" for finding in findings):
        run.client.set_model_version_tag(refreshed.name, verdict.version, FELL_TAG, "yes")
    if dropped and verdict.serious:
        newly = {city: centre for city, centre in dropped.items() if city in refreshed.model.manifest.cities}
        run.client.set_model_version_tag(refreshed.name, verdict.version, registry.WOULD_DROP_TAG, json.dumps(newly))
    return verdict
