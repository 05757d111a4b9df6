"""The paper's Table 2 and ablations under its own split and metric, with the same tuning for every method.

    python benchmarks/paper_table.py WORK_DIR (SET_DIR | map-small | many-cities) [--steps 400] [--seeds 3]

SET_DIR holds events.parquet, and split.json with the lists `base`, `valid` and `target`. The other two are simulated:
cities of MapSmall's size, and 72 small base cities. Each row tries the same rates with seed 1 and stops early. So does
each way of adapting its weights. The validation cities choose, and the target cities are ranked once for each seed.
Finished runs in WORK_DIR are reused. The last line is JSON.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from paper_runs import FINETUNE, LOCAL, UNADAPTED, Experiment, Row, RowResult
from tabulate import tabulate

from chaml_core.data.simulator import CitySpec, simulate
from chaml_core.evaluation.intervals import over_users_and_seeds
from chaml_core.ranking.metrics import METRICS

PAPERS_METRICS = ["hr_at_5", "hr_at_10", "ndcg_at_5", "ndcg_at_10"]
BASELINES = ["neumf", "hgn", "atst-lstm", "plspl", "imtl"]
EVERY_WAY = UNADAPTED, LOCAL, FINETUNE
CHAML = {"pretraining": "chaml", "meta.patience": 0}  # half of its steps come before it has seen every city
ROWS = {
    "chaml": Row(CHAML, EVERY_WAY),
    "haml": Row({"pretraining": "haml"}, [LOCAL]),
    "hard-city": Row({"pretraining": "hard-city"}, [LOCAL]),
    "hard-user": Row({"pretraining": "hard-user"}, [LOCAL]),
    "maml": Row({"pretraining": "maml"}, EVERY_WAY),
    "maml, no distance": Row({"pretraining": "maml", "din.distance": False}, [LOCAL]),
    "chaml, 1 city": Row(CHAML | {"meta.city_batch": 1}, [LOCAL]),
    "s2meta": Row({"transfer": "s2meta"}, ["s2meta"]),
    "pooled": Row({"pretraining": "pooled"}, EVERY_WAY),
    "relay": Row({"pretraining": "relay"}, EVERY_WAY),
    "random": Row({"pretraining": "none"}, [FINETUNE]),
    **{f"{name} relay": Row({"recommender": name, "pretraining": "relay"}, [FINETUNE]) for name in BASELINES},
    **{f"{name} random": Row({"recommender": name, "pretraining": "none"}, [FINETUNE]) for name in BASELINES},
}
OF_DIN = ["chaml", "haml", "maml", "maml, no distance", "s2meta", "pooled", "relay", "random"]
ROWS_OF_SET = {
    "real": [*OF_DIN, *(name for name in ROWS if name.endswith((" relay", " random")))],
    "map-small": ["hard-city", "hard-user", *(name for name in OF_DIN if name != "s2meta"), "chaml, 1 city"],
    "many-cities": ["chaml", "haml"],
}
DIFFERENCES = [
    (("relay", FINETUNE), ("random", FINETUNE)),
    *(((f"{name} relay", FINETUNE), (f"{name} random", FINETUNE)) for name in BASELINES),
    *(((row, LOCAL), (other, FINETUNE)) for row in ("maml", "chaml") for other in ("relay", "pooled")),
    *(((row, LOCAL), ("maml", LOCAL)) for row in ("haml", "hard-city", "hard-user")),
    *(((row, FINETUNE), (other, FINETUNE)) for row in ("maml", "chaml") for other in ("relay", "pooled")),
    (("maml", LOCAL), ("pooled", LOCAL)),
    (("s2meta", "s2meta"), ("relay", FINETUNE)),
    (("chaml", LOCAL), ("s2meta", "s2meta")),
    (("maml", LOCAL), ("maml, no distance", LOCAL)),
    (("chaml", LOCAL), ("haml", LOCAL)),
    (("chaml", LOCAL), ("chaml, 1 city", LOCAL)),
    *(((row, way), (row, UNADAPTED)) for row in ("relay", "pooled", "maml", "chaml") for way in (LOCAL, FINETUNE)),
]


def simulated_set(name: str, folder: Path) -> Path:
    """About three users in four have the eight records that the paper's split needs."""
    count, users, places = (8, 27_000, 55_000) if name == "map-small" else (72, 250, 600)
    base = [CitySpec(users, places, noise, events_a_user=14) for noise in np.linspace(0.5, 2, count)]
    roles = {"valid": 2, "target": 4, "base": count}
    if not (folder / "split.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        simulate([CitySpec(700, 6000, 1.0, events_a_user=14)] * 6 + base).to_parquet(folder / "events.parquet")
        numbers = iter(range(1, 7 + count))
        split = {role: [f"Simulated {next(numbers)}" for _ in range(size)] for role, size in roles.items()}
        (folder / "split.json").write_text(json.dumps(split))
    return folder


def report(results: dict[str, RowResult], user: np.ndarray) -> dict[str, object]:
    ranks = {(row, way): np.array(one.ranks) for row, result in results.items() for way, one in result.ways.items()}
    lines = []
    for (row, way), rank in ranks.items():
        result, one = results[row], results[row].ways[way]
        figures = {metric: METRICS[metric](rank).mean() for metric in PAPERS_METRICS}
        tuned = {"rate": result.rate, "steps kept": result.best_steps, "stopped early": result.stopped_early}
        lines.append({"row": row, "adaptation": way} | figures | tuned | {"its rate": one.rate, "moves": one.moves})
    print(tabulate(lines, "keys", "github", floatfmt=".4g"))
    differences, gain = {}, METRICS["ndcg_at_10"]
    for first, second in (pair for pair in DIFFERENCES if set(pair) <= ranks.keys()):
        name = f"{' + '.join(first)} less {' + '.join(second)}"
        differences[name] = over_users_and_seeds(gain(ranks[first]) - gain(ranks[second]), user)
        print(f"NDCG@10, {name}: {differences[name]}")
    return {"requests": len(user), "rows": lines, "differences": {k: v.model_dump() for k, v in differences.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("set")
    parser.add_argument("--steps", type=int, default=400, help="the most that a pretraining takes")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--without", nargs="+", default=[], choices=BASELINES, help="recommenders to leave out")
    arguments = parser.parse_args()
    kind = arguments.set if arguments.set in ROWS_OF_SET else "real"
    folder = Path(arguments.set) if kind == "real" else simulated_set(kind, arguments.work / kind)
    experiment = Experiment(folder, arguments.work, arguments.steps, arguments.seeds)
    print(experiment.order_stability, flush=True)
    names = [name for name in ROWS_OF_SET[kind] if ROWS[name].settings.get("recommender") not in arguments.without]
    results = experiment.run({name: ROWS[name] for name in names})
    print(json.dumps(report(results, experiment.target_users)))


if __name__ == "__main__":
    main()
