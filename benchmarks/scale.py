"""Run `chaml train` on a simulated log of the size of the paper's MapLarge, and give time and memory by stage.

    python benchmarks/scale.py WORK_DIR [--percent 1 10 100] [-- OPTIONS FOR chaml train]

At 100% there are 72 base cities with 1,090,070 users, 17 validation and 26 target cities with 19,672, ten events a
user and 2,294,879 places. A smaller share keeps the 115 cities, each with fewer users and places. Training gets all
but the log's last day, and `chaml refresh` then gets the whole. Memory is the resident size of all of a command's
processes together. The last line is JSON.
"""

import argparse
import json
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from chaml_core.data.simulator import DAYS, START, CitySpec, simulate_city

ROLES = ["base"] * 72 + ["valid"] * 17 + ["target"] * 26
BASE_USERS, OTHER_USERS, PLACES = 1_090_070, 19_672, 2_294_879
OTHER_PLACES = 2000  # in each small city; the paper gives only the total
FEWEST_USERS, FEWEST_PLACES = 20, 40
LAST_DAY = START + pd.Timedelta(days=DAYS - 1, hours=9)  # the simulated clock is UTC-9

Stages = dict[str, dict[str, float]]


def map_large(share: float) -> list[CitySpec]:
    base, others = ROLES.count("base"), len(ROLES) - ROLES.count("base")
    size = np.linspace(1.32, 0.68, base) / base  # the largest has the paper's cap of 20,000 users
    users = [*(size * BASE_USERS), *[OTHER_USERS / others] * others]
    places = [*(size * (PLACES - others * OTHER_PLACES)), *[OTHER_PLACES] * others]
    noise = np.random.default_rng(0).uniform(0.6, 1.6, len(ROLES))
    return [
        CitySpec(max(round(share * people), FEWEST_USERS), max(round(share * spots), FEWEST_PLACES), level, 10)
        for people, spots, level in zip(users, places, noise, strict=True)
    ]


def write_log(cities: list[CitySpec], folder: Path) -> dict[str, int]:
    """A log that an earlier call left in `folder` is used again."""
    sizes = folder / "sizes.json"
    if not sizes.exists():
        for part in ("events", "last-day"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        tables, events = [], 0
        for number, spec in enumerate(cities):
            visits, places = simulate_city(spec, number, seed=0)
            is_late = visits["timestamp"] >= LAST_DAY
            visits[~is_late].to_parquet(folder / "events" / f"{number}.parquet")
            if is_late.any():
                visits[is_late].to_parquet(folder / "last-day" / f"{number}.parquet")
            tables.append(places)
            events += len(visits)
        pd.concat(tables, ignore_index=True).to_parquet(folder / "places.parquet")
        users, listed = sum(spec.users for spec in cities), sum(map(len, tables))
        sizes.write_text(json.dumps({"events": events, "users": users, "places": listed}))
    return json.loads(sizes.read_text())


def watch_memory(process: subprocess.Popen, samples: list[tuple[float, float]]) -> None:
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            samples.append((time.monotonic(), sum(member.memory_info().rss for member in family) / 1e9))
        time.sleep(0.2)


def train_and_refresh(folder: Path, options: list[str]) -> dict[str, Stages]:
    shutil.rmtree(folder / "home", ignore_errors=True)
    roles = [word for number, role in enumerate(ROLES, 1) for word in (f"--{role}", f"Simulated {number}")]
    files = [folder / "events", "--places", folder / "places.parquet", "--home", folder / "home"]
    return {"stages": run("train", *files, *roles, *options), "refresh": run("refresh", folder / "last-day", *files)}


def run(*arguments: str | Path) -> Stages:
    """A stage runs from the end of the one before it to the end of its own last task."""
    command = [sys.executable, "-m", "chaml.flows.cli", *arguments]
    start, ends, samples = time.monotonic(), {}, []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        threading.Thread(target=watch_memory, args=(process, samples), daemon=True).start()
        for line in process.stderr:
            print(f"{time.monotonic() - start:7.1f} {line}", end="", file=sys.stderr, flush=True)
            outcome, _, task = line.strip().partition("  ")
            if outcome in ("done", "reused"):
                ends[task.partition(":")[0]] = time.monotonic()
    if process.returncode:
        sys.exit(f"chaml {arguments[0]} failed")
    spans = dict(zip(ends, zip([start, *ends.values()], ends.values(), strict=False), strict=True))
    spans["whole command"] = start, time.monotonic()
    return {
        name: {
            "seconds": round(end - begin),
            "peak_gb": round(max(size for when, size in samples if begin - 0.5 <= when <= end), 2),
        }
        for name, (begin, end) in spans.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--percent", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("options", nargs="*")
    arguments, figures = parser.parse_intermixed_args(), {}
    for percent in arguments.percent:
        folder = arguments.work.absolute() / f"{percent}-percent"
        figures[percent] = write_log(map_large(percent / 100), folder) | train_and_refresh(folder, arguments.options)
        tables = (pd.DataFrame(figures[percent][command]).T for command in ("stages", "refresh"))
        print(f"{percent}%", *tables, sep="\n", flush=True)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
