import errno
import os
import time
from pathlib import Path

import pytest
from filelock import FileLock

from chaml_core.storage.cache import Cache
from chaml_core.transfer import checkpointer
from chaml_core.transfer.meta_loop import MetaLearner
from helpers import BASE, TARGET, quick_config, run_stages


def rebuilt(run):
    entries = {"start": run.initial_weights.entry}
    for kind, found in {"teacher": run.teachers, "test": run.tests, "refit": run.refits}.items():
        entries |= {f"{kind} {name}": entry for name, entry in found.items()}
    for name, city in run.cities.items():
        entries |= {f"samples {name}": city.samples_entry, f"vectors {name}": city.vectors_entry}
    return {name for name, entry in entries.items() if entry and not entry.reused}


def without_one_event(events, city):
    return events.drop(events.index[events["city"] == city][0])


def test_only_what_depends_on_a_change_is_rebuilt(events, tmp_path):
    def run(rows, *assignments):
        return run_stages(tmp_path, rows, quick_config("recommender=din", *assignments))

    first = run(events)
    downstream = {"start", f"test {TARGET}", *(f"refit {name}" for name in first.cities)}
    assert rebuilt(run(events[::-1])) == set()
    assert rebuilt(run(events, "curriculum.start_share=0.2")) == downstream
    assert rebuilt(run(without_one_event(events, TARGET))) == {
        f"{k} {TARGET}" for k in ("samples", "vectors", "test", "refit")
    }
    assert rebuilt(run(without_one_event(events, BASE[1]))) == downstream | {
        f"{k} {BASE[1]}" for k in ("samples", "vectors", "teacher")
    }

    (first.teachers[BASE[0]].folder / "curve.json").unlink()
    os.truncate(first.cities[TARGET].samples_entry.folder / "samples.parquet", 100)
    assert rebuilt(run(events)) == {f"teacher {BASE[0]}", f"samples {TARGET}"}


@pytest.mark.parametrize(
    ("assignment", "stages"),
    [
        ("teachers.rate=0.001", {"teacher"}),
        ("hardness.keep_users=0.5", {"start", "test", "refit"}),
        ("curriculum.switch_at=0.9", {"start", "test", "refit"}),
        ("ranking.shortlist=20", {"start", "test", "refit"}),
        ("relational.history=9", {"teacher", "start", "test", "refit"}),
        ("din.history=9", set()),
        ("finetune.rate=0.1", set()),
        ("vectors.rate=0.1", set()),
        ("label=again", set()),
    ],
)
def test_a_setting_rebuilds_the_stages_that_read_it(assignment, stages, events, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "settings"
    before, after = (run_stages(folder, events, quick_config(*change)) for change in ([], [assignment]))
    kinds = {name.split()[0] for name in rebuilt(after)}
    assert kinds == stages or (before.base_order != after.base_order and kinds > stages)


def test_a_change_to_the_code_rebuilds(tmp_path, monkeypatch):
    assert [Cache(tmp_path).entry("kind", lambda folder: None, 1).reused for _ in range(2)] == [False, True]
    monkeypatch.setattr("chaml_core.storage.cache.code_digest", lambda: "another release")
    assert not Cache(tmp_path).entry("kind", lambda folder: None, 1).reused


@pytest.mark.parametrize("settings", [(), ("recipe=paper", "din.dropout=0.2")])
def test_a_run_that_fails_at_step_31_of_60_resumes_to_the_same_weights(settings, events, tmp_path, monkeypatch):
    config = quick_config("steps=60", "curriculum.switch_at=0.7", "meta.validations=3", *settings)
    unbroken, steps, real_step = run_stages(tmp_path / "unbroken", events, config), [], MetaLearner.step

    def step_that_fails_once(learner, step):
        steps.append(step)
        if len(steps) == 32:
            raise MemoryError
        return real_step(learner, step)

    monkeypatch.setattr(MetaLearner, "step", step_that_fails_once)
    monkeypatch.setattr(checkpointer, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(MemoryError):
        run_stages(tmp_path / "broken", events, config)
    resumed = run_stages(tmp_path / "broken", events, config)
    assert steps == [*range(32), *range(31, 60)]
    first, second = resumed.initial_weights, unbroken.initial_weights
    assert (first.cache_key, first.history.steps) == (second.cache_key, second.history.steps)
    assert first.history.validations == second.history.validations
    assert not list((tmp_path / "broken").rglob("*.checkpoint"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_build_on_a_full_disk_names_its_path_and_leaves_no_entry(tmp_path):
    def build(folder):
        (folder / "half").write_text("written")
        Path("/dev/full").write_text("more")

    with pytest.raises(OSError) as raised:
        Cache(tmp_path).entry("kind", build)
    assert (raised.value.errno, Path(raised.value.filename).parent) == (errno.ENOSPC, tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} <= {".lock"}


def test_pruning_keeps_what_was_used_lately_or_is_being_built(tmp_path):
    cache = Cache(tmp_path)
    old, used, busy = (cache.entry("kind", lambda folder: (folder / "f").write_text("x"), key) for key in range(3))
    for entry in (old, used, busy):
        os.utime(entry.folder, (0, 0))
    cache.entry("kind", pytest.fail, 1)
    with FileLock(busy.folder.with_suffix(".lock")):
        assert cache.discard(time.time() - 86_400)[0] == 1
    assert [entry.folder.exists() for entry in (old, used, busy)] == [False, True, True]
