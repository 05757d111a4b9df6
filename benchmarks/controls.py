"""Can a study find a difference that is there, and does it find none where there is none?

    python benchmarks/controls.py WORK_DIR [--seeds 5] [--steps 120] [--adaptation-steps 300]

Three studies of the default recommender on simulated cities:

adaptation      Meta-learning less pooled weights with no adapting. Half of the cities have one custom and half the
                opposite, which no statistic of a city gives away.
curriculum      The teachers' order less no curriculum. Half of the base cities are spoiled, by noise or by bots.
same_settings   One row less the same row on other seeds.

The last line is JSON with each difference in NDCG@10 on the target cities, and its 95% interval.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compared import compare

from chaml_core.data.simulator import CitySpec, simulate

CUSTOM = 4
SETTINGS = {
    "samples.cut": "2024-04-01",
    "meta.validations": 1,
    "meta.user_batch": 64,
    "relational": {"hidden": 64, "episodes": 12, "query_requests": 128, "support_requests": 128},
}


def town(**traits: float) -> CitySpec:
    return CitySpec(**{"users": 200, "places": 150, "noise": 0.8, "events_a_user": 12} | traits)


def difference(
    folder: Path, base: Sequence[CitySpec], others: Sequence[CitySpec], rows: dict[str, Any], options: list[str]
) -> dict[str, float]:
    """The second row less the first. The first of `others` validates, and the rest are targets."""
    names = [f"Simulated {number}" for number in range(1, len(base) + len(others) + 1)]
    roles = {"base": names[: len(base)], "valid": [names[len(base)]], "target": names[len(base) + 1 :]}
    study = {"settings": SETTINGS | {"roles": roles, "start_from": "random"}, "rows": rows}
    return compare(folder, simulate([*base, *others]), study, options)[list(rows)[1]]["difference"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", default="5")
    parser.add_argument("--steps", default="120")
    parser.add_argument("--adaptation-steps", default="300", help="more, since adapting must itself be learnt")
    arguments = parser.parse_args()
    work, options = arguments.work.absolute(), ["--seeds", arguments.seeds, "--steps", arguments.steps]

    opposites = [town(custom=CUSTOM), town(custom=-CUSTOM)]
    rows = {
        "pooled, not adapted": {"transfer": "pooled", "adaptation": "none"},
        "meta-learned": {"transfer": "maml", "adapt.rate": 0.3},
    }
    longer = ["--seeds", arguments.seeds, "--steps", arguments.adaptation_steps]
    found = {"adaptation": difference(work / "adaptation", opposites * 4, [town(), *opposites * 4], rows, longer)}

    spoiled, others = [*[town()] * 4, *[town(noise=8)] * 2, *[town(bots=0.8)] * 2], [town()] * 5
    plain = {"transfer": "haml"}
    rows = {"no curriculum": plain, "easiest first": {"transfer": "chaml", "curriculum.switch_at": 0.5}}
    found["curriculum"] = difference(work / "curriculum", spoiled, others, rows, options)

    rows = {"no curriculum": plain, "on other seeds": plain | {"seed_offset": 100}}
    found["same_settings"] = difference(work / "same-settings", spoiled, others, rows, options)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
