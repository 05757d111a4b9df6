"""The refresh flow: the whole log in; the champion with the same weights and up-to-date cities out."""

import tempfile
from pathlib import Path

from chaml.tasks.quiet_flow import flow

from mlflow.entities.model_registry import ModelVersion
from prefect import get_run_logger
from prefect.runtime import flow_run

from chaml.flows.links import link_run
from chaml.flows.verdicts import announce, checked, conclude
from chaml.tasks import refreshing, registry
from chaml.tasks.home import Home
from chaml.tasks.promotion import current_champion
from chaml.tasks.resuming import take_over
from chaml.tasks.runner import PrefectRunner
from chaml.tasks.tracking import KIND_TAG, open_client, tracked_run
from chaml.tasks.verdict import Verdict
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.event_tables import read_event_tables
from chaml_core.pipeline.refreshing import Refresh
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import counted
from chaml_core.storage.digests import code_digest, digest_of


@flow("chaml-refresh")
def refresh(
    events: list[str],
    config: TrainConfig = TrainConfig(),  # noqa: B008 - frozen, and the form shows its values
    home: str | None = None,
) -> Verdict:
    """Keep the champion's starting weights, and bring every city's counts and catalogue up to date.

    Args:
        events: Files, folders or globs of events: the whole log, as for training.
        config: Only `reading` and `gate` are read. All else is as the champion was trained.
        home: Folder of the cache and the embedded MLflow store. Empty: CHAML_HOME.
    """
    folder, name = Home.at(home).create(), config.gate.model_name
    with current_champion(folder, name) as champion:
        if champion.version is None and _awaits_first_training(folder, name):
            get_run_logger().info("There is nothing to refresh until the first training has registered a model.")
            return Verdict(name=name, version=None, champion=None, findings=[])
        if champion.version is None or champion.model is None:
            cause = champion.problem or f"The model {name!r} has no champion in this registry."
            raise ChamlError(f"{cause} There is nothing to refresh: check --home, or run `chaml train` first.")
        tables = read_event_tables(
            PrefectRunner(folder), events, config.reading, folder.forgotten(), champion.model.signals
        )
        for note in tables.index.report.notes():
            get_run_logger().info("%s", note)
        findings, work = checked(tables, champion, config.gate), Refresh(champion.model, tables)
        verdict = Verdict(name=name, version=None, champion=champion.number, findings=findings)
        if work.has_news:
            verdict = _publish(folder, work, champion.version, findings)
    conclude(folder, verdict, "refresh")
    return verdict


def _awaits_first_training(home: Home, name: str) -> bool:
    """A schedule starts before there is a model, and that should raise no alert."""
    return "auto-scheduled" in flow_run.tags and not registry.versions_of(open_client(home), name)


def _publish(home: Home, work: Refresh, champion: ModelVersion, findings: list[Finding]) -> Verdict:
    name, number, logger = champion.name, str(champion.version), get_run_logger()
    key = digest_of("refresh", number, work.champion.manifest.files, work.tables, code_digest())
    with (
        tracked_run(home, refreshing.experiment_of(name), key, f"refresh of version {number}") as run,
        tempfile.TemporaryDirectory(prefix="chaml-") as scratch,
    ):
        take_over(run)
        run.tag(KIND_TAG, "refresh")
        link_run(run)
        run.params({"refreshed_version": number, "data_digest": work.tables.cache_key, "cities": len(work.changed)})
        is_sound = not any(finding.serious for finding in findings)
        score, falls = refreshing.score_champion(home, run, name, number, work, is_sound)
        if score:
            figures = f"NDCG@10 is {score.ndcg:.3f}, and the best rule's {score.best_rule:.3f}"
            logger.info("On %s since version %s, its %s.", counted(score.requests, "request"), number, figures)
        announce(falls)
        for warning in refreshing.write_model(work, model := Path(scratch, "model")):
            logger.warning("%s", warning)
        return refreshing.register_and_promote(home, run, model, champion, work.summary(), falls + findings, score)
