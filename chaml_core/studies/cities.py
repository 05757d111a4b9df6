"""The cities of a study, which every run shares."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow.compute as pc

from chaml_core.data.config import Role
from chaml_core.pipeline import preparing
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.learning import validation_cities
from chaml_core.pipeline.preparing import Intake, PreparedCity
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.cache import Cache, Entry, digest_of
from chaml_core.studies.design import Design
from chaml_core.transfer.config import TRANSFERS

VALID, TARGET = "valid", "target"


@dataclass(frozen=True)
class StudyCities:
    intake: Intake
    data_digest: str
    samples: dict[str, tuple[Role, Entry]]
    ranked: dict[str, str]  # city -> VALID or TARGET, for those whose held-out requests are ranked

    @property
    def digest(self) -> str:
        return digest_of({name: (role, entry.digest) for name, (role, entry) in self.samples.items()}, self.ranked)

    def prepared(self, cache: Cache, config: TrainConfig) -> list[PreparedCity]:
        return [
            PreparedCity(name, role, entry, preparing.city_vectors(cache, entry, name, config))
            for name, (role, entry) in self.samples.items()
        ]


def study_cities(cache: Cache, events: Sequence[str], design: Design) -> StudyCities:
    """A search gets no target city at all, so nothing that it does can depend on one."""
    config = max(design.rows.values(), key=lambda row: TRANSFERS[row.transfer].uses_base)  # asks most of the roles
    read = preparing.read_cities(cache, events, config)
    intake, is_search = Intake.of(read), design.study.search is not None
    names = intake.plan.named("base", "valid") + ([] if is_search else intake.plan.named("target"))
    samples = {
        name: (preparing.role_of(intake.plan, name), preparing.city_samples(cache, read, name, config))
        for name in sorted(names)
    }
    # Only their samples are read here. Place vectors depend on the run.
    cities = [PreparedCity(name, role, entry, entry) for name, (role, entry) in samples.items()]
    try:
        ranked = {city.name: VALID for city in validation_cities(cities)}
    except ChamlError:
        if is_search or TRANSFERS[config.transfer].uses_base:
            raise
        ranked = {}
    ranked |= {c.name: TARGET for c in cities if c.role == "target" and pc.any(c.samples()["is_test"]).as_py()}
    if not is_search and TARGET not in ranked.values():
        raise ChamlError(
            "No target city has a held-out event with a history, so there is nothing to compare on. "
            "Set an earlier samples.cut, or name another city with --target."
        )
    tables = [digest for name, digest in read.files.items() if name.endswith(".parquet")]
    return StudyCities(intake, digest_of(tables, intake.plan), samples, ranked)
