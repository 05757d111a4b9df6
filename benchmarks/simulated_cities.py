"""Plot statistics of the cities that the shipped weights are pretrained on, beside those of real ones.

    python benchmarks/simulated_cities.py OUT.png SET_DIR... [--cities 200]

The real cities are the sets' base and validation cities. The last line is JSON: for each statistic, the real cities
that lie outside the simulated range.
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from later_requests import read_set

from chaml_core.data.clock import HOUR_US
from chaml_core.serving.matching import km_between
from chaml_core.simulation.logs import simulate_city

ON_A_LOG_SCALE = "places", "visits", "km"


def statistics(events: pd.DataFrame) -> dict[str, float]:
    events = events.sort_values(["user_id", "time_us"])
    users, before = events.groupby("user_id"), events.groupby("user_id")[["time_us", "poi_id", "lat", "lon"]].shift()
    hours, moved = (events["time_us"] - before["time_us"]) / HOUR_US, events["poi_id"] != before["poi_id"]
    km, is_later = km_between(events["lat"], events["lon"], before["lat"], before["lon"]), hours.notna()
    return {
        "places that were visited": events["poi_id"].nunique(),
        "visits of the median user": users.size().median(),
        "visits of the user at 95%": users.size().quantile(0.95),
        "share of revisits": events.duplicated(["user_id", "poi_id"])[is_later].mean(),
        "share at the last place again": 1 - moved[is_later].mean(),
        "share of gaps under 3 hours": (hours[is_later] < 3).mean(),
        "share of gaps over a week": (hours[is_later] > 168).mean(),
        "km moved within 3 hours": km[moved & (hours < 3)].median(),
        "km moved after 12 hours": km[moved & (hours > 12)].median(),
        "share of the top ten places": events["poi_id"].value_counts(normalize=True).iloc[:10].sum(),
        "share of newcomers at the top place": events["poi_id"][~is_later].value_counts(normalize=True).iloc[0],
        "share at places with under 3 visitors": (events.groupby("poi_id")["user_id"].transform("nunique") < 3).mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--cities", type=int, default=200)
    arguments = parser.parse_args()
    cities = (simulate_city(number, seed=1) for number in range(arguments.cities))
    simulated = pd.DataFrame([statistics(city.events.to_pandas().query("city == @city.name")) for city in cities])
    real = {}
    for folder in arguments.sets:
        roles, _, events = read_set(folder)
        real[folder.name] = pd.DataFrame(
            [statistics(events[name].to_pandas()) for name in roles["base"] + roles["valid"]]
        )

    figure, panels = plt.subplots(3, 4, figsize=(12, 6.5), layout="constrained")
    for name, axes in zip(simulated, panels.flat, strict=True):
        values, is_log = simulated[name].dropna(), name.startswith(ON_A_LOG_SCALE)
        bins = (np.geomspace if is_log else np.linspace)(values.min(), values.max(), 20)
        height = axes.hist(values, bins, color="0.75", label=f"{arguments.cities} simulated cities")[0].max()
        for row, (source, table) in enumerate(real.items(), 1):
            axes.plot(table[name], [-0.1 * row * height] * len(table), "o", markersize=4, label=source)
        axes.set(xlabel=name, xscale="log" if is_log else "linear", yticks=[])
        axes.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(arguments.out, dpi=80)
    every = pd.concat(real.values())
    outside = ((every < simulated.min()) | (every > simulated.max())).sum()
    print(json.dumps({"real cities": len(every), "outside": outside[outside > 0].to_dict()}))


if __name__ == "__main__":
    main()
