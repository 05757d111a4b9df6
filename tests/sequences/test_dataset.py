"""What is read, what is a target, and what may enter its input."""

import pandas as pd
import pytest
import torch

from chaml_core.runtime.errors import ChamlError
from chaml_core.sequences.dataset import target_rows
from chaml_core.sequences.fitting import Windows
from chaml_core.sequences.rows import DAYS_SINCE, TextRows
from sequences.support import config_of, dataset_of, rows_of, trips


def one_user(days, **columns):
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, unit="D")
    return pd.DataFrame(
        {"user": "u", "time": time, "city": "A", "country": "X", "lodging": "hut", "home": "N"} | columns
    )


def test_the_papers_gaps_and_targets():
    table = rows_of(one_user([0, 8, 15, 21.9, 40, 40, 60], city=list("ABCDEFG"), country=[*"XXXXXX", None])).table
    for recipe, gaps, ends in (
        ("default", ["first", "8-15", "4-7", "4-7", "16-31", "0", "16-31"], [1, 2, 3, 4]),
        ("paper", ["first", "8", "7", "6", "18", "0", "20"], [2, 4]),
    ):
        config = config_of(f"recipe={recipe}")
        text = TextRows.of(table, config)
        assert text.step_features[DAYS_SINCE].to_pylist() == gaps
        assert [part.tolist() for part in target_rows(text, text.label, config.targets)] == [ends, ends]


def test_a_sequence_feature_is_the_latest_value_given_so_far():
    table = pd.concat([one_user([0, 1, 2, 3], home=[None, "N", "NULL", "S"]), one_user([0], user="v", home=None)])
    text = TextRows.of(rows_of(table).table, config_of())
    assert text.sequence_features["home"].to_pylist() == [None, "N", "N", "S", None]


def test_the_last_row_gives_its_label_and_nothing_else():
    table = trips(40)
    changed, last = table.copy(), table.groupby("user").tail(1).index
    changed.loc[last, ["city", "lodging", "home"]] = ["Oslo", "tent", "W"]
    changed.loc[last, "time"] += pd.Timedelta(days=300)
    before, after = dataset_of(table), dataset_of(changed)
    assert before.vocabulary == after.vocabulary
    for part in ("train", "valid", "test"):
        inputs = [vars(data.rows.before(getattr(data, part).end, 9)) for data in (before, after)]
        torch.testing.assert_close(*inputs)


def test_a_training_window_shows_each_target_only_what_came_before_it():
    table = trips(40)
    data = dataset_of(table.assign(home=table["home"].mask(table.index % 3 == 0, "W")))
    windows = Windows(data, history=3)
    sequences, which, step, label, _ = windows.batch(torch.arange(len(windows)))
    assert torch.equal(label, data.train.label)
    assert torch.equal(sequences.sequence_features[which], data.rows.sequence_features[data.train.end - 1])
    assert 26 < len(windows) < len(label)
    for window, last, end in zip(which, step, data.train.end, strict=True):
        assert torch.equal(sequences.items[window, : last + 1], data.rows.before(end[None], last + 1).items[0])


def test_users_are_split_and_only_training_users_give_levels_and_labels():
    table = trips(40)
    data = dataset_of(table.assign(city=table["user"], country=table["user"]))
    train, valid, test = (
        set(data.user.take(part.end.numpy()).to_pylist()) for part in (data.train, data.valid, data.test)
    )
    assert (len(train), len(valid), len(test), len(train | valid | test)) == (26, 6, 8, 40)
    assert set(data.vocabulary.items) == set(data.vocabulary.labels) == train
    assert data.test.label.tolist() == [-1] * 8
    assert "who count as misses: 8" in data.notes[-1]


def test_a_file_as_people_save_it_gives_the_same_rows(tmp_path):
    table = trips(5)
    untidy = pd.concat([table, table.head(1)]).sample(frac=1, random_state=0).rename(columns=str.upper)
    text = untidy.assign(CITY=" " + untidy["CITY"]).to_csv(index=False, sep=";", date_format="%d/%m/%Y %H:%M")
    (tmp_path / "a.csv").write_bytes(f"Trips\n\n{text};;;;;\nTotal: 5\n".replace("\n", "\r\n").encode("cp1252"))
    table.to_parquet(tmp_path / "a.parquet")
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    logs = [rows_of(tmp_path / name) for name in ("a.csv", "a.parquet", "a.jsonl")]
    assert logs[0].table.equals(logs[1].table) and logs[1].table.equals(logs[2].table)
    assert [cells[0] for cells in logs[0].table["cells"].to_pylist()] == table["city"].tolist()
    assert "Rows dropped: 1 duplicate, 1 ragged row." in logs[0].notes[-1]


@pytest.mark.parametrize(
    ("table", "setting", "message"),
    [
        (trips(30).drop(columns="lodging"), "seed=1", "no column 'lodging' for --step-feature. It has 'user'"),
        (trips(19), "seed=1", "Too few sequences: 19 of 19 users"),
        (trips(30), "targets.min_gap_days=20", "0 of 30 users.*20 days or more before it"),
        (trips(30).head(0), "seed=1", "no sequences"),
        (trips(30).assign(country="X"), "seed=1", "nothing to predict"),
        (trips(30).assign(time="soon"), "seed=1", "an unreadable time .'soon'.*--time-format"),
        (trips(30).assign(user=None), "seed=1", "no user id.*give --user NAME"),
        (None, "columns.item=", "give --item COL"),
        (None, "reading.city=Oslo", "city has no meaning for sequences"),
    ],
)
def test_a_mistake_is_named(table, setting, message):
    with pytest.raises(ChamlError, match=message):
        dataset_of(table, setting)
