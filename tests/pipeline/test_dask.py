import sqlite3
import subprocess
from contextlib import ExitStack, closing, suppress

import psutil
from filelock import FileLock

from chaml_core.core_count import core_count
from chaml_core.serving.saved_model import SavedModel
from pipeline.support import CHAML, eventually, settings


def running_refits(home):
    query = "SELECT count(*) FROM task_run WHERE name LIKE 'refit%' AND state_type = 'RUNNING'"
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{home}/prefect/prefect.db?mode=ro", uri=True)) as db:
        return db.execute(query).fetchone()[0]


def test_two_workers_give_the_local_model_though_one_is_killed_in_a_task(trained, events, tmp_path):
    events.to_parquet(tmp_path / "events.parquet")
    home = tmp_path / ".chaml"
    (home / "cache").mkdir(parents=True)
    command = [*CHAML, "train", "events.parquet", "--export", "model", *settings("steps=60", "dask.workers=2")]
    with ExitStack() as locks:
        for refit in trained.refits.values():  # holds both workers in their first refit
            locks.enter_context(FileLock(home / "cache" / f"{refit.folder.name}.lock"))
        process = subprocess.Popen(command, cwd=tmp_path)
        eventually(lambda: running_refits(home) == 2 or process.poll() is not None)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        workers = [member for member in family if "--multiprocessing-fork" in member.cmdline()]
        listening = {link.laddr.ip for one in family for link in one.net_connections() if link.status == "LISTEN"}
        cores = [worker.environ()["OMP_NUM_THREADS"] for worker in workers]
        workers[0].kill()
    assert process.wait(240) == 0
    assert listening == {"127.0.0.1"}
    assert cores == [str(max(core_count() // 2, 1))] * 2
    assert SavedModel(tmp_path / "model").manifest == SavedModel(trained.model.folder).manifest
