"""A new model's way to the alias `champion`: the checks of its data, its registration, and the verdict."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion
from pydantic import TypeAdapter

from chaml.tasks.home.folder import Home
from chaml.tasks.home.state import State
from chaml.tasks.models import registry
from chaml.tasks.models.registering import register
from chaml.tasks.models.registry import OUTCOME_TAG, Outcome
from chaml.tasks.models.verdict import Verdict
from chaml.tasks.tracking.runs import TrackedRun, mlflow_errors, open_client
from chaml_core.data.clock import DAY_US
from chaml_core.data.profile import DataProfile
from chaml_core.pipeline.config import GateConfig
from chaml_core.pipeline.data_checks import Finding, check_data, end_of, slow_changes
from chaml_core.pipeline.event_tables import EventTables
from chaml_core.pipeline.gate import Decision, Score
from chaml_core.pipeline.served_cities import model_without
from chaml_core.reports.tables import markdown_lines
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.model_format import ModelManifest
from chaml_core.serving.saved_model import SavedModel

DECISION_TAG, SCORE_TAG, SCORED_ON_TAG = "chaml.decision", "ndcg_at_10", "scored_on"
FINDINGS = TypeAdapter(list[Finding])
BASELINE_DAYS = 30


@dataclass(frozen=True)
class Champion:
    name: str
    number: str
    version: ModelVersion
    model: SavedModel


@contextmanager
def current_champion(home: Home, name: str) -> Iterator[Champion | None]:
    """Yield None only if no version has the alias. A champion that cannot be fetched whole is an error."""
    client = open_client(home)
    with ExitStack() as stack:
        with mlflow_errors():
            version = registry.champion_of(client, name)
        if version is None:
            yield None
            return
        try:
            model = stack.enter_context(registry.downloaded(client, version))
        except registry.DamagedVersionError as error:
            raise ChamlError(
                f"The champion is damaged: {error} Restore its files, or replace it with `chaml rollback` or "
                "`chaml promote VERSION`. If no other version loads, remove its alias in MLflow's UI, and train."
            ) from None
        yield Champion(name, str(version.version), version, model)


class Baseline(State):
    """The data of a champion of up to `BASELINE_DAYS` ago, against which changes that build up slowly are seen."""

    SUFFIX: ClassVar[str] = "baseline"

    data: DataProfile | None = None
    forgotten_users: int = 0

    @classmethod
    def under(cls, home: Home, champion: Champion | None) -> "Baseline":
        """Whoever promotes a version by hand accepts its data, so the baseline starts afresh."""
        passed_checks = champion and champion.version.tags.get(OUTCOME_TAG) == Outcome.PROMOTED
        return cls.read(home, champion.name) if champion and passed_checks else cls()

    def renewed(self, promoted: ModelManifest) -> "Baseline":
        if self.data and end_of(promoted.data.cities) - end_of(self.data.cities) < BASELINE_DAYS * DAY_US:
            return self
        return Baseline(data=promoted.data, forgotten_users=promoted.forgotten_users)


def check_events(
    home: Home, tables: EventTables, champion: Champion | None, gate: GateConfig, dropped: Collection[str]
) -> list[Finding]:
    """Check the log against the champion's data without the `dropped` cities, and then against the baseline."""
    report, profile, forgotten = tables.index.report, tables.index.profile, len(home.forgotten().digests)
    model = model_without(champion.model, dropped) if champion else None
    findings = check_data(report, profile, tables.place_points(), model, gate.may_drop_cities, forgotten)
    baseline = Baseline.under(home, champion)
    if baseline.data is None or any(finding.serious for finding in findings):
        return findings
    return slow_changes(report, profile, baseline.data, max(forgotten - baseline.forgotten_users, 0)) + findings


def register_and_judge(
    home: Home,
    run: TrackedRun,
    model: Path,
    name: str,
    findings: Sequence[Finding],
    judge: Callable[[Champion | None, ModelVersion], Decision],
    own_score: Score | None,
    about: Sequence[str],
) -> Verdict:
    """While there is a champion, a version is judged once: a repeat of its run must not undo a rollback.

    The version shows its `own_score` unless `judge` measures one. The run's description opens with `about`.
    """
    number = str(register(run, home, model, name).version)
    with FileLock(home.lock("registry")), current_champion(home, name) as champion:
        version, recorded = run.client.get_model_version(name, number), run.tags().get(DECISION_TAG)
        verdict = Verdict(name=name, version=number, champion=champion and champion.number, findings=list(findings))
        outcome, is_champion = version.tags.get(OUTCOME_TAG, Outcome.NOT_JUDGED), verdict.champion == number
        is_settled = outcome != Outcome.NOT_JUDGED and (outcome != Outcome.HELD or is_champion)
        if recorded and champion and is_settled:
            verdict.decision, verdict.outcome, verdict.is_repeat = Decision.model_validate_json(recorded), outcome, True
            return verdict

        if recorded and is_champion:  # killed just after the promotion
            decision = Decision.model_validate_json(recorded)
        else:
            decision = _held(verdict.serious) if verdict.serious else judge(champion, version)
            decision.score = decision.score or own_score
            # A tag has a limited length, and gate.json has every city.
            run.tag(DECISION_TAG, decision.model_dump_json(exclude={"cities", "lead_by_city", "by_traffic"}))
        refused = Outcome.HELD if verdict.serious else Outcome.NOT_PROMOTED
        verdict.decision, verdict.outcome = decision, Outcome.PROMOTED if decision.promote else refused
        if decision.promote and not is_champion:
            Baseline.under(home, champion).renewed(ModelManifest.read(model)).write(home, name)
            registry.promote(run.client, version, champion.version if champion else None)
            verdict.champion = number
        _record(run, verdict, decision, about)
    return verdict


def _held(serious: Sequence[Finding]) -> Decision:
    kinds = ", ".join(dict.fromkeys(finding.kind.replace("_", " ") for finding in serious))
    return Decision(promote=False, reason=f"its data changed sharply from the champion's ({kinds})")


def _record(run: TrackedRun, verdict: Verdict, decision: Decision, about: Sequence[str]) -> None:
    """Write the verdict on the version and its run. The version's outcome goes last: it marks the work as done."""
    client, name, number = run.client, verdict.name, str(verdict.version)
    if decision.score:
        client.set_model_version_tag(name, number, SCORE_TAG, f"{decision.score.ndcg:.4f}")
        client.set_model_version_tag(name, number, SCORED_ON_TAG, decision.score.scored_on)
    page = [f"{verdict.outcome.capitalize()}: {decision.explanation}", *verdict.finding_lines()]
    client.update_model_version(name, number, markdown_lines(page)[:5000])
    serious = len(verdict.serious)
    run.metrics(decision.flat() | {"findings/serious": serious, "findings/warnings": len(verdict.findings) - serious})
    run.text("findings.json", FINDINGS.dump_json(verdict.findings, indent=1).decode())
    run.text("gate.json", decision.model_dump_json(indent=1))
    run.describe(markdown_lines([*about, *verdict.lines(), *verdict.finding_lines()]))
    run.tag(OUTCOME_TAG, verdict.outcome)
    client.set_model_version_tag(name, number, OUTCOME_TAG, verdict.outcome)
