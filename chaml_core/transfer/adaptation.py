"""Starting weights and one city's events become that city's model."""

from chaml_core.data.catalogue import Catalogue
from chaml_core.data.city import City
from chaml_core.models.base import RATE_PREFIX, Recommender, Weights
from chaml_core.models.rules import count_visits
from chaml_core.pipeline.config import TrainConfig
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.config import TRANSFERS
from chaml_core.transfer.maml import frozen, local_steps, trainable
from chaml_core.transfer.s2meta import adapt_s2meta
from chaml_core.transfer.single_city import USERS_A_STEP, fit_city


def adapt_weights(recommender: Recommender, start: Weights, city: City, config: TrainConfig) -> Weights:
    transfer, finetune = TRANSFERS[config.transfer], config.finetune
    if transfer.meta:
        rng = make_rng(config.seed, "adapt", city.name)
        support = recommender.adaptation_batch(city, rng) if config.adapt.steps else None
        return _network_of(local_steps(recommender, trainable(start), support, config.adapt))
    if transfer.controllers:
        return _network_of(adapt_s2meta(recommender, start, city, config))
    if transfer.relay:
        steps = config.share_of_steps(finetune.after_relay_budget)
        rate = ("finetune.after_relay_rate", finetune.after_relay_rate)
    elif transfer.uses_base:
        steps, rate = config.share_of_steps(finetune.budget), ("finetune.rate", finetune.rate)
    else:
        steps, rate = config.share_of_steps(finetune.scratch_budget), ("finetune.scratch_rate", finetune.scratch_rate)
    users = finetune.relay_users if transfer.relay else USERS_A_STEP
    return fit_city(recommender, start, city, steps, rate, config.seed, users=users).weights if steps else start


def _network_of(weights: Weights) -> Weights:
    """Without the learned rates and controllers, which only adapting reads."""
    return frozen({name: value for name, value in weights.items() if not name.startswith(RATE_PREFIX)})


@one_thread()
def fit_city_model(
    recommender: Recommender, start: Weights, city: City, catalogue: Catalogue, config: TrainConfig
) -> CityModel:
    """Adapt on episodes, and only then take the statistics of all events, which hold the episodes' answers."""
    weights = adapt_weights(recommender, start, city, config)
    return CityModel(
        name=city.name,
        recommender=recommender,
        weights=weights,
        catalogue=catalogue,
        statistics=recommender.statistics(city),
        counts=count_visits(city),
        last_event_us=int(city.visits.time[city.seen].max()),
        shortlist=config.ranking.shortlist,
    )
