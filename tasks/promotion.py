"""A new model's way into the registry, and to the alias `champion` or not."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion
from pydantic import TypeAdapter

from chaml.tasks import registry
from chaml.tasks.home import Home
from chaml.tasks.tracking import TrackedRun, open_client
from chaml.tasks.verdict import Verdict
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.gate import Decision
from chaml_core.reports.tables import markdown_lines
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.saved_model import SavedModel

DECISION_TAG, OUTCOME_TAG, SCORE_TAG = "chaml.decision", "gate", "ndcg_at_10"
HELD = "held"  # for its data, and so judged again when they are no longer at fault
FINDINGS = TypeAdapter(list[Finding])


@dataclass(frozen=True)
class Champion:
    """Without a `version` there is none. If it has one but no `model`, `problem` says why."""

    version: ModelVersion | None = None
    model: SavedModel | None = None
    problem: str = ""

    @property
    def number(self) -> str | None:
        return str(self.version.version) if self.version else None


@contextmanager
def current_champion(home: Home, name: str) -> Iterator[Champion]:
    version = registry.champion_of(open_client(home), name)
    with ExitStack() as stack:
        try:
            model = (
                stack.enter_context(registry.fetched(home, f"models:/{name}/{version.version}")) if version else None
            )
            champion = Champion(version, model)
        except ChamlError as error:
            champion = Champion(version, problem=str(error))
        yield champion


def log_findings(run: TrackedRun, findings: Sequence[Finding]) -> None:
    serious = sum(finding.serious for finding in findings)
    run.text("findings.json", FINDINGS.dump_json(list(findings), indent=1).decode())
    run.metrics({"findings/serious": serious, "findings/warnings": len(findings) - serious})


def register_and_judge(
    home: Home,
    run: TrackedRun,
    model: Path,
    name: str,
    findings: Sequence[Finding],
    judge: Callable[[Champion, ModelVersion], Decision],
    own_score: float | None,
    about: Sequence[str] = (),
) -> Verdict:
    """While there is a champion, a version is judged once: a repeat of its run must not undo a rollback.

    The version shows its `own_score` unless the gate measures one. The run's description opens with `about`.
    """
    number = str(registry.register(run, home, model, name).version)
    with FileLock(home.lock("registry")), current_champion(home, name) as champion:
        version, recorded = run.client.get_model_version(name, number), run.tags().get(DECISION_TAG)
        outcome, is_champion = version.tags.get(OUTCOME_TAG), champion.number == number
        verdict = Verdict(name=name, version=number, champion=champion.number, findings=list(findings))
        if recorded and champion.model and outcome and (outcome != HELD or is_champion):
            verdict.decision, verdict.is_repeat = Decision.model_validate_json(recorded), True
            return verdict

        if recorded and is_champion:  # killed just after the promotion
            verdict.decision = Decision.model_validate_json(recorded)
        else:
            verdict.decision = _held(verdict.serious) if verdict.serious else judge(champion, version)
            # A tag has a limited length, and gate.json has every city.
            run.tag(DECISION_TAG, verdict.decision.model_dump_json(exclude={"cities", "lead_by_city", "by_traffic"}))
        if verdict.decision.promote and not is_champion:
            registry.promote(run.client, version, champion.version)
            verdict.champion = number
        _record(run, verdict, verdict.decision, own_score, about)
    return verdict


def _held(serious: Sequence[Finding]) -> Decision:
    kinds = ", ".join(dict.fromkeys(finding.kind.replace("_", " ") for finding in serious))
    return Decision(promote=False, reason=f"its data changed sharply from the champion's ({kinds})")


def _record(
    run: TrackedRun, verdict: Verdict, decision: Decision, own_score: float | None, about: Sequence[str]
) -> None:
    """The version's outcome goes last, since it marks the work as done."""
    client, name, number = run.client, verdict.name, str(verdict.version)
    outcome = "promoted" if decision.promote else HELD if verdict.serious else "not promoted"
    description = f"{outcome.capitalize()}: {decision.reason}."
    if (score := own_score if decision.challenger is None else decision.challenger) is not None:
        client.set_model_version_tag(name, number, SCORE_TAG, f"{score:.4f}")
        description += f" Its NDCG@10 is {score:.3f}."
    client.update_model_version(name, number, description[:5000])
    log_findings(run, verdict.findings)
    run.text("gate.json", decision.model_dump_json(indent=1))
    run.metrics(decision.flat())
    run.describe(markdown_lines([*about, *verdict.lines(), *verdict.finding_lines()]))
    run.tag(OUTCOME_TAG, outcome)
    client.set_model_version_tag(name, number, OUTCOME_TAG, outcome)
