"""What a run that may change the champion says at its end: what happened, who is champion, and what to do next."""

from pydantic import BaseModel

from chaml.tasks.models.registry import Outcome
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.gate import Decision

FINDINGS_SHOWN = 10


class Verdict(BaseModel):
    name: str  # of the registered model
    version: str | None  # that the run made; None if it made none
    champion: str | None  # after the run
    findings: list[Finding]
    decision: Decision | None = None
    outcome: str = Outcome.NOT_JUDGED
    is_repeat: bool = False  # an earlier run made and judged the version

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"

    @property
    def serious(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.serious]

    @property
    def is_accepted(self) -> bool:
        """Whether the version is the champion, or was and has not been rolled back."""
        return self.version == self.champion or self.outcome in (Outcome.PROMOTED, Outcome.PROMOTED_BY_HAND)

    @property
    def judgement(self) -> str:
        """What became of the version when it was made."""
        if self.decision is None:
            return "No version was made."
        return f"{self.uri} was {'' if self.decision.promote else 'not '}promoted: {self.decision.explanation}"

    def lines(self) -> list[str]:
        champion = f"The champion is version {self.champion}." if self.champion else "There is no champion."
        return [self._what_happened(), f"{champion} {self._next_step()}"]

    def finding_lines(self) -> list[str]:
        more = len(self.findings) - FINDINGS_SHOWN
        lines = [finding.labelled for finding in self.findings[:FINDINGS_SHOWN]]
        return [*lines, f"{more:,} more findings are in the MLflow run's findings.json."] if more > 0 else lines

    def _what_happened(self) -> str:
        if self.decision is None:
            return "Nothing is new: the champion has these events and places already."
        if self.is_repeat:
            return f"Nothing is new: these events and settings already gave {self.uri}."
        return self.judgement

    def _next_step(self) -> str:
        if self.version in (None, self.champion):
            return "Check the data." if self.serious else "There is nothing to do."
        command = f"`chaml promote {self.version}{'' if self.name == 'chaml' else f' --name {self.name}'}`"
        if self.serious:
            return f"Mend the data and run again, or accept the change with {command}."
        remedy = self.decision.remedy if self.decision and not self.is_repeat else ""
        return f"{remedy} To serve version {self.version} all the same, run {command}.".lstrip()
