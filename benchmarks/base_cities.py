"""Does the curriculum help only with many base cities? Run one study on simulated logs that differ in their number.

    python benchmarks/base_cities.py WORK_DIR [--base 8 72] [-- OPTIONS FOR chaml compare]

The paper's two sets have 8 and 72 base cities. Here their noise, and so their difficulty, runs evenly from 0.5 to 2.
The validation and target cities are the same in every log.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import yaml

from chaml_core.data.simulator import CitySpec, simulate

VALID, TARGET = [CitySpec(100, 150, 1.0)] * 2, [CitySpec(100, 150, 1.0)] * 6
STUDY = {
    "description": "The teachers' order and a random one against no curriculum, on simulated cities.",
    "settings": {"recipe": "paper"},
    "rows": {
        "no curriculum": {"transfer": "haml"},
        "easiest first": {},
        "random order": {"curriculum.order": "random"},
    },
}


def compare(base: int, folder: Path, options: list[str]) -> None:
    cities = [*VALID, *TARGET, *(CitySpec(200, 300, noise) for noise in np.linspace(0.5, 2, base))]
    roles = ["valid"] * len(VALID) + ["target"] * len(TARGET) + ["base"] * base
    folder.mkdir(parents=True, exist_ok=True)
    simulate(cities).to_parquet(folder / "events.parquet")
    (folder / "study.yaml").write_text(yaml.safe_dump(STUDY, sort_keys=False))
    flags = [word for number, role in enumerate(roles, 1) for word in (f"--{role}", f"Simulated {number}")]
    flags += ["--study", "study.yaml", "--home", "home", "--out", "results", "--set", "samples.cut=2024-04-01"]
    command = [sys.executable, "-m", "chaml.flows.cli", "compare", "events.parquet", *flags, *options]
    subprocess.run(command, cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--base", type=int, nargs="+", default=[8, 72])
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_intermixed_args()
    for base in arguments.base:
        print(f"\n{base} simulated base cities", flush=True)
        compare(base, arguments.work / f"{base}-base-cities", arguments.options)


if __name__ == "__main__":
    main()
