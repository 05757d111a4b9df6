"""The tasks that run once for each city. They may run on another machine, so they touch only the cache."""

from chaml.tasks.stage import cached_task
from chaml_core.pipeline import finishing, learning, preparing

samples = cached_task("samples", "samples: {name}")(preparing.city_samples)
place_vectors = cached_task("place-vectors", "place vectors: {name}")(preparing.city_vectors)
teacher = cached_task("teacher", "teacher: {city.name}")(learning.teacher)
adapt_and_test = cached_task("test", "test: {city.name}")(finishing.city_test)
refit = cached_task("refit", "refit: {city.name}")(finishing.city_refit)
