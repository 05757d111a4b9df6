"""Base cities become starting weights, by whichever transfer method the config names."""

from collections.abc import Callable, Sequence
from pathlib import Path

from chaml_core.data.city import City
from chaml_core.models.base import Recommender, Weights
from chaml_core.pipeline.config import TrainConfig
from chaml_core.runtime.cores import one_thread
from chaml_core.transfer.config import TRANSFERS
from chaml_core.transfer.course import Course
from chaml_core.transfer.meta_loop import Validate, meta_train
from chaml_core.transfer.meta_state import MetaRecord
from chaml_core.transfer.relay import run_relay
from chaml_core.transfer.s2meta import train_s2meta


@one_thread()
def learn_start(
    recommender: Recommender,
    cities: Sequence[City],
    config: TrainConfig,
    validate: Validate,
    checkpoint: Path | None = None,
    on_validation: Callable[[MetaRecord], None] = lambda record: None,
) -> tuple[Weights, MetaRecord]:
    """Return the weights that `validate` scores best, and the record. `cities` may load each one on demand."""
    transfer = TRANSFERS[config.transfer]
    if not (transfer.relay or transfer.controllers):
        return meta_train(recommender, cities, config, validate, checkpoint, on_validation)
    sizes = [(city.name, int((city.is_support | city.is_query).sum())) for city in cities]
    course = Course(MetaRecord(cities=[name for name, _ in sizes]), config, validate, checkpoint, on_validation)
    if transfer.relay:
        run_relay(recommender, cities, [samples for _, samples in sizes], config, course)
    else:
        train_s2meta(recommender, cities, config, course)
    return course.kept["best"], course.record
