"""The seven on planted trips, and what becomes of the best."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

from chaml.flows.cli.main import main
from chaml.tasks.home.folder import Home
from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.ingest.config import ReadConfig
from chaml_core.models.gru_encoder import Sequences
from chaml_core.runtime.errors import ChamlError
from chaml_core.sequences.fitting import fit
from chaml_core.sequences.predicting import predict
from chaml_core.sequences.predictors import FORMS, NAMES, CountingRule
from chaml_core.sequences.report import render_report
from chaml_core.sequences.results import Results
from chaml_core.sequences.saved import WEIGHTS, SequenceManifest, SequenceModel
from chaml_core.sequences.stages import ROWS, read_file
from chaml_core.storage.cache import Cache
from sequences.support import FLAGS, config_of, run_stages, trips

TRIPS = trips().replace({"lodging": {"inn": "<b>inn</b>"}})


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    return run_stages(tmp_path_factory.mktemp("planted"), TRIPS, config_of("fit.rounds=4"))


def test_where_only_features_give_the_label_all_four_forms_learn_it_and_items_only_does_not(fits):
    found = {name: row["precision_at_1"] for name, row in fits.results.test.items()}
    assert min(found[form] for form in FORMS) > 0.95
    assert max(found["items-only"], found["last-item"]) < 0.45  # chance is a quarter
    assert 0.35 < found["sequence-features"] < 0.65  # the home halves the choice
    assert fits.results.best in FORMS
    assert fits.results.differences["context over items alone"]["precision_at_1"].low > 0.4


def test_training_stops_early_and_keeps_its_best_round(fits):
    data = fits.prepared.data
    long = fit("items-only", data, config_of("fit.patience=2"))
    best = int(np.argmin(long.losses)) + 1
    assert best < len(long.losses) <= best + 2
    torch.testing.assert_close(long.weights, fit("items-only", data, config_of(f"fit.rounds={best}")).weights)


@pytest.mark.parametrize("name", ["last-item", "sequence-features"])
def test_a_rule_gives_the_commonest_label_and_falls_back_on_the_commonest_of_all(name):
    def given(*codes):
        codes, none = torch.tensor(codes)[:, None], torch.zeros(len(codes), 1, dtype=torch.long)
        items, context = (codes, none) if name == "last-item" else (none, codes)
        return Sequences(items, none[..., None], context, none == 0)

    weights = CountingRule.count(name, given(1, 1, 1, 2, 2, 2, 2, 2), torch.tensor([2, 2, 1, 0, 0, 0, 0, 1]))
    expected = [[0.5 / 4, 1.25 / 4, 2.25 / 4], [4.5 / 6, 1.25 / 6, 0.25 / 6], [0.5, 0.25, 0.25]]
    np.testing.assert_allclose(CountingRule(name, 3, weights).probabilities(given(1, 2, 0)), expected)


def test_precision_counts_users_and_validation_alone_picks_the_best():
    ranks = dict.fromkeys(NAMES, np.array([1, 4, 5, np.inf]))
    results = Results.of(ranks | {"last-item": np.ones(4)}, ranks | {"steps-concat": np.ones(4)})
    assert results.best == "last-item"
    assert results.test["last-item"] == {"precision_at_1": 0.25, "precision_at_4": 0.5, "precision_at_10": 0.75}
    assert [found["precision_at_1"].mean for found in results.differences.values()][-3:] == [0.1875, 0.375, -0.375]


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_model_predicts_what_the_table_reports(fits, name, tmp_path):
    fits.model(name).export(tmp_path / "model")
    data = fits.prepared.data
    tested = TRIPS[TRIPS["user"].isin(data.user.take(data.test.end.numpy()).to_pylist())]
    last = tested.groupby("user").tail(1)
    history = tested.drop(index=last.index, columns="country")
    lists = predict(SequenceModel.read(tmp_path / "model"), history, 1, ReadConfig())[0].to_pandas()
    assert lists["user_id"].tolist() == last["user"].tolist()
    assert np.mean(lists["label"].to_numpy() == last["country"]) == fits.results.test[name]["precision_at_1"]


def test_the_command_predicts_for_unseen_and_missing_values(fits, tmp_path):
    fits.model("steps-multiply").export(tmp_path / "model")
    (tmp_path / "new.csv").write_text("user,time,city,lodging,home\n01,2025-01-01,Atlantis,hut,S\n02,2025-01-01,,,\n")
    command = ["predict", f"{tmp_path}/new.csv", f"--model={tmp_path}/model", f"--out={tmp_path}/next.csv"]
    done = CliRunner().invoke(main, command)
    assert "city: 2 of 2 users' last rows have a value that training never saw" in done.stderr
    lists = pd.read_csv(tmp_path / "next.csv", dtype={"user_id": str})
    assert lists.iloc[0, :3].tolist() == ["01", 1, "S-hut"]
    assert lists.groupby("user_id")["probability"].sum().tolist() == pytest.approx([1, 1])
    assert "would be overwritten" in CliRunner().invoke(main, [*command, f"--out={tmp_path}/new.csv"]).stderr


def test_a_mistake_stops_the_command_before_prefect_starts(tmp_path):
    trips(5).to_csv(tmp_path / "few.csv", index=False)
    done = CliRunner().invoke(main, ["sequence", f"{tmp_path}/few.csv", *FLAGS, f"--home={tmp_path}/home"])
    assert (done.exit_code, done.stdout, (tmp_path / "home/prefect").exists()) == (2, "", False)
    assert "Too few sequences: 5 of 5 users" in done.stderr


def test_a_damaged_or_newer_model_is_refused_and_an_export_deletes_nothing_else(fits, tmp_path):
    model, folder = fits.model("last-item"), tmp_path / "model"
    model.export(folder)
    (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-1])
    with pytest.raises(ChamlError, match="weights.safetensors is missing, damaged"):
        SequenceModel.read(folder)
    (folder / SequenceManifest.FILE).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ChamlError, match="format version 99.*Upgrade"):
        SequenceModel.read(folder)
    with pytest.raises(ChamlError, match="which is no part"):
        model.export(folder)
    model.export(folder := tmp_path / "other")
    (folder / "notes.txt").touch()
    with pytest.raises(ChamlError, match="'notes.txt', which is no part"):
        model.export(folder)


def test_the_report_plots_each_feature_and_keeps_users_text_as_text(fits):
    page = render_report(fits)
    assert page.count("of the variance") == 3
    assert "&lt;b&gt;inn&lt;/b&gt;" in page and "<b>inn" not in page


@pytest.mark.parametrize("placeholder", ["0", "hidden", None])
def test_a_concealed_last_step_is_named(fits, placeholder):
    model, is_last = fits.model("last-item"), TRIPS.index.isin(TRIPS.groupby("user").tail(1).index)
    (note,) = predict(model, TRIPS.assign(city=TRIPS["city"].mask(is_last, placeholder)), 2, ReadConfig())[1]
    assert f"has {placeholder or ''!r}" in note and "leave that row out" in note
    assert predict(model, TRIPS, 2, ReadConfig())[1] == []


def test_forgotten_users_are_neither_cached_nor_predicted_for(fits, tmp_path):
    home, file, config = Home.at(tmp_path / "home").create(), tmp_path / "trips.csv", config_of()
    TRIPS.to_csv(file, index=False)

    def cached_users():
        return set(
            pd.read_parquet(read_file(Cache(home.cache), str(file), config, home.forgotten()).folder / ROWS)["user_id"]
        )

    everybody = cached_users()
    home.set_forgotten(ForgottenUsers(salt="pepper").including(["u007"]))
    assert everybody - cached_users() == {"u007"}
    fits.model("last-item").export(tmp_path / "model")
    flags = [f"--model={tmp_path}/model", f"--out={tmp_path}/next.csv", f"--home={home.path}"]
    assert CliRunner().invoke(main, ["predict", str(file), *flags]).exit_code == 0
    assert everybody - set(pd.read_csv(tmp_path / "next.csv")["user_id"]) == {"u007"}

    trips(20).to_csv(file, index=False)
    done = CliRunner().invoke(main, ["sequence", str(file), *FLAGS, f"--home={home.path}"])
    assert (done.exit_code, "19 of 19 users" in done.stderr) == (2, True)
