"""Whether a new model may replace the champion."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from chaml_core.data.clock import to_iso
from chaml_core.evaluation.ranks import MODEL, rank_answers
from chaml_core.evaluation.summary import compare, figures_of
from chaml_core.pipeline.config import GateConfig
from chaml_core.pipeline.later_events import requests_after
from chaml_core.ranking.metrics import Difference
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


def fresh_ranks(
    targets: Iterable[tuple[str, pa.Table]],
    challenger: Callable[[str, pa.Table, np.ndarray], pd.DataFrame],
    champion: SavedModel | None,
    after_us: int,
) -> pd.DataFrame:
    """Rank the requests after `after_us` in each target city. The champion's rank is NaN in a city that it lacks."""
    tables = []
    for name, events in targets:
        asked = requests_after(events, after_us)
        if not asked.any():
            continue
        table = challenger(name, events, asked)
        table["champion/full"] = float("nan")
        if champion and name in champion.manifest.cities:
            table["champion/full"] = rank_answers(champion.city(name), events, asked).requests[f"{MODEL}/full"]
        tables.append(table)
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["champion/full"])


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
