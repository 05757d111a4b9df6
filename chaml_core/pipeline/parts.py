"""The parts that a config chooses, and the sections that all the installed parts add to it."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import create_model
from pydantic.fields import FieldInfo

from chaml_core.models.registry import RECOMMENDERS, section_of
from chaml_core.runtime.settings import Part
from chaml_core.transfer.base import Pretraining
from chaml_core.transfer.curriculum import ORDERS, PACINGS, Curriculum, CurriculumConfig
from chaml_core.transfer.model_spec import ModelSpec
from chaml_core.transfer.place_vectors import PlaceVectorTraining
from chaml_core.transfer.registry import ADAPTATIONS, PRETRAININGS, transfer_method
from chaml_core.transfer.teacher import Teacher

Sections = dict[str, tuple[Any, FieldInfo]]  # name -> type and field, as pydantic's `create_model` takes them


@dataclass(frozen=True)
class Parts:
    """The parts that one config chooses. A part that the run has no use for is None."""

    model: ModelSpec
    pretraining: Pretraining
    curriculum: Curriculum | None
    teacher: Teacher | None
    vectors: PlaceVectorTraining
    sections: set[str] = field(compare=False)  # of the config, that the parts which may be plug-ins read

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        model, pretraining = ModelSpec.of(settings), PRETRAININGS[transfer_method(settings).pretraining].of(settings)
        curriculum = Curriculum.of(settings) if pretraining.uses_curriculum else None
        teacher = Teacher.of(settings) if curriculum and curriculum.order.needs_teachers else None
        chosen = [pretraining, model.adaptation, *([curriculum.order, curriculum.pacing] if curriculum else [])]
        sections = {section_of(settings["recommender"]), *(name for part in chosen for name in type(part).model_fields)}
        return cls(model, pretraining, curriculum, teacher, PlaceVectorTraining.of(settings), sections)


def _declared_settings() -> Iterator[tuple[str | None, str, FieldInfo]]:
    """Yield each setting that any part reads: the plug-in's package or None, its name and its field."""

    def section(name: str, config_class: Any) -> type[Part]:
        fields: dict[str, Any] = {name: (config_class, config_class())}
        return create_model("Section", __base__=Part, **fields)

    parts = [
        (RECOMMENDERS.package_of(name), section(section_of(name), recommender.config_class))
        for name, recommender in RECOMMENDERS.loadable().items()
    ]
    parts += [(None, part) for part in (section("curriculum", CurriculumConfig), PlaceVectorTraining, Teacher)]
    for registry in (PRETRAININGS, ADAPTATIONS, ORDERS, PACINGS):
        parts += [(registry.package_of(name), part) for name, part in registry.loadable().items()]
    for package, part in parts:
        for name, info in part.model_fields.items():
            yield package, name, info


def settings_of_parts(taken: Mapping[str, FieldInfo]) -> tuple[Sections, Sections]:
    """Return the settings that built-in parts, and that plug-ins, add to those `taken`. Parts may share a section."""
    known, built_in, of_plugins = dict(taken), Sections(), Sections()
    for package, name, info in sorted(_declared_settings(), key=lambda declared: declared[0] is not None):
        if name not in known and not info.is_required():
            known[name] = info
            (of_plugins if package else built_in)[name] = info.annotation, info
        elif name not in known or known[name].annotation != info.annotation:
            problem = "is taken by another part" if name in known else "has no default"
            logging.getLogger("chaml").warning("The setting %r of the package %s %s.", name, package, problem)
    return built_in, of_plugins
