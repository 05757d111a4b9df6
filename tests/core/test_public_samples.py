"""Worldwide check-in files, as they are published, train with their cities and roles found by size."""

import pytest

from chaml_core.api import load_model
from chaml_core.pipeline.config import make_config
from helpers import run_stages, shared


@pytest.mark.parametrize("name", ["loc-gowalla_totalCheckins.txt", "weeplace_checkins.csv"])
def test_a_sample_gives_a_model_of_its_cities_with_five_users(name, tmp_path):
    run = run_stages(tmp_path, shared(f"inputs/{name}"), make_config({"steps": 4, "meta": {"validations": 1}}))
    plan = run.dataset.plan
    assert plan.named("base") and plan.named("target") and plan.named("unused")
    assert set(load_model(run.saved_model.folder).cities) == {city.name for city in plan.cities if city.users >= 5}
