"""Has the installed chaml write a small home, and packs it: python tests/stored/record_home.py ARCHIVE.tar.xz

The home has deployments, a forgotten user, a training on a log with a bot, a refresh, and a refresh that is held for a
second bot. The events are simulated.
"""

import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd

import chaml_core
from chaml_core.data.simulator import CitySpec, simulate

FOLDER = Path("/tmp/chaml-release")  # the home records this path, so it must say nothing of the machine
BOT, LATER_BOT, FORGOTTEN = "bot_<o'neil>_77310", "-77311", "leaver-77312"
SETTINGS = [
    *("steps=20", "meta.validations=2", "samples.cut=2024-03-20", "relational.episodes=4", "relational.hidden=16"),
    *("teachers.budget=0.1", "gate.min_requests=10"),
    *("roles.base=[Simulated 1]", "roles.valid=[Simulated 2]", "roles.target=[Simulated 3]"),
]


def bot(events, name, city):
    rows = events[events["city"] == city].sample(600, replace=True, random_state=0)
    return rows.assign(user_id=name, timestamp=rows["timestamp"].min() + pd.to_timedelta(range(600), "min"))


def write_events():
    events = simulate([CitySpec(users, 40, 0.8, events_a_user=16) for users in (30, 20, 20)])
    events = events.round(dict.fromkeys(["lat", "lon", "user_lat", "user_lon"], 5))
    events["user_id"] = events["user_id"].replace(events["user_id"].iloc[0], FORGOTTEN)
    events["timestamp"] = pd.to_datetime(events["timestamp"], utc=True)
    events = pd.concat([events, bot(events, BOT, "Simulated 1")])
    events[events["timestamp"] < "2024-04-05"].to_csv(FOLDER / "earlier.csv", index=False)
    events.to_csv(FOLDER / "events.csv", index=False)
    bot(events, LATER_BOT, "Simulated 2").to_csv(FOLDER / "bot.csv", index=False)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def write_home():
    settings = [word for setting in SETTINGS for word in ("--set", setting)]
    chaml, ports = [sys.executable, "-m", "chaml.flows.cli"], [free_port(), free_port()]
    os.chdir(FOLDER)
    os.environ["CHAML_HOME"] = "home"
    up = ["up", "events.csv", "--cron", "0 0 29 2 *", "--refresh-cron", "0 1 29 2 *", *settings]
    up += ["--prefect-port", ports[0], "--mlflow-port", ports[1]]
    with subprocess.Popen([*chaml, *up], stdout=subprocess.PIPE, text=True) as servers:
        try:
            assert any("Ctrl-C" in line for line in servers.stdout)
            served = os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{ports[0]}/api"}
            subprocess.run([*chaml, "forget", FORGOTTEN], check=True)
            subprocess.run([*chaml, "train", "earlier.csv", *settings], check=True, env=served)
            subprocess.run([*chaml, "refresh", "events.csv"], check=True, env=served)
            # Through the worker, so that the failure and its traceback reach the logs.
            run = ["deployment", "run", "chaml-refresh/refresh", "--watch", "--watch-interval", "1"]
            run += ["-p", f'events=["{FOLDER}/events.csv", "{FOLDER}/bot.csv"]']
            assert subprocess.run([sys.executable, "-m", "prefect", *run], env=served).returncode
        finally:
            servers.send_signal(signal.SIGTERM)


def trim(home):
    """Keep only one copy of the events in the cache, and no scheduled run, which would one day start in a test."""
    for path in set(home.glob("cache/*")) - {min(home.glob("cache/events-*/"))}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.rmtree(home / "prefect/ui", ignore_errors=True)
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as db, db:
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("DELETE FROM flow_run WHERE state_type = 'SCHEDULED'")


def replace_text(folder, old, new):
    for path in sorted(folder.rglob("*")):
        if path.suffix == ".db":
            with closing(sqlite3.connect(path, isolation_level=None)) as db:
                columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type='table'"
                for table, column in db.execute(columns).fetchall():
                    change = f'"{column}" = replace("{column}", :old, :new) WHERE instr("{column}", :old)'
                    db.execute(f'UPDATE "{table}" SET {change}', {"old": old, "new": new})
                db.execute("VACUUM")  # free pages would keep the old text
        elif path.is_file() and path.suffix in (".yaml", ".json", ".html", ".txt", ".log", ""):
            path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def pack(archive):
    packages, checkout = Path(pd.__file__).parents[1], Path(chaml_core.__file__).parents[1]
    private = {packages: "/packages", sys.prefix: "/python", sys.base_prefix + "/lib": "/lib", checkout: "/release"}
    for path, stand_in in private.items():
        replace_text(FOLDER, str(path), stand_in)
    files = sorted((path for path in FOLDER.rglob("*") if path.is_file()), key=lambda path: (path.suffix, path.name))
    for text in (packages, checkout, f"{Path.home()}/"):
        assert not [path for path in files if str(text).encode() in path.read_bytes()], text
    with tarfile.open(archive, "w:xz") as packed:
        for path in files:
            packed.add(path, path.relative_to(FOLDER), filter=without_owner)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    FOLDER.mkdir()
    write_events()
    write_home()
    trim(FOLDER / "home")
    pack(target)
