"""Whether a training run's starting weights may replace the champion's."""

from functools import partial

import pandas as pd
from pydantic import BaseModel

from chaml_core.data.clock import to_iso
from chaml_core.data.config import SampleConfig
from chaml_core.data.plan import time_cut
from chaml_core.data.signal_config import with_signals
from chaml_core.evaluation.intervals import Difference
from chaml_core.evaluation.ranks import MODEL, CityRanks, rank_answers, with_rival
from chaml_core.evaluation.summary import compare, figures_of
from chaml_core.evaluation.traffic import Traffic, flat_traffic, traffic_figures
from chaml_core.pipeline.city_adapter import CityAdapter
from chaml_core.pipeline.config import GateConfig
from chaml_core.pipeline.event_tables import EventTables
from chaml_core.pipeline.later_events import CityScore, city_scores, requests_a_city, sampled_requests
from chaml_core.pipeline.training import Pipeline
from chaml_core.runtime.cores import in_parallel, one_thread
from chaml_core.runtime.progress import progress
from chaml_core.serving.saved_model import SavedModel

RIVAL = "champion"
CHALLENGER, CHAMPION = f"{MODEL}/full", f"{RIVAL}/full"
REQUESTS_IN_ALL = 20_000
CITY_REQUESTS = 200  # enough to show harm in one city
COMPARE_SETTINGS = "Compare the two runs' settings in MLflow, and try others."


class Decision(BaseModel):
    """Figures are NDCG@10 on the whole catalogue."""

    promote: bool
    reason: str
    remedy: str = ""  # what to do about a refusal
    fresh_after: str | None = None
    requests: int = 0
    challenger: float | None = None
    best_rule: str | None = None
    lead_over_rule: Difference | None = None
    lead_over_champion: Difference | None = None
    cities: dict[str, CityScore] = {}
    lead_by_city: dict[str, Difference] = {}  # over the champion
    by_traffic: dict[str, Traffic] = {}

    def flat(self) -> dict[str, float]:
        leads = {"rule": self.lead_over_rule, "champion": self.lead_over_champion}
        flat = {f"gate/lead_over_{name}": lead.mean for name, lead in leads.items() if lead}
        flat |= {} if self.challenger is None else {"gate/ndcg_at_10": self.challenger}
        flat |= flat_traffic("gate", self.by_traffic)
        return flat | {"gate/promoted": float(self.promote), "gate/requests": self.requests}


def learnt_until(model: SavedModel, tables: EventTables) -> int:
    """The model's starting weights were trained only on events before this time."""
    manifest, samples = model.manifest, SampleConfig.model_validate(model.settings["samples"])
    if manifest.learnt_until_us is not None:
        return manifest.learnt_until_us
    with tables.connected() as connection:  # an earlier format does not say, so its run's cut is found again
        connection.execute("DELETE FROM events WHERE time_us > ?", [manifest.last_event_us])
        return time_cut(connection, samples) or manifest.last_event_us + 1


@one_thread()
def judge(pipeline: Pipeline, champion: SavedModel | None) -> Decision:
    """Adapt both starting weights on the same events, and test them in all cities on later ones that neither learnt."""
    cut_us, config, tables = pipeline.dataset.plan.cut_us, pipeline.config.gate, pipeline.dataset.tables
    if cut_us is None:
        reason = "the paper's split has no cut in time, so no request is known to be fresh"
        return Decision(promote=False, reason=reason, remedy="Train with samples.split=time.")
    challenger = SavedModel(pipeline.saved_model.folder)
    lost = sorted(champion.manifest.cities.keys() - challenger.manifest.cities.keys()) if champion else []
    if lost and not config.may_drop_cities:
        reason = f"it lacks cities that the champion serves ({len(lost)}), such as {lost[0]!r}"
        remedy = "Give their events or their place table too, or set gate.may_drop_cities."
        return Decision(promote=False, reason=reason, remedy=remedy)
    from_us = max(cut_us, learnt_until(champion, tables)) if champion else cut_us
    adapters = CityAdapter(challenger), CityAdapter(champion) if champion else None
    most = requests_a_city(len(pipeline.plans), max(REQUESTS_IN_ALL, 2 * config.min_requests), CITY_REQUESTS)
    ranked = in_parallel(partial(_ranks, *adapters, tables, from_us, most), pipeline.plans)
    ranks = [
        table for _, table in zip(progress(list(pipeline.plans), "gate"), ranked, strict=True) if table is not None
    ]
    decision = decide([one.requests for one in ranks], from_us - 1, config, has_champion=champion is not None)
    decision.by_traffic = traffic_figures(ranks, {RIVAL: RIVAL} if champion else {}) if ranks else {}
    return decision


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


def decide(cities: list[pd.DataFrame], after_us: int, config: GateConfig, *, has_champion: bool) -> Decision:
    """`cities` holds each one's table of `CityRanks`, with the champion's ranks if there is one."""
    decision = Decision(promote=False, reason="", fresh_after=to_iso(after_us), requests=sum(map(len, cities)))
    needed = config.min_requests if has_champion else 1
    if decision.requests < needed:
        have = f"{decision.requests} after {decision.fresh_after}"
        decision.reason = f"too few fresh requests: {have}, where {needed} are needed"
        decision.remedy = "Train again when there are more events, or lower gate.min_requests."
        return decision

    ranks = pd.concat(cities, ignore_index=True)
    figures = figures_of(ranks)
    decision.challenger, decision.cities = figures.ndcg(MODEL), city_scores(ranks)
    decision.best_rule, decision.lead_over_rule = figures.best_rule, figures.lead
    if has_champion:
        decision.lead_over_champion = compare(ranks, CHALLENGER, CHAMPION)
        large = (rows for rows in cities if len(rows) >= min(config.min_requests, CITY_REQUESTS))
        decision.lead_by_city = {rows["city"].iloc[0]: compare(rows, CHALLENGER, CHAMPION) for rows in large}
    if objection := _objection(decision, figures.lead, config.margin):
        decision.reason, decision.remedy = objection, COMPARE_SETTINGS
        return decision
    lead = decision.lead_over_champion
    decision.promote = True
    decision.reason = f"NDCG@10 is {figures.lead.mean:+.3f} over the rule {figures.best_rule}"
    decision.reason += f" and {lead.mean:+.3f} over the champion" if lead else ", and there was no champion"
    return decision


def _objection(decision: Decision, over_rule: Difference, margin: float) -> str | None:
    lead = decision.lead_over_champion
    if lead and lead.mean < -margin:
        return f"it trails the champion by {-lead.mean:.3f} NDCG@10, where the margin is {margin}"
    # Among many cities some trail by chance, so a city's whole interval must lie beyond the margin.
    harmed = {city: one for city, one in decision.lead_by_city.items() if one.high is not None and one.high < -margin}
    if harmed:
        worst = min(harmed, key=lambda city: harmed[city].mean)
        return f"it harms {worst}: against the champion, NDCG@10 there is {harmed[worst]}"
    if over_rule.mean <= 0:
        return f"it does not beat the rule {decision.best_rule} ({over_rule.mean:+.3f} NDCG@10)"
    return None
