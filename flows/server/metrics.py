"""Prometheus metrics. Each process writes files of its own, and whichever is asked adds them all up."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self._of_all_processes, own = CollectorRegistry(), CollectorRegistry()
        multiprocess.MultiProcessCollector(self._of_all_processes)
        self._calls = Counter("chaml_http_requests", "Calls of /invocations.", ["status"], registry=own)
        self._seconds = Histogram(
            "chaml_http_request_duration_seconds", "Time to answer /invocations.", buckets=_SECONDS, registry=own
        )
        self._lists = Counter("chaml_lists", "Lists, by what ranked them.", ["source"], registry=own)
        self._workers = Gauge(
            "chaml_model_workers", "Workers on each version.", ["version"], multiprocess_mode="livesum", registry=own
        )
        self._deaths = Counter("chaml_worker_deaths", "Workers that died and were replaced.", registry=own)
        self.reload_failures = Counter(
            "chaml_reload_failures", "Failed attempts to look for a new version, or to load one.", registry=own
        )

    def count_call(self, status: int, seconds: float) -> None:
        self._calls.labels(status).inc()
        self._seconds.observe(seconds)

    def count_lists(self, by_source: Mapping[str, int]) -> None:
        for source, count in by_source.items():
            self._lists.labels(source).inc(count)

    def count_death(self, process_id: int | None) -> None:
        multiprocess.mark_process_dead(process_id)
        self._deaths.inc()

    def change_version(self, old: str | None, new: str) -> None:
        if old is not None:
            self._workers.labels(old).set(0)
        self._workers.labels(new).set(1)

    def ready_workers(self) -> float:
        gauges = (metric for metric in self._of_all_processes.collect() if metric.name == "chaml_model_workers")
        return sum(sample.value for gauge in gauges for sample in gauge.samples)

    def text(self) -> bytes:
        return generate_latest(self._of_all_processes)
