"""A release's lists from every stored model, for the requests that take other paths than the usual one."""

import shutil

import pandas as pd
from released.support import STORED

from chaml_core.api import load_model
from helpers import last_requests, small_cities
from pipeline.support import settings

CITY, OTHER_CITY, SHORTLIST = "Simulated 5", "Simulated 1", 12
EVERY_PLACE = 1000
LATER = pd.Timestamp("2024-05-02T18:00Z")


def events_with_a_home():
    """One user goes to one place every evening, which makes it the city's most visited."""
    events = small_cities().query("city in [@CITY, @OTHER_CITY]").groupby("city").head(200)
    first = events[events["city"] == CITY].iloc[0]
    evenings = pd.date_range("2024-02-01T05:30Z", periods=40, freq="D", unit=events["timestamp"].dt.unit)
    home = first.to_dict() | {"poi_id": "a-home", "category": "Homes", "lat": first["lat"] + 0.002}
    return pd.concat([events, pd.DataFrame(home | {"timestamp": evenings})], ignore_index=True)


def write_model(services, target):
    folder = services.home.parent
    events_with_a_home().to_parquet(folder / "with-a-home.parquet")
    options = settings("steps=20", f"roles.base=[{OTHER_CITY}]", "roles.valid=[]", f"ranking.shortlist={SHORTLIST}")
    services.chaml("train", folder / "with-a-home.parquet", *options, "--export", folder / "exported")
    shutil.copytree(folder / "exported", target)


def history_and_requests():
    events = events_with_a_home()
    home = events.iloc[-1]
    usual = last_requests(events[events["user_id"] != home["user_id"]], 2)
    regular, traveller = usual["user_id"].iloc[0], events[events["city"] == OTHER_CITY]["user_id"].iloc[0]
    explored = events[events["user_id"] == regular].tail(3).assign(user_id="explorer")
    explored.iloc[-1, explored.columns.get_loc("poi_id")] = "only-in-the-history"
    history = pd.concat([events, explored], ignore_index=True)

    at_the_home = {"user_lat": home["lat"], "user_lon": home["lon"]}
    cases = {
        "no history": {"user_id": "newcomer"},
        "no history, with a position": {"user_id": "newcomer"} | at_the_home,
        "no history, in a base city": {"user_id": "newcomer", "city": OTHER_CITY},
        "history in another city": {"user_id": traveller},
        "history only later": {"user_id": regular, "timestamp": pd.Timestamp("2023-12-01T18:00Z")},
        "a place that only the history knows": {"user_id": "explorer"},
        "the home's resident": {"user_id": home["user_id"]},
        "a stranger at the home": {"user_id": regular} | at_the_home,
    }
    rows = [{"request_id": name, "city": CITY, "timestamp": LATER} | case for name, case in cases.items()]
    requests = pd.concat([usual, pd.DataFrame(rows)], ignore_index=True)
    return history[history["user_id"].isin(requests["user_id"])], requests


def write_lists(folder):
    history, requests = history_and_requests()
    history.to_parquet(folder / "history.parquet", index=False)
    requests.to_parquet(folder / "requests.parquet", index=False)
    lists = []
    for manifest in sorted(STORED.glob("*/*/model.json")):
        model, name = load_model(manifest.parent), manifest.parent.relative_to(STORED).as_posix()
        # Without a shortlist, a shorter list is only the start of the longest.
        lengths = [5, SHORTLIST, EVERY_PLACE] if name.startswith("release-") else [EVERY_PLACE]
        lists += [model.recommend(history, requests, k=k).assign(model=name, k=k) for k in lengths]
    pd.concat(lists).to_parquet(folder / "lists.parquet", index=False, compression="zstd")
