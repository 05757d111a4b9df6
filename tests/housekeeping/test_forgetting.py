"""That no byte of a home names a forgotten user after real runs is tested in stored/test_stored_homes.py."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from chaml.tasks.home.folder import Home
from chaml.tasks.home.forgetting import forget_users

RUN = """
import sys
from chaml.tasks.home.folder import Home
with Home.at(sys.argv[1]).running():
    print("under way", flush=True)
    sys.stdin.read()
"""


def test_it_waits_for_runs_until_they_end_or_are_killed(site):
    home, waiting = site.home, Event()
    command = [sys.executable, "-c", RUN, str(home.path)]
    with ThreadPoolExecutor(1) as pool, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        with home.running():
            early = site.cached("events")
            forgetting = pool.submit(forget_users, home, [" somebody\u00a0"], waiting.set)
            assert waiting.wait(60)
            with home.running():  # a run that starts now is not held up, and knows of the user
                assert home.forgotten().digests == (home.forgotten().digest_of("somebody"),)
                late = site.cached("events")
            site.chaml("prune", "--days", 0)
        assert early.exists() and late.exists() and not forgetting.done()
        run.kill()
        assert forgetting.result(60) == (1, 2)
    assert not list(home.cache.iterdir())

    site.chaml("forget", "another")
    forgotten = home.forgotten()
    assert forgotten.salt
    assert set(forgotten.digests) == {forgotten.digest_of("somebody"), forgotten.digest_of("another")}


def test_a_mistake_forgets_nobody(site, tmp_path):
    assert "empty" in site.chaml("forget", "a", " ", status=2)
    assert not site.home.forgotten().digests
    site.home = Home.at(tmp_path / "misspelt")
    assert "no home" in site.chaml("forget", "a", status=2)
