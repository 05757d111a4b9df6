"""Compare the CPU time of `chaml train` on one city at two sizes, the second ten times the first.

    python benchmarks/one_city.py WORK_DIR [-- OPTIONS FOR chaml train]

The cities are simulated: 100,000 events at 5,000 places, and 1,000,000 at 50,000. Each has its place table, so every
place is a candidate. The time is that of the command and all its processes, from an empty home folder. Run any training
first, so that neither size pays for compiling. The last line is JSON.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from chaml_core.data.simulator import CitySpec, simulate_city

CITIES = {"small": CitySpec(users=5000, places=5000, noise=1), "large": CitySpec(users=50_000, places=50_000, noise=1)}


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def train(city: CitySpec, folder: Path, options: list[str]) -> dict[str, float]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    events, places = simulate_city(city, 0, seed=0)
    events.to_parquet(folder / "events.parquet")
    places.to_parquet(folder / "places.parquet")
    command = [sys.executable, "-m", "chaml.flows.cli", "train", "events.parquet", "--places", "places.parquet"]
    before = cpu_seconds_of_children()
    subprocess.run([*command, "--home", "home", *options], cwd=folder, stdout=sys.stderr, check=True)
    return {"events": len(events), "places": len(places), "cpu_seconds": round(cpu_seconds_of_children() - before)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_intermixed_args()
    sizes = {name: train(city, arguments.work / name, arguments.options) for name, city in CITIES.items()}
    print(json.dumps(sizes | {"ratio": round(sizes["large"]["cpu_seconds"] / sizes["small"]["cpu_seconds"], 2)}))


if __name__ == "__main__":
    main()
