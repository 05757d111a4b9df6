"""Runs the pipeline's stages as Prefect tasks; those of the cities on threads of this process, or on Dask."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from prefect import Task
from prefect.client.orchestration import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from chaml.tasks.home.folder import QUIET_ENVIRONMENT, Home
from chaml.tasks.orchestration.task import uncached_task
from chaml_core.pipeline.config import DaskConfig
from chaml_core.pipeline.stage import Runner, Stage
from chaml_core.runtime.allocator import ALLOCATOR_ENVIRONMENT
from chaml_core.runtime.core_count import core_count
from chaml_core.runtime.cores import one_thread, worker_count
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.progress import progress
from chaml_core.storage.cache import Cache, Entry
from chaml_core.storage.digests import code_digest

WORKER_PATIENCE_SECONDS = 300
Result = TypeVar("Result")


def _run_stage(title: str, run: Callable[[], Entry]) -> Entry:
    """It may run on another machine, so a stage touches only the cache."""
    return run()


class PrefectRunner(Runner):
    def __init__(self, home: Home, cities: TaskRunner[Any] | None = None) -> None:
        super().__init__(Cache(home.cache))
        self._cities = cities

    def run(self, stage: Stage) -> Entry:
        return self._task(stage)(**self._parameters(stage), return_state=True).result()

    def run_each(self, stages: Mapping[str, Stage]) -> dict[str, Entry]:
        """After a failure no more are awaited."""
        if self._cities is None or not stages:
            return super().run_each(stages)
        futures = {city: self._cities.submit(self._task(one), self._parameters(one)) for city, one in stages.items()}
        return {city: futures[city].result() for city in progress(list(futures), next(iter(stages.values())).kind)}

    @staticmethod
    def _task(stage: Stage) -> Task[..., Entry]:
        return uncached_task(name=stage.kind, task_run_name="{title}")(_run_stage)

    def _parameters(self, stage: Stage) -> dict[str, Any]:
        """Prefect and Dask would take a dataclass apart, and leave a partial whole."""
        return {"title": stage.title, "run": partial(stage.run, self.cache)}


@contextmanager
def parallel_runner(home: Home, config: DaskConfig) -> Iterator[PrefectRunner]:
    if config.workers or config.address:
        with _on_dask(home, config) as dask:
            yield PrefectRunner(home, dask)
    else:
        # Each thread would otherwise give PyTorch its threads back when its task ends, under the others.
        with one_thread(), ThreadPoolTaskRunner[Any](max_workers=worker_count()) as threads:
            yield PrefectRunner(home, threads)


@contextmanager
def spread_over_dask(
    home: Home, config: DaskConfig, jobs: Sequence[Callable[[], Result]]
) -> Iterator[Sequence[Callable[[], Result]]]:
    """Start all `jobs` on the cluster, and give for each a call that waits for it. With no cluster, give the jobs."""
    if not (config.workers or config.address):
        yield jobs
        return
    with _on_dask(home, config) as dask:
        futures = [dask.client.submit(job, pure=False, priority=-number) for number, job in enumerate(jobs)]
        try:
            yield [future.result for future in futures]
        finally:
            dask.client.cancel(futures)


def _local_cluster(workers: int) -> dict[str, Any]:
    """Each worker runs one task at a time, on its share of the cores, and everything listens on loopback alone."""
    cores = str(max(core_count() // workers, 1))
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], cores)
    return {
        "n_workers": workers,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "security": True,  # a temporary key, or any local user could have the workers run code
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "worker_dashboard_address": "127.0.0.1:0",
        "memory_limit": 0,  # Dask can free nothing that a task holds, so a limit would only kill it
        "env": threads | QUIET_ENVIRONMENT | ALLOCATOR_ENVIRONMENT,
    }


@contextmanager
def _on_dask(home: Home, config: DaskConfig) -> Iterator[Any]:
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
