"""Whether a new model may replace the champion."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from chaml_core.data.clock import to_iso
from chaml_core.evaluation.intervals import Difference
from chaml_core.evaluation.ranks import MODEL, CityRanks, rank_answers
from chaml_core.evaluation.summary import compare, figures_of
from chaml_core.pipeline.config import GateConfig
from chaml_core.pipeline.finishing import fit
from chaml_core.pipeline.later_events import requests_after
from chaml_core.pipeline.training import Pipeline
from chaml_core.serving.saved_model import SavedModel


class Decision(BaseModel):
    """Figures are NDCG@10 on the whole catalogue."""

    promote: bool
    reason: str
    fresh_after: str | None = None
    requests: int = 0
    challenger: float | None = None
    best_rule: str | None = None
    lead_over_rule: Difference | None = None
    lead_over_champion: Difference | None = None

    def flat(self) -> dict[str, float]:
        leads = {"rule": self.lead_over_rule, "champion": self.lead_over_champion}
        flat = {f"gate/lead_over_{name}": lead.mean for name, lead in leads.items() if lead}
        return flat | {"gate/promoted": float(self.promote), "gate/requests": self.requests}


def judge(pipeline: Pipeline, champion: SavedModel | None) -> Decision:
    """Compare on the target cities' requests that are later than anything that either model was fitted on."""
    cut_us, config = pipeline.dataset.manifest.plan.cut_us, pipeline.config.gate
    if cut_us is None:
        reason = "the paper's split has no cut in time, so no request is known to be fresh"
        return Decision(promote=False, reason=reason)
    lost = sorted(champion.manifest.cities.keys() - pipeline.plans.keys()) if champion else []
    if lost and not config.may_drop_cities:
        reason = (
            f"it lacks cities that the champion serves ({len(lost)}), such as {lost[0]!r}; see gate.may_drop_cities"
        )
        return Decision(promote=False, reason=reason)
    after_us = max(cut_us - 1, champion.manifest.last_event_us) if champion else cut_us - 1
    targets = [name for name, city in pipeline.cities.items() if city.role == "target"]
    tables = [table for name in targets if (table := _fresh_ranks(pipeline, name, champion, after_us)) is not None]
    ranks = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["champion/full"])
    return decide(ranks, after_us, champion is not None, config)


def _fresh_ranks(pipeline: Pipeline, name: str, champion: SavedModel | None, after_us: int) -> pd.DataFrame | None:
    """The ranks of one city's requests after `after_us`. The champion's is NaN in a city that it lacks.

    The challenger is taken before its final refit, adapted on the events up to that same time. Left at the run's own
    cut, which may be months back, it would lose to any champion for knowing fewer places.
    """
    city = pipeline.cities[name]
    events = city.samples()
    asked = requests_after(events, after_us)
    if not asked.any():
        return None
    if after_us + 1 == pipeline.dataset.manifest.plan.cut_us and np.array_equal(asked, events["is_test"].to_numpy()):
        table = CityRanks.read(pipeline.tests[name].folder).requests  # the same model and requests
    else:
        earlier = city.samples_cut_at(after_us + 1, pipeline.config.samples)
        table = rank_answers(fit(city, pipeline.initial_weights, pipeline.parts.model, earlier), events, asked).requests
    table["champion/full"] = float("nan")
    if champion and name in champion.manifest.cities:
        table["champion/full"] = rank_answers(champion.city(name), events, asked).requests[f"{MODEL}/full"]
    return table


def decide(ranks: pd.DataFrame, after_us: int, has_champion: bool, config: GateConfig) -> Decision:
    decision = Decision(promote=False, reason="", fresh_after=to_iso(after_us), requests=len(ranks))
    shared = ranks.dropna(subset="champion/full")
    have, needed = (len(shared), config.min_requests) if has_champion else (len(ranks), 1)
    if have < needed:
        decision.reason = f"too few fresh requests: {have} after {decision.fresh_after}, where {needed} are needed"
        return decision

    figures = figures_of(ranks)
    decision.challenger, decision.best_rule, decision.lead_over_rule = (
        figures.ndcg(MODEL),
        figures.best_rule,
        figures.lead,
    )
    if has_champion:
        decision.lead_over_champion = compare(shared, f"{MODEL}/full", "champion/full")
    lead = decision.lead_over_champion
    if lead and lead.mean < -config.margin:
        decision.reason = f"it trails the champion by {-lead.mean:.3f} NDCG@10, where the margin is {config.margin}"
    elif figures.lead.mean <= 0:
        decision.reason = f"it does not beat the rule {figures.best_rule} ({figures.lead.mean:+.3f} NDCG@10)"
    else:
        decision.promote = True
        decision.reason = f"NDCG@10 is {figures.lead.mean:+.3f} over the rule {figures.best_rule}"
        decision.reason += f" and {lead.mean:+.3f} over the champion" if lead else ", and there was no champion"
    return decision
