import pytest

from chaml_core.pipeline.config import parse_assignments
from chaml_core.storage.cache import Cache
from chaml_core.studies.cities import study_cities
from chaml_core.studies.design import make_design
from helpers import QUICK


@pytest.fixture(scope="module")
def open_study(events, tmp_path_factory):
    """Gives the cache, which a module's studies share, the design and the cities."""
    folder = tmp_path_factory.mktemp("study")
    events.to_parquet(folder / "events.parquet")
    cache = Cache(folder / "cache")

    def opened(text):
        (folder / "study.yaml").write_text(text)
        design = make_design(str(folder / "study.yaml"), parse_assignments(QUICK))
        return cache, design, study_cities(cache, [str(folder / "events.parquet")], design)

    return opened
