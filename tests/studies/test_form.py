"""What is typed into Prefect's forms, and how they and the runs are named."""

import re

import pytest

from chaml.flows.comparing import compare
from chaml_core.pipeline.config import TrainConfig, make_config
from chaml_core.pipeline.run_names import run_name
from chaml_core.runtime.errors import ChamlError
from chaml_core.studies.design import make_design
from chaml_core.studies.form import CurriculumGrid, CurriculumRow, typed_study
from chaml_core.studies.spec import BUILT_IN


def design_of(rows=(), settings=None, **grid):
    study = typed_study([CurriculumRow(**row) for row in rows], CurriculumGrid(**grid))
    return make_design("typed", settings or {}, "2", study)


def test_typed_rows_run_at_every_point_of_a_typed_grid():
    design = design_of([{}, {"pacing": "linear"}], {"curriculum.order": "random"}, start_share=[0.25, 0.5])
    found = {row: tuple(dict(config.curriculum).values())[:3] for row, config in design.rows.items()}
    assert found == {
        "default, curriculum.start_share=0.25": ("random", "single-step", 0.25),
        "default, curriculum.start_share=0.5": ("random", "single-step", 0.5),
        "pacing=linear, curriculum.start_share=0.25": ("random", "linear", 0.25),
        "pacing=linear, curriculum.start_share=0.5": ("random", "linear", 0.5),
    }
    assert typed_study([], CurriculumGrid()) is None


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"rows": [{"name": "a"}, {"name": "a ", "pacing": "linear"}]}, "the row 'a' twice"),
        ({"start_share": [0.5, 50]}, "curriculum.start_share"),
    ],
)
def test_a_mistake_in_the_form_is_named(typed, message):
    with pytest.raises(ChamlError, match=message):
        design_of(**typed)


def test_the_form_states_what_each_built_in_study_costs():
    text = " ".join(compare.parameters.properties["study"]["description"].split())
    stated = {name: int(runs) for name, runs in re.findall(r"(\w+) \((\d+)", text)}
    assert stated == {name: make_design(name, {}).run_count for name in BUILT_IN}


def test_common_settings_come_first_and_no_help_cites_the_paper():
    schema = TrainConfig.model_json_schema()
    order = sorted(schema["properties"], key=lambda key: schema["properties"][key]["position"])
    assert order.index("curriculum") < 4 and order[-1] == "context_gru"
    assert schema["properties"]["curriculum"]["title"] == "Curriculum"
    assert not re.findall(r"Eq\.|section \d|appendix|[α-ω]", str(schema))


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"roles": {"target": ["Lyon"]}}, "default settings"),
        ({"steps": 50, "curriculum": {"pacing": "linear"}, "label": "a try"}, "pacing=linear, steps=50 (a try)"),
        ({"recipe": "paper", "seed": 2}, "seed=2, recipe=paper"),
    ],
)
def test_a_run_is_named_by_what_differs(settings, name):
    assert run_name(make_config(settings)) == name


def test_studies_are_named_by_what_they_vary_and_share():
    designs = [design_of(pacing=["linear", "exponential"]), design_of(settings={"steps": 50}, start_share=[0.25, 0.5])]
    assert [design.title for design in designs] == ["study typed of pacing", "study typed of start_share, steps=50"]
