"""Runs a task for every city: on threads of this process, or on a Dask cluster."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from prefect import Task
from prefect.client.orchestration import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from chaml.tasks.home import QUIET_ENVIRONMENT, Home
from chaml_core.pipeline.config import DaskConfig
from chaml_core.runtime.core_count import core_count
from chaml_core.runtime.cores import MAX_WORKERS, one_thread
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.progress import progress
from chaml_core.storage.cache import Entry, code_digest

WORKER_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class CityRunner:
    runner: TaskRunner[Any]

    def each(self, task: Task[..., Entry], cities: Mapping[str, Mapping[str, Any]], **shared: Any) -> dict[str, Entry]:
        """Call `task` with each city's own arguments and the `shared` ones. After a failure no more are awaited."""
        futures = {name: self.runner.submit(task, {**own, **shared}) for name, own in cities.items()}
        return {name: futures[name].result() for name in progress(list(futures), task.name)}


@contextmanager
def city_runner(home: Home, config: DaskConfig) -> Iterator[CityRunner]:
    if config.workers or config.address:
        with _on_dask(home, config) as runner:
            yield CityRunner(runner)
    else:
        # Each thread would otherwise give PyTorch its threads back when its task ends, under the others.
        with one_thread(), ThreadPoolTaskRunner[Any](max_workers=min(core_count(), MAX_WORKERS)) as threads:
            yield CityRunner(threads)


def _local_cluster(workers: int) -> dict[str, Any]:
    """Each worker runs one task at a time, on its share of the cores, and everything listens on loopback alone."""
    cores = str(max(core_count() // workers, 1))
    return {
        "n_workers": workers,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "worker_dashboard_address": "127.0.0.1:0",
        "memory_limit": 0,  # Dask can free nothing that a task holds, so a limit would only kill it
        "env": dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], cores) | QUIET_ENVIRONMENT,
    }


@contextmanager
def _on_dask(home: Home, config: DaskConfig) -> Iterator[TaskRunner[Any]]:
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise ChamlError("The dask settings need an extra. In chaml's folder: pip install '.[dask]'") from None

    with get_client(sync_client=True) as client:
        server = str(client.api_url)  # or each worker would start a temporary server of its own
    options = {"address": config.address} if config.address else {"cluster_kwargs": _local_cluster(config.workers)}
    with temporary_settings({PREFECT_API_URL: server}), DaskTaskRunner(**options) as runner:
        try:
            runner.client.wait_for_workers(1, WORKER_PATIENCE_SECONDS)
            problems = runner.client.run(_worker_problem, home, code_digest(), server)
        except (OSError, ValueError, ImportError) as error:
            raise ChamlError(f"The Dask cluster {config.address or 'on this machine'} is no use: {error}") from None
        for worker, problem in problems.items():
            if problem:
                raise ChamlError(f"The Dask worker {worker} {problem}.")
        yield runner


def _worker_problem(home: Home, code: str, server: str) -> str | None:
    if code_digest() != code:
        return "has another version of chaml or its libraries, which could give other results"
    if not home.cache.is_dir():
        return f"does not see {home.path}. Put the home folder on storage that all share, under one path"
    with temporary_settings({PREFECT_API_URL: server}), get_client(sync_client=True) as client:
        if client.api_healthcheck():
            return "cannot reach the run's Prefect server. Set PREFECT_API_URL to one that all workers can reach"
    return None
