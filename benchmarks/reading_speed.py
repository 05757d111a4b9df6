"""Time the reading of a large made-up log, here and under another installation, such as an earlier release's.

    python benchmarks/reading_speed.py WORK_DIR --against OTHER/.venv/bin/python [--events 11000000] [--places]

The log has 115 cities, ten events a user and five a place, and one row in a hundred is sent again. Each reading
runs in a process of its own, and the installations take turns. The last line is JSON.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import duckdb

PLACES = """
SELECT 'p' || i AS poi_id, 'City ' || i % 115 AS city, 'kind ' || hash(i, 1) % 200 AS category,
    32 + i % 115 // 12 + hash(i, 2) % 20000 / 1e5 AS lat, -112 + 2 * (i % 115 % 12) + hash(i, 3) % 20000 / 1e5 AS lon
FROM range($places) AS _(i)
"""
EVENTS = """
SELECT 'u' || visit // 10 AS user_id, places.*,
    to_timestamp(1704117600 + hash(visit, 4) % 120 * 86400 + hash(visit, 5) % 50000 + 2 * (i - visit)) AS timestamp
FROM (SELECT i, i - (i % 100 = 99)::INTEGER AS visit FROM range($events) AS _(i))
JOIN places ON poi_id = 'p' || hash(visit, 6) % ($places // 115) * 115 + visit // 10 % 115
"""
READ = """
import json, resource, sys, time
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
wall, cpu = time.monotonic(), time.process_time()
with read_events([sys.argv[1]], ReadConfig(places=sys.argv[2] or None)) as log:
    wall, cpu, peak = time.monotonic() - wall, time.process_time() - cpu, resource.getrusage(0).ru_maxrss
print(json.dumps({"seconds": wall, "cpu_seconds": cpu, "peak_gb": peak / 1e6, "events": log.report.events}))
"""


def write_log(folder: Path, events: int) -> None:
    folder.mkdir(parents=True)
    with duckdb.connect() as connection:
        connection.execute(f"CREATE TABLE places AS {PLACES}", {"places": events // 5})
        connection.table("places").write_parquet(str(folder / "places.parquet"))
        rows = connection.sql(EVENTS, params={"events": events, "places": events // 5})
        rows.write_parquet(str(folder / "events.parquet"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--against", required=True)
    parser.add_argument("--events", type=int, default=11_000_000)
    parser.add_argument("--places", action="store_true", help="Give the place table too.")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    folder = arguments.work.absolute() / str(arguments.events)
    if not folder.exists():
        write_log(folder, arguments.events)
    files = ["events.parquet", "places.parquet" if arguments.places else ""]
    runs: dict[str, list[dict[str, float]]] = {"other": [], "this": []}
    for _ in range(arguments.rounds):
        for name, python in (("other", arguments.against), ("this", sys.executable)):
            runs[name].append(json.loads(subprocess.check_output([python, "-c", READ, *files], cwd=folder)))
            print(name, runs[name][-1], flush=True)
    ratios = {
        unit: sum(run[unit] for run in runs["this"]) / sum(run[unit] for run in runs["other"])
        for unit in ("seconds", "cpu_seconds")
    }
    print(json.dumps({"runs": runs, "ratios": ratios}))


if __name__ == "__main__":
    main()
