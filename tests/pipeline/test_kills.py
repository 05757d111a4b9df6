"""With the embedded Prefect and MLflow. Starting them is slow, so one run meets both mishaps."""

import os
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing, suppress

import psutil
from filelock import FileLock

from chaml_core.runtime.core_count import core_count
from chaml_core.serving.saved_model import SavedModel
from pipeline.support import CHAML, chaml, eventually, migrated_home, parent_runs, settings


def states(home, rows):
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{home}/prefect/prefect.db?mode=ro", uri=True)) as db:
        return [state for (state,) in db.execute(f"SELECT state_type FROM {rows} ORDER BY created")]
    return []


def kill_a_dask_worker(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    workers = [member for member in family if "--multiprocessing-fork" in member.cmdline()]
    listening = {link.laddr.ip for one in family for link in one.net_connections() if link.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    assert [worker.environ()["OMP_NUM_THREADS"] for worker in workers] == [str(max(core_count() // 2, 1))] * 2
    workers[0].kill()


def test_a_run_outlives_a_dask_worker_and_resumes_after_its_own_death_to_the_local_model(trained, events, tmp_path):
    events.to_csv(tmp_path / "events.csv", index=False)
    home, command = tmp_path / ".chaml", ["train", "events.csv", "--export", "model", *settings("steps=60")]
    (migrated_home(home) / "cache").mkdir(exist_ok=True)
    on_dask = [*CHAML, *command, "--set", "dask.workers=2"]
    with subprocess.Popen(on_dask, cwd=tmp_path, start_new_session=True) as process:
        try:
            with ExitStack() as locks:
                for teacher in trained.teachers.values():  # holds both workers within a task
                    locks.enter_context(FileLock(home / "cache" / f"{teacher.folder.name}.lock"))
                teaching = "task_run WHERE name LIKE 'teacher%'"
                eventually(lambda: states(home, teaching) == ["RUNNING"] * 2 or process.poll() is not None)
                kill_a_dask_worker(process)
            eventually(lambda: list(home.glob("cache/*.checkpoint")) or process.poll() is not None)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert not (tmp_path / "model").exists()
    for teacher in trained.teachers.values():
        curves = [folder / "curve.json" for folder in (teacher.folder, home / "cache" / teacher.folder.name)]
        assert curves[0].read_bytes() == curves[1].read_bytes()

    done = chaml(*command, cwd=tmp_path)
    assert "reused  teacher: Simulated 1" in done.stderr and "done  meta-training" in done.stderr
    assert done.stdout.startswith("Results: ") and "models:/chaml/1 was promoted" in done.stdout
    assert SavedModel(tmp_path / "model").manifest.files == SavedModel(trained.saved_model.folder).manifest.files
    assert [run.info.status for run in parent_runs(home)] == ["FINISHED"]
    assert states(home, "flow_run") == ["CRASHED", "COMPLETED"]
    assert states(home, "task_run WHERE name = 'register and gate'") == ["COMPLETED"]
