"""Play the last nights of a log against running servers, with bad exports, kills and housekeeping on some of them.

    python benchmarks/soak.py EVENTS.parquet WORK_DIR [--nights 60] [-- OPTIONS FOR chaml train]

EVENTS has city, user_id, poi_id, timestamp, lat and lon. `chaml up` and `chaml serve` run throughout. Each night the
log so far is refreshed, and on a few it is trained on. The next day's visits are then asked of the HTTP server, and
of the first night's model. The last line is JSON.
"""

import argparse
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from click.testing import CliRunner
from mlflow import MlflowClient

import faults
from chaml.flows.cli.main import main as chaml
from chaml_core.api import load_model

CHAML, DAY = [sys.executable, "-m", "chaml.flows.cli"], pd.Timedelta(days=1)
BAD_EXPORTS = {
    6: faults.bot,
    12: faults.a_tenth_of_the_large_cities,
    17: faults.empty,
    22: faults.cut_off,
    28: faults.moved_places,
    37: faults.dates_only,
    44: faults.shuffled_places,
}
FUTURE_ROW_FROM = 3  # it stays in the log
TRAININGS = {2: [], 12: ["--steps", "60"], 25: ["--steps", "1"], 33: [], 34: ["--set", "curriculum.pacing=linear"]}
BAD_SETTINGS = {25}
KILLED_REFRESHES, KILLED_TRAININGS = {9: 0.7, 19: 0.8, 41: 0.9}, {33: 0.5}  # night -> at this share of its time
TIMED, GARBAGE_COLLECTED, ALIAS_MOVED, CHAMPION_DELETED = {1, 4, 5}, 15, 31, 47


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(*arguments: object) -> Iterator[None]:
    with subprocess.Popen([*CHAML, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            if not any("Ctrl-C" in line for line in process.stdout):
                sys.exit(f"chaml {arguments[0]} did not start")
            yield
        finally:
            process.send_signal(signal.SIGINT)


def seconds_of(*arguments: object, kill_after: float | None = None) -> float:
    """The whole command, in a process of its own."""
    start = time.monotonic()
    try:
        subprocess.run([*CHAML, *map(str, arguments)], check=True, timeout=kill_after, capture_output=True)
    except subprocess.TimeoutExpired:
        print(f"killed chaml {arguments[0]}", file=sys.stderr)
    return time.monotonic() - start


def status_of(*arguments: object) -> int:
    """In this process, which saves the imports."""
    done = CliRunner().invoke(chaml, list(map(str, arguments)), catch_exceptions=False)
    said = done.stdout if done.exit_code == 0 else done.stderr.partition("Error: ")[2]
    print(
        *(line[:220] for line in said.splitlines() if "promoted" in line or done.exit_code), sep="\n", file=sys.stderr
    )
    return done.exit_code


def gains(asked: pd.DataFrame, lists: pd.DataFrame) -> np.ndarray:
    rank = asked.merge(lists, how="left", on=["request_id", "poi_id"])["rank"].astype(float).fillna(np.inf)
    return (1 / np.log2(rank + 1)).to_numpy()


class Soak:
    def __init__(self, events: pd.DataFrame, work: Path, nights: int, options: list[str]) -> None:
        events = events.sort_values("timestamp", kind="stable", ignore_index=True)
        first_visit = events.groupby(["city", "user_id"])["timestamp"].transform("min")
        self.events, self.requests = events, events[events["timestamp"] > first_visit]
        self.start = events["timestamp"].max().floor("D") - (nights + 1) * DAY
        self.home, self.log, self.frozen = work / "home", work / "events.parquet", work / "frozen"
        self.options, self.port = options, free_port()
        self.training_seconds, self.refresh_seconds = 0.0, []

    def export(self, night: int) -> None:
        end = self.start + night * DAY
        log = self.events[self.events["timestamp"] < end]
        log = BAD_EXPORTS[night](log, end - DAY) if night in BAD_EXPORTS else log
        (faults.future_row(log, end) if night >= FUTURE_ROW_FROM else log).to_parquet(self.log, index=False)

    def first_night(self) -> None:
        # In a home of its own, so that the timed training finds the loops compiled and nothing else.
        seconds_of("train", self.log, "--steps", 2, "--home", self.home.with_name("warm-up"))
        self.training_seconds = seconds_of("train", self.log, "--export", self.frozen, *self.options)
        store = f"sqlite:///{self.home}/mlflow.db"
        self.registry = MlflowClient(store, store)

    def champion(self) -> int:
        return int(self.registry.get_model_version_by_alias("chaml", "champion").version)

    def housekeeping(self, night: int) -> None:
        """What people do in MLflow."""
        if night == GARBAGE_COLLECTED:
            for version in self.registry.search_model_versions("name = 'chaml'"):
                self.registry.delete_run(version.run_id)
            store = self.registry.tracking_uri
            collect = ["mlflow", "gc", "--backend-store-uri", store, "--tracking-uri", store]
            subprocess.run([sys.executable, "-m", *collect], check=True, capture_output=True)
        if night == ALIAS_MOVED:
            oldest = min(int(version.version) for version in self.registry.search_model_versions("name = 'chaml'"))
            self.registry.set_registered_model_alias("chaml", "champion", str(oldest))
        if night == CHAMPION_DELETED:
            self.registry.delete_model_version("chaml", str(self.champion()))
        if night in (ALIAS_MOVED, CHAMPION_DELETED) and status_of("rollback"):
            sys.exit("chaml rollback failed")

    def night(self, night: int) -> dict[str, object]:
        self.export(night)
        self.housekeeping(night)
        before = self.champion()
        if night in KILLED_REFRESHES:
            seconds_of("refresh", self.log, kill_after=KILLED_REFRESHES[night] * np.median(self.refresh_seconds))
        if night in TIMED:
            self.refresh_seconds.append(seconds_of("refresh", self.log))
        failed = status_of("refresh", self.log) != 0
        refreshed = self.champion()
        if night in TRAININGS:
            command = "train", self.log, *self.options, *TRAININGS[night]
            if night in KILLED_TRAININGS:
                seconds_of(*command, kill_after=KILLED_TRAININGS[night] * self.training_seconds)
            failed |= status_of(*command) != 0
        is_bad = night in BAD_EXPORTS
        promoted_bad = self.champion() != (before if is_bad else refreshed) and (is_bad or night in BAD_SETTINGS)
        found = {"night": night, "bad_export": is_bad, "failed": failed, "bad_model_promoted": promoted_bad}
        return found | {"champion": self.champion(), "age_nights": self.age(night), "home_mb": self.home_mb()}

    def age(self, night: int) -> int:
        """The whole days of events that the champion lacks."""
        folder = self.registry.get_model_version_download_uri("chaml", str(self.champion())).removeprefix("file://")
        last_us = json.loads(next(Path(folder).rglob("model.json")).read_bytes())["last_event_us"]
        return (self.start + night * DAY - pd.Timestamp(last_us, unit="us", tz="UTC")) // DAY

    def home_mb(self) -> int:
        files = (path.stat() for path in self.home.rglob("*") if path.is_file())
        return round(sum({stat.st_ino: stat.st_size for stat in files}.values()) / 1e6)

    def next_day(self, night: int) -> pd.DataFrame:
        times = self.requests["timestamp"] - (self.start + night * DAY)
        asked = self.requests[(times >= 0 * DAY) & (times < DAY)]
        return asked.assign(request_id=asked.index.astype(str))

    def served(self, asked: pd.DataFrame) -> pd.DataFrame:
        visits = self.events[self.events["user_id"].isin(asked["user_id"])]
        visits = visits.assign(timestamp=visits["timestamp"].map(pd.Timestamp.isoformat))
        of_user = {
            key: rows.drop(columns="user_id").to_dict("records") for key, rows in visits.groupby(["city", "user_id"])
        }
        records = []
        for row in asked.itertuples():
            when = row.timestamp.isoformat()
            history = [visit for visit in of_user[row.city, row.user_id] if visit["timestamp"] < when]
            records.append({"request_id": row.request_id, "city": row.city, "timestamp": when, "history": history})

        def post(rows: list[dict]) -> dict:
            url, body = f"http://127.0.0.1:{self.port}/invocations", {"dataframe_records": rows}
            return httpx.post(url, json=body, timeout=120, trust_env=False).raise_for_status().json()

        deadline = time.monotonic() + 30
        while post(records[:1])["model_version"] != str(self.champion()):
            if time.monotonic() > deadline:
                sys.exit("The server did not follow the champion within 30 seconds.")
            time.sleep(0.2)
        parts = (post(records[at : at + 100])["predictions"] for at in range(0, len(records), 100))
        return pd.concat(map(pd.DataFrame, parts))


def summary(soak: Soak, nights: pd.DataFrame, asked: pd.DataFrame, served: pd.DataFrame) -> dict[str, object]:
    frozen = load_model(soak.frozen).recommend(soak.events, asked[["request_id", "city", "user_id", "timestamp"]])
    clean, bad = nights[~nights["bad_export"]], nights[nights["bad_export"]]
    refresh_seconds = float(np.median(soak.refresh_seconds))
    return {
        "bad_models_promoted": int(nights["bad_model_promoted"].sum()),
        "bad_exports_that_failed_the_run": f"{bad['failed'].sum()} of {len(bad)}",
        "clean_nights_that_failed": clean["night"][clean["failed"]].tolist(),
        "greatest_age_after_a_clean_night": int(clean["age_nights"].max()),
        "requests": len(asked),
        "ndcg_at_10_served": round(gains(asked, served).mean(), 4),
        "ndcg_at_10_frozen": round(gains(asked, frozen).mean(), 4),
        "home_mb_by_night": {row.night: row.home_mb for row in nights.itertuples() if row.night % 5 == 0},
        "training_seconds": round(soak.training_seconds, 1),
        "refresh_seconds": round(refresh_seconds, 1),
        "refresh_share": round(refresh_seconds / soak.training_seconds, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--nights", type=int, default=60)
    parser.add_argument("options", nargs="*")
    arguments, prefect_port = parser.parse_intermixed_args(), free_port()
    arguments.work.mkdir(parents=True)
    soak = Soak(pd.read_parquet(arguments.events), arguments.work.absolute(), arguments.nights, arguments.options)
    logging.getLogger("chaml").setLevel(logging.ERROR)
    soak.export(0)
    os.environ |= {"CHAML_HOME": str(soak.home), "PREFECT_HOME": str(soak.home.parent / "prefect-client")}
    unscheduled = "--cron", "0 0 29 2 *", "--refresh-cron", "off"
    with running("up", soak.log, *unscheduled, "--prefect-port", prefect_port, "--mlflow-port", free_port()):
        os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{prefect_port}/api"
        os.environ["PREFECT_API_AUTH_STRING"] = (soak.home / "password").read_text().strip()
        soak.first_night()
        with running("serve", "--port", soak.port):
            nights, asked, served = [], [], []
            for night in range(1, arguments.nights + 1):
                nights.append(soak.night(night))
                asked.append(soak.next_day(night))
                served.append(soak.served(asked[-1]))
                print(nights[-1], file=sys.stderr, flush=True)
    print(json.dumps(summary(soak, pd.DataFrame(nights), pd.concat(asked), pd.concat(served))))


if __name__ == "__main__":
    main()
