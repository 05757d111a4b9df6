"""Nothing that the reader reports holds a user's id, and every command leaves the forgotten users out."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner
from prefect.logging import disable_run_logger

from chaml.flows.cli.main import main
from chaml.tasks import serving
from chaml.tasks.home.folder import Home
from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.ingest.config import ReadConfig
from chaml_core.serving.saved_model import SavedModel
from helpers import TARGET, last_requests
from reading.support import HEADER, ROWS, as_text, read, refusal

SECRET = "zoe@example.org"
THEIRS = [[SECRET, *row[1:]] for row in ROWS]


def chaml(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ([HEADER, *(row[:3] for row in THEIRS)], {}),
        (THEIRS, {}),
        (as_text(THEIRS, delimiter=" "), {}),
        ([HEADER, *THEIRS], {"columns": {"timestamp": "user_id", "user_id": "user_id"}}),
        ([HEADER, *THEIRS], {"columns": {"lat": "user_id", "user_id": "user_id"}}),
        (
            "\n".join(['{"user_id": 1, "poi_id": 2, "time": 3, "lat": 4, "lon": 5}', *[f'{{"user_id": "{SECRET}'] * 4]),
            {},
        ),
    ],
    ids=["ragged", "no header", "one column", "id as time", "id as point", "broken JSON"],
)
def test_a_refusal_names_the_file_and_not_the_user(save, content, settings):
    message = refusal(save(content), **settings)
    assert "events.csv" in message and SECRET not in message


def test_a_heavy_user_is_named_by_a_line_and_only_inspect_and_the_rejects_show_the_id(events, save, tmp_path):
    local = events[events["city"] == TARGET]
    times = local["timestamp"].max() - pd.to_timedelta(range(3000), unit="s")
    bot = local.sample(3000, replace=True, random_state=0).assign(user_id=SECRET, timestamp=times)
    path, rejects = save(pd.concat([local, bot]).to_csv(index=False)), tmp_path / "rejects.csv"
    report = read(path, rejects=rejects).report
    first_row = f"{path}, line {len(local) + 2}"
    assert [(user.first_row, user.events, user.dropped) for user in report.heavy_users] == [(first_row, 3000, True)]
    assert SECRET not in report.model_dump_json() + chaml("inspect", path, "--json").stdout
    assert f"The user of {first_row} is {SECRET!r}" in chaml("inspect", path).stdout
    assert rejects.read_text().count(SECRET) == 3000


def test_commands_and_their_tasks_read_the_log_as_if_the_forgotten_were_not_in_it(trained, events, tmp_path):
    local = events[events["city"] == TARGET]
    local = local.assign(timestamp=local["timestamp"] + pd.Timedelta(days=14))
    requests = last_requests(local, 2)
    gone = requests["user_id"].iloc[0]
    home, no_home, model = Home.at(tmp_path / "home").create(), tmp_path / "none", trained.saved_model.folder
    home.set_forgotten(ForgottenUsers(salt="pepper").including([gone]))
    requests.to_parquet(asked := tmp_path / "requests.parquet")
    local.to_parquet(whole := tmp_path / "whole.parquet")
    local[local["user_id"] != gone].to_parquet(without := tmp_path / "without.parquet")

    def visits(folder):
        return SavedModel(folder).manifest.model_dump(include={"cities", "files"}), SavedModel(folder).facts(TARGET)

    def results(log, folder):
        flags, out = ["--model", model, "--home", folder], tmp_path / f"{log.stem}-lists.parquet"
        chaml("recommend", "--history", log, "--requests", asked, "--out", out, *flags)
        chaml("adapt", log, "--export", tmp_path / log.stem, "--force", *flags)
        return {
            "recommend": pd.read_parquet(out).to_dict("list"),
            "adapt": visits(tmp_path / log.stem),
            "evaluate": json.loads(chaml("evaluate", log, "--json", *flags).stdout),
            "inspect": json.loads(chaml("inspect", log, "--json", *flags).stdout)["cities"],
        }

    expected = results(without, no_home)
    assert results(whole, home.path) == expected
    assert set(expected["recommend"]["source"]) == {"fallback", "model"}
    assert not no_home.exists()

    out, settings = tmp_path / "task.parquet", (ReadConfig(), str(home.path))
    with disable_run_logger():
        serving.recommend.fn(str(model), [str(whole)], str(asked), 10, out, *settings, {}, False)
        serving.adapt.fn(str(model), [str(whole)], tmp_path / "task", *settings, True)
    assert (pd.read_parquet(out).to_dict("list"), visits(tmp_path / "task")) == (
        expected["recommend"],
        expected["adapt"],
    )
