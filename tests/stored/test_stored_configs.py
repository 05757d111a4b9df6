"""A whole config, as a release wrote it to MLflow and to its deployments, loads with every value kept."""

import json
from pathlib import Path

import pytest

from chaml_core.pipeline.config import make_config
from chaml_core.runtime.config_layers import flatten
from chaml_core.sequences.config import make_sequence_config

MAKERS = {"train": make_config, "sequence": make_sequence_config}
STORED = {
    f"{release}-{command}-{recipe}": (MAKERS[command], config)
    for release, commands in json.loads((Path(__file__).parent / "configs.json").read_text()).items()
    for command, recipes in commands.items()
    for recipe, config in recipes.items()
}


@pytest.mark.parametrize(("make", "stored"), STORED.values(), ids=STORED)
def test_a_stored_config_loads(make, stored):
    loaded, expected = flatten(make(stored).model_dump(mode="json")), flatten(stored)
    expected.pop("privacy.min_visitors", None)  # fewer than 3 count as 3
    assert {key: loaded.get(key) for key in expected} == expected
