"""The refresh flow: the whole log in; the champion with the same weights and up-to-date cities out."""

import tempfile
from pathlib import Path

from chaml.tasks.orchestration.flow import flow

from prefect import get_run_logger
from prefect.runtime import flow_run

from chaml.flows.records import announce, conclude, log_notes, mlflow_run
from chaml.tasks import refreshing
from chaml.tasks.home.folder import Home
from chaml.tasks.models import registry
from chaml.tasks.models.promotion import Champion, check_events, current_champion
from chaml.tasks.models.verdict import Verdict
from chaml.tasks.orchestration.runner import PrefectRunner
from chaml.tasks.tracking.runs import open_client
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.refreshing import Refresh
from chaml_core.pipeline.served_cities import DroppedCities, dropped_after, read_served_cities
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.digests import code_digest, digest_of


@flow("chaml-refresh")
def refresh(
    events: list[str],
    config: TrainConfig = TrainConfig(),  # noqa: B008 - frozen, and the form shows its values
    home: str | None = None,
    drop_cities: list[str] = [],  # noqa: B006 - never changed; with None the form would hide it behind a tab
    restore_cities: list[str] = [],  # noqa: B006
) -> Verdict:
    """Keep the champion's starting weights, and bring every city's counts and catalogue up to date.

    Args:
        events: Files, folders or globs of events: the whole log, as for training.
        config: Only `reading` and `gate` are read. All else is as the champion was trained.
        home: Folder of the cache and the embedded MLflow store. Empty: CHAML_HOME.
        drop_cities: Cities to stop serving. Later refreshes and trainings leave them out too.
        restore_cities: Dropped cities to take from the log again.
    """
    folder, name = Home.at(home).create(), config.gate.model_name
    client = open_client(folder)
    with current_champion(folder, name) as champion:
        if champion is None:
            # A schedule starts before there is a model, and that should raise no alert.
            if "auto-scheduled" in flow_run.tags and not registry.versions_of(client, name):
                get_run_logger().info("There is nothing to refresh until the first training has registered a model.")
                return Verdict(name=name, version=None, champion=None, findings=[])
            raise ChamlError(
                f"The model {name!r} has no champion in this registry, so there is nothing to refresh. "
                "Check --home, or run `chaml train` first."
            )
        model = champion.model
        dropped = dropped_after(model, registry.dropped_cities(client, name), drop_cities, restore_cities)
        runner, forgotten = PrefectRunner(folder), folder.forgotten()
        tables = read_served_cities(runner, events, config.reading, forgotten, model.signals, model, dropped)
        log_notes(tables.index.report.notes())
        findings = check_events(folder, tables, champion, config.gate, dropped)
        announce(findings)
        work = Refresh(model, tables, dropped)
        if work.has_news:
            verdict = _publish(folder, work, champion, findings, dropped)
        else:
            verdict = Verdict(name=name, version=None, champion=champion.number, findings=findings)
            registry.set_dropped_cities(client, name, dropped)
    conclude(folder, verdict, "refresh")
    return verdict


def _publish(home: Home, work: Refresh, champion: Champion, findings: list[Finding], dropped: DroppedCities) -> Verdict:
    number = champion.number
    key = digest_of("refresh", number, work.champion.manifest.files, work.tables, work.removed, code_digest())
    with (
        mlflow_run(home, "refresh", f"{champion.name}-refresh", key, f"refresh of version {number}") as run,
        tempfile.TemporaryDirectory(prefix="chaml-") as scratch,
    ):
        run.params({"refreshed_version": number, "data_digest": work.tables.cache_key})
        is_sound = not any(finding.serious for finding in findings)
        score, falls = refreshing.score_champion(home, run, champion, work, is_sound)
        announce(falls)
        refreshing.write_model(home, run, work, model := Path(scratch, "model"))
        return refreshing.promote(home, run, model, champion, work.summary(), falls + findings, score, dropped)
