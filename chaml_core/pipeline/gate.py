"""Whether a training run's starting weights may replace the champion's."""

from collections.abc import Collection
from functools import partial

import pandas as pd
from pydantic import BaseModel

from chaml_core.data.clock import to_iso
from chaml_core.data.signal_config import with_signals
from chaml_core.evaluation.intervals import Difference
from chaml_core.evaluation.ranks import MODEL, CityRanks, rank_answers, with_rival
from chaml_core.evaluation.summary import figures_of
from chaml_core.evaluation.traffic import KNOWN, Traffic, compare, flat_traffic, traffic_figures
from chaml_core.pipeline.city_adapter import CityAdapter
from chaml_core.pipeline.config import GateConfig
from chaml_core.pipeline.dataset import Dataset
from chaml_core.pipeline.event_tables import EventTables
from chaml_core.pipeline.later_events import CityScore, city_scores, requests_a_city, sampled_requests
from chaml_core.pipeline.served_cities import cities_to_keep
from chaml_core.pipeline.training import Pipeline
from chaml_core.runtime.cores import in_parallel, one_thread
from chaml_core.runtime.progress import progress
from chaml_core.runtime.text import counted
from chaml_core.serving.model_format import INITIAL_WEIGHTS
from chaml_core.serving.saved_model import SavedModel
from chaml_core.transfer.model_spec import ModelSpec

RIVAL = "champion"
CHALLENGER, CHAMPION = f"{MODEL}/full", f"{RIVAL}/full"
REQUESTS_IN_ALL = 20_000
CITY_REQUESTS = 200  # enough to show harm in one city
TRY_AGAIN = "Try other settings, and compare the runs in MLflow. `chaml refresh` keeps the champion up to date."
TOO_LITTLE = "There is too little data to judge it"


class Score(BaseModel):
    """A version's NDCG@10 on the whole catalogue."""

    ndcg: float
    requests: int
    scored_on: str  # says which requests, in words that follow "on"


class Decision(BaseModel):
    """Whether a version is promoted, and why. Figures are NDCG@10 on the whole catalogue."""

    promote: bool
    reason: str
    remedy: str = ""  # what to do about a refusal
    score: Score | None = None
    best_rule: str | None = None
    lead_over_rule: Difference | None = None
    lead_over_champion: Difference | None = None
    cities: dict[str, CityScore] = {}
    lead_by_city: dict[str, Difference] = {}  # over the champion
    by_traffic: dict[str, Traffic] = {}

    @property
    def explanation(self) -> str:
        score = f" Its NDCG@10 is {self.score.ndcg:.3f}, on {self.score.scored_on}." if self.score else ""
        return f"{self.reason}.{score}"

    def flat(self) -> dict[str, float]:
        leads = {"rule": self.lead_over_rule, "champion": self.lead_over_champion}
        flat = {f"gate/lead_over_{name}": lead.mean for name, lead in leads.items() if lead}
        flat |= {"gate/ndcg_at_10": self.score.ndcg, "gate/requests": self.score.requests} if self.score else {}
        flat |= flat_traffic("gate", {kind: figures for kind, figures in self.by_traffic.items() if kind != KNOWN})
        return flat | {"gate/promoted": float(self.promote)}


def holds_forgotten_user(champion: SavedModel, dataset: Dataset) -> bool:
    """Whether somebody was forgotten since the champion's weights were trained, and its training users are not whole.

    No id is kept to tell more, so a rolling window that lost users in the same time also counts.
    """
    manifest = champion.manifest
    if dataset.forgotten_users <= manifest.forgotten_at_training or champion.settings["pretraining"] == "none":
        return False
    base = [city for city in manifest.cities if champion.role_of(city) == "base"]
    return dataset.digest_of_users(base, manifest.learnt_until_us) != manifest.training_users


@one_thread()
def judge(pipeline: Pipeline, champion: SavedModel | None, dropped: Collection[str] = ()) -> Decision:
    """Adapt both starting weights on the same events, and test them in all cities on later ones that neither learnt."""
    cut_us, config, tables = pipeline.dataset.plan.cut_us, pipeline.config.gate, pipeline.dataset.tables
    if cut_us is None:
        reason = "the paper's split has no cut in time, so no request is known to be fresh"
        if champion is None:
            return Decision(promote=True, reason=f"there was no champion. It was not judged: {reason}")
        return Decision(promote=False, reason=reason, remedy="Train with samples.split=time.")
    challenger = SavedModel(pipeline.saved_model.folder)
    # Another run may have added or dropped a city while this one trained.
    needed = set(cities_to_keep(champion, tables)) if champion and not config.may_drop_cities else set()
    served = challenger.manifest.cities.keys()
    if differing := (needed - served - set(dropped)) | (served & set(dropped)):
        reason = f"the cities to serve changed while it trained, such as {min(differing)!r}"
        return Decision(promote=False, reason=reason, remedy="Train again.")
    from_us = max(model.manifest.learnt_until_us for model in (challenger, champion) if model)
    adapters = CityAdapter(challenger), CityAdapter(champion) if champion else None
    most = requests_a_city(len(pipeline.plans), max(REQUESTS_IN_ALL, 2 * config.min_requests), CITY_REQUESTS)
    ranked = in_parallel(partial(_ranks, *adapters, tables, from_us, most), pipeline.plans)
    ranks = [
        table for _, table in zip(progress(list(pipeline.plans), "gate"), ranked, strict=True) if table is not None
    ]
    may_trail = champion is not None and holds_forgotten_user(champion, pipeline.dataset)
    requests = [one.requests for one in ranks]
    decision = decide(requests, from_us, config, has_champion=champion is not None, may_trail=may_trail)
    if champion and decision.score is None and _differ_only_in_data(challenger, champion):
        return Decision(promote=True, reason="it has the champion's starting weights and settings, with today's data")
    decision.by_traffic = traffic_figures(ranks, {RIVAL: RIVAL} if champion else {}) if ranks else {}
    return decision


def _differ_only_in_data(challenger: SavedModel, champion: SavedModel) -> bool:
    """Whether the challenger is what a refresh would make, and so needs no fresh requests."""
    same_weights = challenger.manifest.files[INITIAL_WEIGHTS] == champion.manifest.files[INITIAL_WEIGHTS]
    return same_weights and ModelSpec.of(challenger.settings) == ModelSpec.of(champion.settings)


def _ranks(
    challenger: CityAdapter, champion: CityAdapter | None, tables: EventTables, from_us: int, most: int, city: str
) -> CityRanks | None:
    events, listed = tables.events(city).read(), tables.listed(city).read()
    asked, newcomers = sampled_requests(city, events, from_us - 1, most)
    if not asked.any():
        return None
    ranks = rank_answers(challenger.fit(city, events, listed, from_us), events, asked, newcomers)
    if champion is None:
        return ranks
    held, wanted = (adapter.spec.recommender.signals for adapter in (challenger, champion))
    events, listed = (with_signals(table, held, wanted) for table in (events, listed))
    return with_rival(ranks, RIVAL, champion.fit(city, events, listed, from_us), events)


def decide(
    cities: list[pd.DataFrame], from_us: int, config: GateConfig, *, has_champion: bool, may_trail: bool = False
) -> Decision:
    """`cities` holds each one's table of `CityRanks`, with the champion's ranks if there is one.

    With `may_trail`, the champion's weights hold a forgotten user, so that it is worth a small loss to replace them.
    """
    requests, needed = sum(map(len, cities)), config.min_requests
    if not has_champion and not requests:
        return Decision(promote=True, reason=f"there was no champion. {TOO_LITTLE}: there is no held-out request")
    if has_champion and requests < needed:
        reason = f"too few fresh requests: {requests} since {to_iso(from_us)}, where {needed} are needed"
        remedy = "Train again when there are more events, or lower gate.min_requests."
        return Decision(promote=False, reason=reason, remedy=remedy)

    ranks = pd.concat(cities, ignore_index=True)
    figures = figures_of(ranks)
    scored_on = f"the gate's {counted(requests, 'request')} by known users in all cities, since {to_iso(from_us)}"
    score = Score(ndcg=figures.ndcg(MODEL), requests=requests, scored_on=scored_on)
    decision = Decision(promote=False, reason="", score=score, cities=city_scores(ranks))
    decision.best_rule, decision.lead_over_rule = figures.best_rule, figures.lead
    over_rule = f"it scores {figures.lead.mean:+.3f} over the rule {figures.best_rule}"
    if not has_champion:  # any model serves better than none
        decision.promote, decision.reason = True, f"{over_rule}, and there was no champion"
        if requests < needed:
            decision.reason = (
                f"there was no champion. {TOO_LITTLE}: {counted(requests, 'request')}, where {needed} are needed"
            )
        elif figures.lead.mean <= 0:
            decision.reason = (
                f"there was no champion, though {_objection(decision, figures.lead, config.margin, False)}"
            )
        return decision
    lead = decision.lead_over_champion = compare(ranks, CHALLENGER, CHAMPION)
    large = (rows for rows in cities if len(rows) >= min(config.min_requests, CITY_REQUESTS))
    decision.lead_by_city = {rows["city"].iloc[0]: compare(rows, CHALLENGER, CHAMPION) for rows in large}
    if objection := _objection(decision, figures.lead, config.margin, may_trail):
        decision.reason, decision.remedy = objection, TRY_AGAIN
        return decision
    decision.promote, decision.reason = True, over_rule
    if lead.mean >= 0:
        decision.reason += f" and {lead.mean:+.3f} over the champion"
    else:
        decision.reason += (
            f". It trails the champion by {-lead.mean:.2g}, which gate.margin ({config.margin}) allows because the "
            "champion's weights hold a forgotten user"
        )
    return decision


def _objection(decision: Decision, over_rule: Difference, margin: float, may_trail: bool) -> str | None:
    lead = decision.lead_over_champion
    if lead and lead.mean < (-margin if may_trail else 0):
        allowed = (
            f", and to replace weights that hold a forgotten user gate.margin allows {margin}" if may_trail else ""
        )
        return f"it trails the champion by {-lead.mean:.2g} NDCG@10{allowed}"
    # Among many cities some trail by chance, so a city's whole interval must lie beyond the margin.
    harmed = {city: one for city, one in decision.lead_by_city.items() if one.high is not None and one.high < -margin}
    if harmed:
        worst = min(harmed, key=lambda city: harmed[city].mean)
        return f"it harms {worst}: against the champion, NDCG@10 there is {harmed[worst]}"
    if over_rule.mean <= 0:
        return f"it does not beat the rule {decision.best_rule} ({over_rule.mean:+.3f} NDCG@10)"
    return None
