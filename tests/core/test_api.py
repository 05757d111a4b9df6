import json
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from chaml_core.api import ChamlError, load_model, train
from chaml_core.runtime.config_layers import parse_assignments
from helpers import BASE, CUT, QUICK, ROOT, TARGET, last_requests

SMALL = {"steps": 2, "relational": {"episodes": 4, "hidden": 16}, "meta.validations": 1, "samples.cut": CUT}


def test_training_on_a_dataframe_gives_the_pipelines_model_which_saves_with_its_figures(
    trained, model, events, tmp_path
):
    found, requests = train(events, **parse_assignments([*QUICK, "steps=60"])), last_requests(events)
    assert found.metrics == trained.summary.flat()
    found.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert loaded.metrics == found.metrics
    for one in (found, loaded):
        pd.testing.assert_frame_equal(one.recommend(events, requests), model.recommend(events, requests))
    assert found.adapt(events[events["city"] == TARGET].assign(city="New"), tmp_path / "more").metrics == {}


def test_a_place_table_is_a_dataframe_wherever_it_is_a_file(events, tmp_path):
    described = ["poi_id", "lat", "lon", "category", "city"]
    places, bare = events[described].drop_duplicates(), events.drop(columns=described[1:])
    places = pd.concat([places, places[places["city"] == TARGET].head(1).assign(poi_id="just opened")])
    places.to_parquet(tmp_path / "places.parquet")
    requests = last_requests(events, 1)
    of_frame, of_file = (
        train(bare, places=table, target=TARGET, **SMALL) for table in (places, tmp_path / "places.parquet")
    )
    lists = of_frame.recommend(bare, requests, k=100, places=places)
    assert "just opened" in set(lists["poi_id"])
    pd.testing.assert_frame_equal(lists, of_file.recommend(events, requests, k=100))
    assert "New" in of_frame.adapt(bare[events["city"] == BASE[0]], tmp_path / "m", places=places, city="New").cities
    later = bare.assign(timestamp=bare["timestamp"] + pd.Timedelta(days=200))
    assert of_frame.evaluate(later, places=places)["test/requests"] > 1000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stepz": 2}, "Did you mean 'steps'"),
        ({"target": "Atlantis"}, "no city 'Atlantis'"),
        ({"places": [1]}, "places"),
    ],
)
def test_a_mistake_is_named(events, settings, message):
    with pytest.raises(ChamlError, match=message):
        train(events, **settings)


HOST = """
import ctypes, json, os, sys, threading
import numpy as np, pandas as pd, psutil, torch

def large_blocks_are_mapped():
    # A first 30 MB block gets a mapping of its own, unless malloc has been told otherwise. It is never freed.
    class Info(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in "arena a b hblks c d e f g h".split()]
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Info
    before = libc.mallinfo2().hblks
    libc.malloc(30 << 20)
    return libc.mallinfo2().hblks > before

def state():
    return {
        "environment": dict(os.environ),
        "children": len(psutil.Process().children(recursive=True)),
        "threads": sorted(thread.name for thread in threading.enumerate()),
        "torch": [torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled()],
        "numpy": np.random.get_state()[1].tolist(),
        "files": os.listdir(),
        "malloc": large_blocks_are_mapped() if sys.platform == "linux" else None,
    }

events, before = pd.read_parquet(sys.argv[1]), state()
from chaml_core.api import train
model = train(events, steps=2, recommender="din", meta={"validations": 1})
lists = model.recommend(events, events.tail(300).assign(request_id=range(300)))
servers = sorted({"prefect", "mlflow"} & sys.modules.keys())
import chaml.flows.comparing, chaml.flows.sequences, chaml.flows.serving, chaml.flows.training
from mlflow.telemetry import get_telemetry_client
from prefect.settings import get_current_settings
telemetry = get_telemetry_client() is not None or get_current_settings().server.analytics_enabled
print(json.dumps([len(lists), servers, telemetry, [name for name, value in state().items() if value != before[name]]]))
"""


def test_importing_and_calling_leave_the_host_process_as_it_was(events, tmp_path):
    events.to_parquet(tmp_path / "events.parquet")
    (tmp_path / "host").mkdir()
    bare = {"PREFECT_HOME": str(tmp_path / "prefect"), "HOME": str(tmp_path)}
    command = [sys.executable, "-c", HOST, tmp_path / "events.parquet"]
    done = subprocess.run(command, cwd=tmp_path / "host", env=bare, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [3000, [], False, []]


def test_the_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", 4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert len(load_model(tmp_path / "model").cities) == 9
