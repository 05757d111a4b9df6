"""The user's own columns, from the files to the lists."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from chaml_core.api import load_model
from chaml_core.data.samples import city_histories, listed_places
from chaml_core.data.signal_cells import cell_of
from chaml_core.data.signal_config import SignalConfig, with_signals
from chaml_core.data.simulator import CitySpec, simulate
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.history import read_history
from chaml_core.pipeline.gate import judge
from chaml_core.pipeline.later_events import evaluate_model
from chaml_core.reports.results_table import results_text
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.matching import KnownPlaces
from chaml_core.serving.recommending import recommend_records
from chaml_core.serving.saved_model import SavedModel
from helpers import TARGET, last_requests, open_pipeline, quick_config, run_stages, visits_of

ALL = SignalConfig(place_features=["rating", "price"], context_features=["intent", "noise"], weight="action")
PLACE = ["poi_id", "lat", "lon", "category"]


@pytest.fixture(scope="module")
def planted():
    """A third of the events are searches for any poorly rated place. Half of the intents name the category."""
    events, rng = simulate([CitySpec(70, 250, 1.0, events_a_user=14)] * 5), np.random.default_rng(0)
    is_search = rng.random(len(events)) < 1 / 3
    for _, rows in events[is_search].groupby("city"):
        places = events[events["city"] == rows["city"].iloc[0]].drop_duplicates("poi_id")
        events.loc[rows.index, PLACE] = places[PLACE].sample(len(rows), replace=True, random_state=0).to_numpy()
    visits = events[~is_search]["poi_id"].value_counts()
    return events.assign(
        action=np.where(is_search, "search", "purchase"),
        rating=events["poi_id"].map(visits),
        price=events["poi_id"].str[-1].map(lambda digit: "$" * (int(digit) % 3) or None),
        intent=events["category"].where(rng.random(len(events)) < 0.5),
        noise=rng.normal(size=len(events)),
    )


def train_with(signals, planted, folder, *assignments):
    settings = [f"signals.{key}={value}" for key, value in signals.model_dump(exclude={"label_weights"}).items()]
    weights = "signals.label_weights={purchase: 5, Search: 0.5, ignored: 0}"
    small = ["steps=100", "transfer=pooled", "relational.hidden=32", "privacy.enabled=false"]
    config = quick_config(*small, weights, *settings, *assignments)
    return run_stages(folder, planted, config)


@pytest.fixture(scope="module")
def run(planted, tmp_path_factory):
    return train_with(ALL, planted, tmp_path_factory.mktemp("signals"))


def test_planted_features_add_and_noise_does_not(run):
    gains = run.summary.signal_gains
    assert min(gains["intent"].low, gains["rating"].low) > 0.02
    assert abs(gains["noise"].mean) < 0.01
    assert "intent adds +0." in results_text(run.summary)


def test_a_planted_weight_adds(planted, tmp_path):
    """On its own, since `rating` counts the purchases too."""
    assert train_with(SignalConfig(weight="action"), planted, tmp_path).summary.signal_gains["action"].mean > 0.003


def test_files_frames_and_json_give_one_list_which_follows_the_context(run, planted, tmp_path):
    model, saved = load_model(run.saved_model.folder), SavedModel(run.saved_model.folder)
    request = last_requests(planted, 1).assign(intent="gym", noise=0.5)
    history = planted[planted["user_id"].isin(request["user_id"])]
    expected = model.recommend(history, request, k=3, details=True)
    assert set(expected["category"]) == {"gym"}
    assert set(model.recommend(history, request.assign(intent="bar"), k=3, details=True)["category"]) == {"bar"}

    history.rename(columns=str.upper).to_csv(tmp_path / "history.csv", sep=";", decimal=",", index=False)
    request.assign(intent=" GYM ").rename(columns=str.title).to_csv(tmp_path / "requests.csv", index=False)
    visits = history.astype({"timestamp": str}).astype(object).where(history.notna(), None).to_dict("records")
    records = [request.astype({"timestamp": str}).iloc[0].to_dict() | {"history": visits}]
    for found in (
        model.recommend(tmp_path / "history.csv", tmp_path / "requests.csv", k=3),
        recommend_records(saved, records, 3).table.to_pandas(),
    ):
        assert found["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-4)
    assert not model.recommend(history.drop(columns="action"), request, k=3)["score"].equals(expected["score"])
    ignored = history.assign(action="ignored", timestamp=history["timestamp"] - pd.Timedelta(hours=1))
    pd.testing.assert_frame_equal(model.recommend([history, ignored], request, k=3, details=True), expected)
    del records[0]["intent"]
    assert "no 'intent', which the model reads" in recommend_records(saved, records, 3).notes[0]


def test_adapting_reads_the_models_signals_and_a_place_table_changes_only_what_it_gives(run, planted, tmp_path):
    local = planted[planted["city"] == TARGET]
    model = load_model(run.saved_model.folder).adapt(local[:-30].assign(city="New"), tmp_path / "new")
    before = SavedModel(tmp_path / "new").city("New").catalogue
    place = before.ids[1]
    model.adapt(export=tmp_path / "rated", places=pd.DataFrame({"poi_id": [place], "city": "New", "Rating": ["4,5"]}))
    expected, found = before.places.signals.clone(), SavedModel(tmp_path / "rated").city("New").catalogue.places.signals
    expected[1, 0, 0] = 4.5
    assert expected[:, 0, 0].isfinite().any() and expected[:, 1, 1].isfinite().any()
    torch.testing.assert_close(found, expected, equal_nan=True)
    refitted = load_model(tmp_path / "rated").adapt(local.assign(city="New", rating=9), tmp_path / "refitted")
    assert set(
        SavedModel(tmp_path / "refitted").city(refitted.cities[-1]).catalogue.places.signals[:, 0, 0].tolist()
    ) == {9}


def test_a_row_of_weight_zero_is_no_visit(planted):
    signals = SignalConfig(weight="action", label_weights={"Ignored": 0, "purchase": 2})
    real = planted[planted["city"] == TARGET].head(20)
    ignored = real.head(6).assign(
        user_id="nobody", poi_id="nowhere", action=["ignored", "IGNORED", "0", "0.0", "0,0", "-0"]
    )
    repeated = real.tail(1).assign(action="ignored")
    known = KnownPlaces(pa.Table.from_pandas(real[["city", *PLACE]].drop_duplicates("poi_id"), preserve_index=False))
    sources, config = [repeated, ignored, real], ReadConfig(max_bad_share=0)
    for reading in (read_events(sources, config, signals=signals), read_history(sources, config, known, signals)):
        with reading as log:
            assert (log.report.events, log.report.dropped) == (20, {"zero_weight": 7})
            assert (log.report.users, log.report.places) == (real["user_id"].nunique(), real["poi_id"].nunique())


def test_exported_requests_carry_their_context(run, planted):
    later = planted.assign(timestamp=planted["timestamp"] + pd.Timedelta(days=14)).query("city == @TARGET")
    requests = evaluate_model(SavedModel(run.saved_model.folder), [later], ReadConfig(), {}, True).requests
    assert set(requests["intent"].to_pylist()) == {None, *planted["category"]}


def test_the_gate_compares_models_that_read_different_signals(run, planted, tmp_path):
    plain = open_pipeline(tmp_path, planted, quick_config("signals.context_features=[noise]", "gate.min_requests=9"))
    assert "trails the champion" in judge(plain, SavedModel(run.saved_model.folder)).reason


@pytest.mark.parametrize(
    ("values", "cell"),
    [
        ([4.5, "4,5", " 4.50 "], {"number": 4.5}),
        ([True, "TRUE", 1, "1.0"], {"number": 1}),
        (["Light Rain", "light\xa0rain "], {"label": "light rain"}),
        ([None, "", "NaN", "#N/A", "NULL", "inf"], None),
    ],
)
def test_every_spelling_of_a_cell_is_one_value(values, cell):
    assert [cell_of(value) for value in values] == [cell] * len(values)


def test_a_place_feature_comes_from_the_table_and_both_readers_agree(tmp_path):
    events = visits_of(("u", "A", 0), ("u", "B", 1)).assign(weather=["sun", None], amount=[2, 3])
    (tmp_path / "places.csv").write_text("poi_id,stars\nA,5\n")
    signals = SignalConfig(place_features=["stars"], context_features=["weather"], weight="amount")
    with read_events([events], ReadConfig(places=str(tmp_path / "places.csv")), signals=signals) as log:
        ((_, rows),), listed = city_histories(log.connection), listed_places(log.connection, "Town")
    assert listed["place_signals"].to_pylist() == [[{"number": 5, "label": None}]]
    assert rows["event_signals"].to_pylist()[1] == [None, {"number": 3, "label": None}]
    with read_history([events], ReadConfig(), KnownPlaces(listed.append_column("city", [["Town"]])), signals) as log:
        assert next(city_histories(log.connection))[1]["event_signals"].equals(rows["event_signals"])
    other = with_signals(rows, signals, SignalConfig(context_features=["amount", "wind"]))
    assert other["event_signals"].to_pylist()[0] == [{"number": 2, "label": None}, None]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (["signals.weight=acton"], "no column 'acton'. Did you mean 'action'"),
        (["signals.context_features=[Category]"], "it is the answer"),
        (["signals.weight=noise"], "'noise' has negative"),
        (["signals.weight=noise", "signals.context_features=[NOISE]"], "named twice"),
        (["signals.weight=action", "recommender=din"], "'din' reads no features"),
    ],
)
def test_a_mistake_is_named(setting, message, planted, tmp_path):
    with pytest.raises(ChamlError, match=message):
        open_pipeline(tmp_path, planted, quick_config(*setting))


@pytest.mark.parametrize("text", ["1,200.5", "1.200,5", "1 200,5", "1'200.5", "$1200.50", "1200,5 €", "１２００．５"])
def test_a_number_may_be_as_a_spreadsheet_shows_it(text):
    assert cell_of(text) == {"number": 1200.5}
    assert [cell_of(other) for other in ("#DIV/0!", "$$", "1,200,000")] == [None, {"label": "$$"}, {"number": 1.2e6}]


@pytest.mark.parametrize(
    ("cells", "warning"),
    [(["3", "4", "ca. 5"], "'ca. 5' is none"), (["3", "4.5", "1,200"], "read as 1.2"), (["3", "4,5", "1,200"], None)],
)
def test_a_column_that_may_be_misread_gets_a_warning(cells, warning, events):
    with read_events([events[:3].assign(amount=cells)], ReadConfig(), signals=SignalConfig(weight="amount")) as log:
        assert [warning in found for found in log.report.warnings] == [True] * bool(warning)
