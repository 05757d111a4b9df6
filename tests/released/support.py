"""What the recorder and the tests share: where a release's records are, and how they are unpacked and compared."""

import json
import sqlite3
import tarfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

STORED = Path(__file__).parents[1] / "stored"
PLACEHOLDER = "/UNPACKED"  # stands for the folder that holds the home, in every absolute path
TEXT_FILES = {".yaml", ".json", ".html", ".txt", ""}
LIST_COLUMNS = ["request_id", "rank", "poi_id", "score", "source"]
SCORE_TOLERANCE = 1e-3  # float32 sums differ between processors


@dataclass(frozen=True)
class Release:
    name: str

    @property
    def folder(self):
        return STORED / f"release-{self.name}"

    def recorded(self, name):
        return json.loads((self.folder / f"{name}.json").read_text(encoding="utf-8"))

    def unpack(self, folder):
        """`folder` gets `home`, and beside it the files that the recorded commands read."""
        with tarfile.open(self.folder / "home.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        replace_text(folder, PLACEHOLDER, str(folder))
        return folder


RELEASES = [Release(path.name.removeprefix("release-")) for path in sorted(STORED.glob("release-*"))]


def replace_text(folder, old, new):
    for path in sorted(folder.rglob("*")):
        if path.suffix == ".db":
            _replace_in_database(path, old, new)
        elif path.is_file() and path.suffix in TEXT_FILES:
            path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def _replace_in_database(path, old, new):
    with closing(sqlite3.connect(path)) as db:
        columns = db.execute(
            "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table'"
        )
        for table, column in columns.fetchall():
            change = f'UPDATE "{table}" SET "{column}" = replace("{column}", :old, :new) WHERE instr("{column}", :old)'
            db.execute(change, {"old": old, "new": new})
        db.commit()
        db.execute("VACUUM")  # free pages would keep the old text


def flat(settings, prefix=""):
    """`{"meta": {"rate": 1}}` as `{"meta.rate": 1}`. The map of columns is one setting."""
    found = {}
    for key, value in settings.items():
        if isinstance(value, dict) and prefix + key != "reading.columns":
            found |= flat(value, f"{prefix}{key}.")
        else:
            found[prefix + key] = value
    return found


def nested(key, value):
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def assignment(key, value):
    return f"{key}={value if isinstance(value, str) else json.dumps(value)}"


def assert_kept(found, recorded):
    """Every recorded key has its recorded value. New keys are welcome."""
    assert {key: found.get(key, "<gone>") for key in recorded} == recorded


def assert_same_lists(found, recorded):
    """Places may change ranks, or cross the end of the list, only where their scores are too close to call."""
    found, recorded = pd.DataFrame(found), pd.DataFrame(recorded)
    assert list(found.columns[: len(LIST_COLUMNS)]) == LIST_COLUMNS  # a CSV may be read by position
    exact = ["request_id", "rank", "source"]
    assert found[exact].to_numpy().tolist() == recorded[exact].to_numpy().tolist()
    assert found["score"].tolist() == pytest.approx(recorded["score"].tolist(), abs=SCORE_TOLERANCE)

    for request, rows in found.groupby("request_id"):
        then = recorded[recorded["request_id"] == request].set_index("poi_id")["score"]
        assert rows["poi_id"].is_unique
        order = list(zip(-rows["score"], rows["poi_id"], strict=True))
        assert order == sorted(order), f"{request}: equal scores go by place id"
        assert set(rows["poi_id"]) & set(then.index), f"{request}: no place is the same"
        for place, score in zip(rows["poi_id"], rows["score"], strict=True):
            assert score == pytest.approx(then.get(place, then.iloc[-1]), abs=SCORE_TOLERANCE), f"{request}: {place}"
