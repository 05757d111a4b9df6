"""A flow that only lists its files, and a command that runs it as `chaml train` runs its own."""

import sys
import time

from chaml.tasks.home.folder import Home
from chaml_core.ingest.sources import source_files
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.cache import Cache


def cached_names(events, home, kind):
    names = "\n".join(map(str, source_files(events)))
    return Cache(Home.at(home).cache).entry(kind, lambda folder: (folder / "names").write_text(names), names)


def load_flow(name="small", within=lambda: None):
    """`within` is called in the run."""
    from chaml.tasks.orchestration.flow import flow  # isort: split

    from prefect import get_run_logger

    from chaml.tasks.orchestration.task import cached_task

    @cached_task(name="list", task_run_name="{kind}")
    def list_files(events, home, kind):
        if kind == "missing":
            raise ChamlError("It went wrong.")
        return cached_names(events, home, kind)

    @flow(name)
    def small(events: list[str], then: str = "return", home: str | None = None) -> list[str]:
        entries = [list_files(events, home, kind) for kind in ("old", "new")]
        get_run_logger().info("A note.")
        within()
        if then == "fail":
            list_files(events, home, "missing")
        if then == "wait":
            time.sleep(120)
        return (entries[0].folder / "names").read_text().split("\n")

    return small


if __name__ == "__main__":
    from chaml.flows.embedded import run_flow

    then, home = sys.argv[1], Home.at(sys.argv[2])
    try:
        run_flow(home, load_flow, [__file__], then, str(home.path))
    except ChamlError as error:
        sys.exit(f"Error: {error}")
