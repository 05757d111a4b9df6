import subprocess
import sys

import pytest

from chaml_core.pipeline.config import RECIPES, TrainConfig, make_config
from chaml_core.runtime.config_layers import flatten, parse_assignments, read_config_file
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import Settings


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("meta.rat=0.1", "meta: unknown setting 'rat'. Did you mean 'rate'"),
        ("stepz=3", "Did you mean 'steps'"),
        ("steps=0", "steps: Input should be greater"),
        ("meta.rate=nan", "meta.rate: Input should be a finite number"),
        ("recipe=papr", "Did you mean 'paper'"),
        ("transfer=reptile", "no transfer method 'reptile'. Choose from: caml, chaml"),
        ("recommender=os:system", "no recommender 'os:system'"),
        ("adaptation=s2meta", "needs what the pretraining 'chaml' lacks"),
        ("roles={base: [Oslo], target: [Oslo]}", "'Oslo' is given two roles, base and target"),
        ("steps", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(ChamlError, match=message):
        make_config(parse_assignments([assignment]))


@pytest.mark.parametrize("recipe", RECIPES)
def test_mlflow_parameters_give_the_config_back(recipe):
    config = make_config(
        {"recipe": recipe, "roles": {"base": ["007", "O'Fallon"]}, "reading": {"columns": {"places.lat": "Y"}}}
    )
    parameters = flatten(config.model_dump(mode="json"))
    assert make_config(parse_assignments([f"{key}={value}" for key, value in parameters.items()])) == config


def test_a_file_keeps_city_names_as_text_and_later_layers_win(tmp_path):
    (tmp_path / "c.yaml").write_text("recipe: paper\nsteps: 5\nroles:\n  base: [007, No]\nmeta: {rate: 1e-2}\n")
    config = make_config(read_config_file(tmp_path / "c.yaml"), {"steps": 7})
    assert (config.roles.base, config.steps, config.meta.rate, config.recommender) == (
        ["007", "No"],
        7,
        0.01,
        "din",
    )


def test_every_setting_has_a_description_for_the_form():
    def undescribed(model):
        for name, field in model.model_fields.items():
            if isinstance(field.default, Settings):
                yield from undescribed(type(field.default))
            elif not field.description:
                yield name

    assert list(undescribed(TrainConfig)) == []


IMPORT_IN_TURN = """
import importlib, pkgutil, sys

def show_packages():
    print(*{name.split(".")[0] for name in sys.modules})

import chaml_core.models.registry, chaml_core.transfer.meta_loop
show_packages()
for module in pkgutil.walk_packages(chaml_core.__path__, "chaml_core."):
    importlib.import_module(module.name)
import chaml.flows.cli.adapt, chaml.flows.cli.recommend, chaml.flows.cli.evaluate
show_packages()
"""


def test_the_meta_loop_imports_no_duckdb_and_the_core_neither_prefect_nor_mlflow():
    printed = subprocess.check_output([sys.executable, "-c", IMPORT_IN_TURN], text=True)
    of_the_loop, of_the_core = (set(line.split()) for line in printed.splitlines())
    assert of_the_loop & {"duckdb", "torch"} == of_the_core & {"prefect", "mlflow", "torch"} == {"torch"}
