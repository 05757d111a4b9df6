"""Which folders are homes, who may read one, and which one is which."""

import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from chaml.flows.cli.main import COMMANDS, main
from chaml.tasks.home.folder import Home
from chaml_core.runtime.errors import ChamlError
from helpers import last_requests
from housekeeping.support import contents, write_project
from stored.homes import STORED


def test_every_command_refuses_somebodys_project_and_leaves_it_untouched(events, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    events.head(300).to_csv("events.csv", index=False)
    last_requests(events).to_csv("requests.csv", index=False)
    project, model = write_project(tmp_path / "project"), ["--model", trained.saved_model.folder]
    (project / "format-version").write_text("1\n")
    arguments = dict.fromkeys(["inspect", "train", "refresh", "up"], ("events.csv",)) | {
        "compare": ["events.csv", "--study", "ablation"],
        "recommend": [*model, "--history", "events.csv", "--requests", "requests.csv", "--out", "lists.csv"],
        "evaluate": ["events.csv", *model],
        "adapt": ["events.csv", *model, "--export", "adapted"],
        "sequence": ["events.csv", "--user=user_id", "--time=timestamp", "--item=poi_id", "--target=category"],
        "predict": ["events.csv", "--model", STORED / "sequence-format-1/last-item", "--out", "labels.csv"],
        "promote": [1],
        "prune": ["--days", 0, "--keep-days", 1],
        "forget": ["somebody"],
    }
    before = contents(project), project.stat().st_mode, sorted(project.rglob("*"))
    for command in COMMANDS.keys() - {"pretrain"}:  # which has no home
        done = CliRunner().invoke(main, [command, *map(str, arguments.get(command, [])), "--home", "project"])
        assert (done.exit_code, "is not a home that chaml made" in done.stderr) == (2, True), (command, done.output)
    assert (contents(project), project.stat().st_mode, sorted(project.rglob("*"))) == before


def test_a_new_or_empty_folder_becomes_one_home_that_only_its_owner_can_read(tmp_path):
    (tmp_path / "empty/lost+found").mkdir(parents=True)
    for path in (tmp_path / "empty", tmp_path / "new/home"):
        assert not Home.at(path).exists
        with ThreadPoolExecutor(8) as pool:
            assert len(set(pool.map(lambda path: Home.at(path).id, [path] * 8))) == 1
        assert stat.S_IMODE(path.stat().st_mode) == 0o700
    with pytest.raises(ChamlError, match="is a file"):
        Home.at(tmp_path / "empty/format-version")


def test_a_home_keeps_its_id_when_it_is_moved_or_restored_and_a_copy_gets_its_own(tmp_path):
    first = Home.at(tmp_path / "first").id
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert Home.at(moved).id == first
    backup = shutil.copytree(moved, tmp_path / "backup")
    copy = Home.at(shutil.copytree(moved, tmp_path / "copy"))
    assert copy.id == copy.id != first == Home.at(moved).id

    shutil.rmtree(moved)
    assert Home.at(backup.rename(moved)).id == first
