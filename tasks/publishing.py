"""The tasks that end a training run: the report, the export, and the model's way through the gate."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock

from chaml.tasks import registry
from chaml.tasks.stage import stage
from chaml.tasks.training import Job
from chaml_core.evaluation.summary import Summary, summarise
from chaml_core.pipeline import finishing
from chaml_core.pipeline.gate import Decision
from chaml_core.pipeline.learning import Start
from chaml_core.pipeline.preparing import PreparedCity
from chaml_core.reports.training_report import render_report
from chaml_core.serving.saved_model import export_model
from chaml_core.storage.cache import Entry
from chaml_core.storage.files import atomic_file

DECISION_TAG = "chaml.decision"


@stage(name="report", task_run_name="report")
def report(
    job: Job, tests: Sequence[Entry], start: Start, scores: Mapping[str, float], notes: Sequence[str]
) -> tuple[Summary | None, Path]:
    tested = [entry for entry in tests if entry.files]
    summary = summarise([finishing.ranks_in(entry) for entry in tested]) if tested else None
    example = finishing.example_in(tested[0]) if tested else None
    page = render_report(job.config, summary, start.record, scores, example, notes)
    path = job.home.path / "reports" / f"{job.run.id}.html"
    with atomic_file(path) as draft:
        draft.write_text(page, encoding="utf-8")
    job.run.text("report.html", page)
    if summary:
        job.run.metrics(summary.flat())
        job.run.tag("candidate_digest", summary.candidate_digest)
        job.run.text("results.json", summary.model_dump_json(indent=1))
    return summary, path


@stage(name="export", task_run_name="export")
def export(model: Entry, target: Path) -> None:
    export_model(model.folder, target)


@stage(name="gate", task_run_name="register and gate")
def register_and_gate(
    job: Job, model: Entry, cities: Sequence[PreparedCity], start: Start, cut_us: int | None
) -> tuple[str, Decision]:
    """A version is judged once: a repeat of the run must not undo a rollback."""
    run, name = job.run, job.config.gate.model_name
    version = registry.register(run, job.home, model.folder, name)
    with FileLock(job.home.lock("registry")):
        tags = run.tags()
        if "gate" in tags:
            return str(version.version), Decision.model_validate_json(tags[DECISION_TAG])
        champion = registry.champion_of(run.client, name)
        if champion and champion.version == version.version and DECISION_TAG in tags:  # killed just after promotion
            decision = Decision.model_validate_json(tags[DECISION_TAG])
        else:
            with (
                registry.fetched(job.home, f"models:/{name}/{champion.version}") if champion else nullcontext() as saved
            ):
                decision = finishing.judge(job.cache, cities, start, cut_us, saved, job.config)
            run.tag(DECISION_TAG, decision.model_dump_json())
            if decision.promote:
                registry.promote(run.client, version, champion)
        outcome = "promoted" if decision.promote else "not promoted"
        run.text("gate.json", decision.model_dump_json(indent=1))
        run.metrics(decision.flat())
        run.client.set_model_version_tag(name, version.version, "gate", outcome)
        run.client.update_model_version(name, version.version, f"{outcome.capitalize()}: {decision.reason}.")
        run.tag("gate", outcome)
    return str(version.version), decision
