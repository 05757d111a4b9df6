"""Retention of the cache: it keeps what the last few runs of each kind used."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from chaml.tasks.cache_uses import CacheUse, recorded_uses, use_file
from chaml.tasks.home import Home
from chaml.tasks.retention_setting import Retention
from chaml.tasks.tracking import find_run, kind_of, open_client
from chaml_core.storage.cache import Cache
from chaml_core.storage.files import write_text

RUNS_CACHED = 3  # of each kind, in each experiment
PREPARING_SECONDS = 3600  # a flow reads and samples before its MLflow run begins


def trim_cache(home: Home, name: str, setting: Retention) -> dict[str, int]:
    cache, used_before = Cache(home.cache), time.time()
    uses, ended = recorded_uses(home), {}
    last_record = max((use_file(home, lock).stat().st_mtime for lock in uses), default=setting.oldest)
    for lock, use in uses.items():
        try:
            with FileLock(lock, timeout=0):
                ended[lock] = _completed(home, lock, cache)
        except Timeout:
            used_before = min(used_before, use.since - PREPARING_SECONDS)

    kept = _worth_keeping(home, ended, setting)
    keep = {entry for lock in kept for entry in ended[lock].entries or []} | _unclaimed(cache, last_record)
    count, _ = cache.discard(used_before, keep)
    for lock in ended.keys() - kept:
        with suppress(Timeout), FileLock(lock, timeout=0):
            if _completed(home, lock, cache) == ended[lock]:  # or it has run again since
                use_file(home, lock).unlink()
    return {"cached result": count}


def _completed(home: Home, lock: Path, cache: Cache) -> CacheUse:
    """A killed run left no list. The caller holds `lock`."""
    use = CacheUse.model_validate_json(use_file(home, lock).read_bytes())
    if use.entries is None:
        use = use.ended(cache)
        write_text(use_file(home, lock), use.model_dump_json())
    return use


def _worth_keeping(home: Home, latest_first: dict[Path, CacheUse], setting: Retention) -> set[Path]:
    client, kept = open_client(home), set()
    seen, has_training = Counter[tuple[str | None, str]](), set()
    for lock, use in latest_first.items():
        run = find_run(client, use.run_id)
        group = (run.info.experiment_id if run else None, kind_of(run))
        seen[group] += 1
        if seen[group] <= RUNS_CACHED and use.began > setting.oldest:
            kept.add(lock)
        if run and kind_of(run) == "train" and run.info.status == "FINISHED" and group not in has_training:
            has_training.add(group)  # the latest whole training, however old, and however many have failed since
            kept.add(lock)
    return kept


def _unclaimed(cache: Cache, last_record: float) -> set[str]:
    """What a flow may have prepared for a run that is yet to begin. Of the copies of the events, only the last few."""
    fresh = sorted((used, name) for name, used in cache.last_used().items() if used >= last_record)
    events = [name for _, name in fresh if name.startswith("events-")]
    return {name for _, name in fresh} - set(events[:-RUNS_CACHED])
