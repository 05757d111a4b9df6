import pandas as pd
import pytest

from chaml_core.evaluation.ranks import METHODS, PROTOCOLS
from chaml_core.pipeline.config import GateConfig
from chaml_core.pipeline.gate import decide, judge
from chaml_core.pipeline.training import Pipeline
from chaml_core.serving.saved_model import SavedModel
from helpers import BASE, TARGET, quick_config, run_stages


def ranks(model, rule, champion, count=200):
    columns = {
        f"{method}/{protocol}": model if method == "model" else rule for method in METHODS for protocol in PROTOCOLS
    }
    return pd.DataFrame({"user_id": range(count), "champion/full": champion, **columns}).astype(float)


@pytest.mark.parametrize(
    ("table", "has_champion", "promote", "reason"),
    [
        (ranks(1, 3, 1), True, True, "+0.500 over the rule popular and +0.000 over the champion"),
        (ranks([1] * 199 + [3], 7, 1), True, True, "-0.003 over the champion"),
        (ranks(3, 7, 1), True, False, "trails the champion by 0.500"),
        (ranks(3, 3, 7), True, False, "does not beat the rule"),
        (ranks(1, 3, 7, count=199), True, False, "too few fresh requests: 199"),
        (ranks(1, 3, None), True, False, "too few fresh requests: 0"),
        (ranks(1, 3, None, count=5), False, True, "no champion"),
        (ranks(3, 1, None), False, False, "does not beat the rule"),
    ],
)
def test_decisions(table, has_champion, promote, reason):
    decision = decide(table, 0, has_champion, GateConfig())
    assert decision.promote == promote
    assert reason in decision.reason


def test_only_requests_later_than_both_models_count(trained, events, tmp_path):
    later = events["timestamp"] >= "2024-04-20"
    champion = SavedModel(run_stages(tmp_path, events[~later], quick_config("steps=1")).saved_model.folder)
    lenient = Pipeline(trained.runner, trained.dataset, quick_config("steps=60", "gate.min_requests=10"))
    decision = judge(lenient, champion)
    assert decision.requests == (later & (events["city"] == TARGET)).sum()
    assert decision.lead_over_champion.mean > 0
    assert judge(trained, SavedModel(trained.saved_model.folder)).requests == 0
    without_base = Pipeline(trained.runner, trained.dataset, trained.config, roles=["valid", "target"])
    assert f"such as '{BASE[0]}'" in judge(without_base, champion).reason
