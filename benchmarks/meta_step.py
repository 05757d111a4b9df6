"""Time the paper's meta-step and ranking against a textbook DIN, on simulated cities.

    python benchmarks/meta_step.py [--rounds 15] [--dropout 0.5]

A step is 4 cities of 256 users, with 1,024 support and 1,536 query rows a city and histories of 10. Ranking is 3,000
lists of 101. The sides take turns, and each time is a median. Both draw their batches with the same code, inside the
timing. The last line is JSON.
"""

import argparse
import json
import time
from collections.abc import Callable
from itertools import count
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch.utils.flop_counter import FlopCounterMode

import textbook_din
from chaml_core.data.catalogue import Catalogue, PlaceVectors, build_city
from chaml_core.data.city import City
from chaml_core.data.clock import END_OF_TIME_US
from chaml_core.data.samples import city_histories, listed_places, mark_samples
from chaml_core.data.simulator import CitySpec, simulate
from chaml_core.ingest.events import read_events
from chaml_core.models.base import Recommender
from chaml_core.pipeline.config import TrainConfig, make_config
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.allocator import keep_freed_memory
from chaml_core.runtime.config_layers import parse_assignments
from chaml_core.runtime.core_count import core_count
from chaml_core.runtime.cores import in_parallel, one_thread
from chaml_core.runtime.hardware import has_bf16
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.maml import query_loss
from chaml_core.transfer.meta_learning import EpisodesOnDemand
from chaml_core.transfer.meta_loop import MAX_GRADIENT_NORM
from chaml_core.transfer.sampler import TaskSampler
from chaml_core.transfer.weights import trainable

CATEGORIES = [f"{number:03}" for number in range(229)]  # as many as the paper has
LISTS, LIST_LENGTH = 3000, 101
TEXTBOOK_CHUNKS = (4, 10, 40)  # lists in a batch; the textbook gets whichever is fastest
Work = Callable[[], object]


def settings(*assignments: str) -> TrainConfig:
    fixed = [
        "recipe=paper",
        "transfer=maml",
        "meta.second_order=false",
        "meta.cap_batches=false",
        "adapt.support_loss=false",
    ]
    return make_config(parse_assignments([*fixed, "samples.min_history=10", *assignments]))


def simulated_cities() -> list[tuple[City, Catalogue]]:
    events = simulate([CitySpec(1500, 5000, 1.0, events_a_user=24)] * 4)
    events = events[events.groupby("user_id")["poi_id"].transform("size") >= 18]
    events = events.assign(category=[CATEGORIES[code % len(CATEGORIES)] for code in pd.factorize(events["poi_id"])[0]])
    config, hashed = settings(), PlaceVectors(pa.array([], pa.string()), torch.empty(0, 50), 0)
    with read_events([events], config.reading) as log:
        tables = {
            name: (
                mark_samples(rows, config.samples, END_OF_TIME_US, is_base=True),
                listed_places(log.connection, name),
            )
            for name, rows in city_histories(log.connection)
        }
    return [build_city(name, *parts, hashed, CATEGORIES) for name, parts in tables.items()]


def recommender_and_sampler(cities: list[City], config: TrainConfig) -> tuple[Recommender, TaskSampler]:
    recommender = config.parts.model.recommender.build(len(CATEGORIES))
    episodes = EpisodesOnDemand(recommender, cities, config.seed)
    return recommender, config.parts.pretraining.sampler(episodes, lambda step: len(cities))


def tuned_step(cities: list[City], config: TrainConfig) -> Work:
    learner, steps = config.parts.pretraining.learner(*recommender_and_sampler(cities, config)), count()
    return one_thread()(lambda: learner.step(next(steps)))


def textbook_step(cities: list[City], config: TrainConfig) -> Work:
    (recommender, sampler), rng = recommender_and_sampler(cities, config), make_rng("textbook")
    weights = trainable(recommender.initial_weights(rng))
    optimiser = torch.optim.Adam(weights.values(), config.meta.rate)

    def step() -> None:
        optimiser.zero_grad()
        for task in sampler.random_tasks(0, rng):
            episode = sampler.episodes[task.city][task.episode]
            support, query = episode.support(task.users, rng), episode.query(task.users, rng)
            assert support and (2 * len(support), 2 * len(query), query.inputs.is_real.shape[1]) == (1024, 1536, 10)
            rate, dropout, order = config.adapt.rate, config.din.dropout, config.meta.second_order
            textbook_din.add_meta_gradient(weights, support, query, rate, dropout, second_order=order)
        torch.nn.utils.clip_grad_norm_(weights.values(), MAX_GRADIENT_NORM)
        optimiser.step()

    return step


class Ranking:
    def __init__(self, city: City, catalogue: Catalogue, config: TrainConfig) -> None:
        recommender, rng = config.parts.model.recommender.build(len(CATEGORIES)), make_rng("ranking")
        weights, statistics = recommender.initial_weights(rng), recommender.statistics(city)
        self.model = CityModel(catalogue, {}, city.name, recommender, weights, statistics, 0, LIST_LENGTH)
        self.visits, self.requests = city.visits, city.visits.requests[city.is_query.nonzero()[:LISTS, 0]]
        self.places = torch.randint(len(catalogue), (LISTS, LIST_LENGTH), generator=rng)

    @one_thread()
    def tuned(self) -> torch.Tensor:
        return self.model.score_lists(self.visits, self.requests, self.places).argsort(descending=True)

    @torch.no_grad()
    def textbook(self, chunk: int, lists: int = LISTS) -> torch.Tensor:
        model, scores = self.model, []
        for part in (slice(start, start + chunk) for start in range(0, lists, chunk)):
            inputs = model.recommender.inputs(model.statistics, self.visits, self.requests[part], self.places[part])
            scores.append(textbook_din.scores(model.weights, inputs))
        return torch.cat(scores).argsort(descending=True)


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(sides: dict[str, Work], rounds: int) -> dict[str, float]:
    """The first round warms up."""
    timed = [{name: seconds(work) for name, work in sides.items()} for _ in range(rounds + 1)][1:]
    medians = {name: median(times[name] for times in timed) for name in sides}
    print("\n".join(f"{name:<28}{value:8.3f} s" for name, value in medians.items()), flush=True)
    return medians


@one_thread()
def peak_flops() -> float:
    """The best rate of large fp32 matrix products, one on each core, by PyTorch or by NumPy."""
    matrix, cores = torch.randn(1024, 1024), core_count()

    def products(square: torch.Tensor | np.ndarray) -> float:
        return seconds(lambda: list(in_parallel(lambda _: [square @ square for _ in range(4)], range(cores))))

    return 4 * cores * 2 * 1024**3 / min(products(square) for square in [matrix, matrix.numpy()] * 5)


def tuned_flops(city: City, ranking: Ranking, config: TrainConfig) -> tuple[int, int]:
    """In the matrix products that the tuned side really does: for a step, and for the ranking."""
    recommender, rng = ranking.model.recommender, make_rng("flops")
    (episode,), users = recommender.episodes(city, 0), torch.arange(config.meta.user_batch)
    batches = episode.support(users, rng), episode.query(users, rng)
    with FlopCounterMode(display=False) as of_task:
        weights = trainable(ranking.model.weights)
        query_loss(recommender, weights, *batches, config.adapt, second_order=False, rng=rng)[0].backward()
    with FlopCounterMode(display=False) as of_lists:
        ranking.model.score(ranking.visits, ranking.requests[:20], ranking.places[:20])
    return of_task.get_total_flops() * config.meta.city_batch, of_lists.get_total_flops() * LISTS // 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=15, help="turns at the step; ranking gets a fifth as many")
    parser.add_argument("--dropout", type=float, default=0.5, help="on both sides; 0.5 is the authors'")
    arguments = parser.parse_args()
    keep_freed_memory()  # as the command does, and for both sides
    built, dropout = simulated_cities(), f"din.dropout={arguments.dropout}"
    cities, precisions = [city for city, _ in built], ["fp32", "bf16"] if has_bf16("cpu") else ["fp32"]
    first_order, second_order = settings(dropout), settings(dropout, "meta.second_order=true")

    sides = {"step, textbook": textbook_step(cities, first_order)}
    sides |= {f"step, {name}": tuned_step(cities, settings(dropout, f"precision={name}")) for name in precisions}
    sides["second order, textbook"] = textbook_step(cities, second_order)
    sides["second order, fp32"] = tuned_step(cities, second_order)
    times = in_turns(sides, arguments.rounds)

    rankings = {name: Ranking(*built[0], settings(dropout, f"precision={name}")) for name in precisions}
    exact = rankings["fp32"]
    chunk = min(TEXTBOOK_CHUNKS, key=lambda size: min(seconds(lambda: exact.textbook(size, 120)) for _ in range(2)))
    sides = {"ranking, textbook": lambda: exact.textbook(chunk)}
    sides |= {f"ranking, {name}": ranking.tuned for name, ranking in rankings.items()}
    times |= in_turns(sides, max(arguments.rounds // 5, 1))

    # The counter cannot see products that NumPy does. Under bf16, PyTorch does them all.
    counted = Ranking(*built[0], settings(dropout, "precision=bf16"))
    peak, (step_flops, ranking_flops) = peak_flops(), tuned_flops(cities[0], counted, first_order)
    figures = {
        "step_speedup_fp32": times["step, textbook"] / times["step, fp32"],
        "step_speedup_bf16": times["step, textbook"] / times["step, bf16"] if "bf16" in precisions else None,
        "ranking_speedup_fp32": times["ranking, textbook"] / times["ranking, fp32"],
        "ranking_speedup": times["ranking, textbook"] / min(times[f"ranking, {name}"] for name in precisions),
        "second_order_speedup_fp32": times["second order, textbook"] / times["second order, fp32"],
        "peak_gflops_fp32": peak / 1e9,
        "step_share_of_peak": step_flops / times["step, fp32"] / peak,
        "ranking_share_of_peak": ranking_flops / times["ranking, fp32"] / peak,
    }
    print(json.dumps({name: value and round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
