import pytest

from chaml_core.pipeline.stage import Runner
from chaml_core.runtime.config_layers import parse_assignments
from chaml_core.storage.cache import Cache
from chaml_core.studies.design import make_design
from chaml_core.studies.runs import read_study_data
from helpers import QUICK


@pytest.fixture(scope="module")
def open_study(events, tmp_path_factory):
    """Gives the runner, whose cache a module's studies share, the design and the data."""
    folder = tmp_path_factory.mktemp("study")
    events.to_parquet(folder / "events.parquet")
    runner = Runner(Cache(folder / "cache"))

    def opened(text):
        (folder / "study.yaml").write_text(text)
        design = make_design(str(folder / "study.yaml"), parse_assignments(QUICK))
        return runner, design, read_study_data(runner, [str(folder / "events.parquet")], design)

    return opened
