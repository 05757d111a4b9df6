import pytest

from chaml_core.models.registry import RECOMMENDERS
from chaml_core.pipeline.config import TrainConfig, make_config
from chaml_core.runtime.errors import ChamlError
from chaml_core.studies.design import make_design


@pytest.fixture
def design_of(tmp_path):
    def design(text, seeds=None, **given):
        (tmp_path / "study.yaml").write_text(text)
        return make_design(str(tmp_path / "study.yaml"), given, seeds)

    return design


def test_table2_has_every_recommender_and_the_papers_settings_on_the_given_budget():
    rows = make_design("table2", {"steps": 7}).rows
    assert {row.recommender for row in rows.values()} == set(RECOMMENDERS.built_in)
    assert rows["din chaml"] == make_config({"recipe": "paper", "steps": 7})
    assert rows["default recipe"] == make_config({"steps": 7, "start_from": "random"})
    assert (rows["din maml"].din.distance, rows["din maml, no distance"].din.distance) == (True, False)
    assert {row.steps for row in make_design("table2", {}).rows.values()} == {TrainConfig().steps}


def test_the_other_studies_take_the_recommender_and_share_the_default_run():
    designs = [make_design(name, {"recommender": "din"}) for name in ("ablation", "curriculum", "sensitivity")]
    for design in designs:
        assert {row.recommender for row in design.rows.values()} == {"din"}
        assert make_config({"recommender": "din", "start_from": "random"}) in design.rows.values()
        assert len({row.model_dump_json() for row in design.rows.values()}) * 3 == design.run_count == 21
    assert all(name == row.transfer for name, row in designs[0].rows.items())


def test_rows_cross_the_grid_and_win_over_the_command_line(design_of):
    text = "rows:\n  007:\n  paper: {recipe: paper, meta: {city_batch: 2}}\ngrid: {adapt.steps: [0, 2]}"
    design = design_of(text, meta={"city_batch": "3", "rate": "0.5"})
    found = {name: (c.recommender, c.adapt.steps, c.meta.city_batch, c.meta.rate) for name, c in design.rows.items()}
    assert found == {
        "007, adapt.steps=0": ("relational", 0, 3, 0.5),
        "007, adapt.steps=2": ("relational", 2, 3, 0.5),
        "paper, adapt.steps=0": ("din", 0, 2, 0.5),
        "paper, adapt.steps=2": ("din", 2, 2, 0.5),
    }
    assert (design.reference, design.announcement) == (
        "007, adapt.steps=0",
        "study: 12 runs, 4 rows by 3 seeds (1, 2, 3)",
    )
    assert design.notes == ["The study sets meta.city_batch itself, so the given 3 is not used in 2 rows."]


def test_seeds_are_a_count_or_a_list(design_of):
    text = "seeds: [7]\nrows: {a: }"
    assert [design_of(text, seeds).seeds for seeds in (None, "2", "5,0")] == [[7], [1, 2], [5, 0]]
    assert design_of(text, seed=9).seeds == [9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has `rows`, a `grid` or both"),
        ("row: {a: }", "Did you mean 'rows'"),
        ("rows:\n  a:\n  a: {steps: 2}", "line 3: 'a' is given twice"),
        ("rows: &loop {a: *loop}", "contain themselves"),
        ("rows: {a: , b: {meta.rat: 1}}", "row 'b': meta: unknown setting 'rat'"),
        ("grid: {steps: [1, 1]}", "'steps=1' twice"),
        ("grid: {steps: 3}", "grid.steps: Input should be a valid list"),
        ("reference: mml\nrows: {maml: }", "Did you mean 'maml'"),
        ("seeds: [1, 1]\nrows: {a: }", "different whole numbers"),
        ("grid: {seed: [1, 2]}", "List them under `seeds`"),
        ("grid: {samples.split: [time, user]}", "`samples` differs .* never in one table"),
        ("rows: {a: , b: {roles.target: [Oslo]}}", "`roles` differs"),
        ("grid: {ranking.shortlist: [10, 20]}", "`ranking` differs"),
        ("search: {space: {meta.rate: {low: 0, high: 1}}}", "search over meta.rate: .* greater than 0"),
        ("search: {space: {meta.rate: {low: 2, high: 1}}}", "low must be below high"),
        ("search: {space: {samples.test_share: [0.1, 0.2]}}", "`samples` differs"),
    ],
)
def test_a_bad_study_is_refused_by_name(design_of, text, message):
    with pytest.raises(ChamlError, match=message):
        design_of(text)


def test_a_row_can_train_on_other_seeds(tmp_path):
    study = tmp_path / "study.yaml"
    study.write_text("seeds: 2\nrows: {a: , b: {seed_offset: 100}}")
    runs = [(row, seed, config.seed) for row, seed, config in make_design(str(study), {}).runs()]
    assert runs == [("a", 1, 1), ("b", 1, 101), ("a", 2, 2), ("b", 2, 102)]
    study.write_text("rows: {a: {seed_offset: soon}}")
    with pytest.raises(ChamlError, match="seed_offset is a whole number"):
        make_design(str(study), {})
