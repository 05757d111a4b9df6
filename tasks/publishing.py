"""The tasks that end a training run: the report, the export, and the model's way through the gate."""

from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock

from chaml.tasks import registry
from chaml.tasks.home import Home
from chaml.tasks.task import uncached_task
from chaml.tasks.tracking import TrackedRun
from chaml_core.pipeline.finishing import example_in
from chaml_core.pipeline.gate import Decision, judge
from chaml_core.pipeline.training import Pipeline
from chaml_core.reports.training_report import render_report
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.cache import Entry
from chaml_core.storage.files import write_text

DECISION_TAG = "chaml.decision"


@uncached_task(name="report", task_run_name="report")
def report(home: Home, run: TrackedRun, pipeline: Pipeline) -> Path:
    summary, notes = pipeline.summary, pipeline.dataset.manifest.notes()
    example = next(map(example_in, pipeline.tests.values()), None)
    history, scores = pipeline.initial_weights.history, pipeline.teacher_scores
    page = render_report(pipeline.config.as_json(), summary, history, scores, example, notes)
    path = home.path / "reports" / f"{run.id}.html"
    write_text(path, page)
    run.text("report.html", page)
    if summary:
        run.metrics(summary.flat())
        run.tag("candidate_digest", summary.candidate_digest)
        run.text("results.json", summary.model_dump_json(indent=1))
    return path


@uncached_task(name="export", task_run_name="export")
def export(model: Entry, target: Path) -> None:
    SavedModel(model.folder).export(target)


@uncached_task(name="gate", task_run_name="register and gate")
def register_and_gate(home: Home, run: TrackedRun, pipeline: Pipeline) -> tuple[str, Decision]:
    """A version is judged once: a repeat of the run must not undo a rollback."""
    name = pipeline.config.gate.model_name
    version = registry.register(run, home, pipeline.saved_model.folder, name)
    with FileLock(home.lock("registry")):
        tags = run.tags()
        if "gate" in tags:
            return str(version.version), Decision.model_validate_json(tags[DECISION_TAG])
        champion = registry.champion_of(run.client, name)
        if champion and champion.version == version.version and DECISION_TAG in tags:  # killed just after promotion
            decision = Decision.model_validate_json(tags[DECISION_TAG])
        else:
            with registry.fetched(home, f"models:/{name}/{champion.version}") if champion else nullcontext() as saved:
                decision = judge(pipeline, saved)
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
