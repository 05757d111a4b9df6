"""Record a model of the current format, and its lists, for later releases to be tested against.

Run once when the format's version goes up: `PYTHONPATH=tests python tests/stored/record.py`.
"""

import tempfile
from pathlib import Path

from chaml_core.api import load_model
from chaml_core.models.registry import RECOMMENDERS
from chaml_core.serving.model_format import FORMAT_VERSION
from helpers import BASE, TARGET, last_requests, quick_config, run_stages, small_cities


def record(folder):
    folder.mkdir()  # fails if it exists: what a release stored is never rewritten
    events = small_cities().query("city in @BASE[:1] or city == @TARGET").groupby("city").head(200)
    history, requests = events[events["city"] == TARGET], last_requests(events, 4)
    history.to_parquet(folder / "history.parquet", index=False)
    requests.to_parquet(folder / "requests.parquet", index=False)
    for recommender in RECOMMENDERS.built_in:
        transfer = {"hgn": "s2meta", "neumf": "finetune"}.get(recommender, "chaml")  # each stores its own kind of start
        roles = f"roles.base={BASE[:1]}", "roles.valid=[]"
        config = quick_config(f"recommender={recommender}", f"transfer={transfer}", "steps=20", *roles)
        with tempfile.TemporaryDirectory() as scratch:
            load_model(run_stages(Path(scratch), events, config).saved_model.folder).save(folder / recommender)
        (folder / f".{recommender}.lock").unlink(missing_ok=True)
        lists = load_model(folder / recommender).recommend(history, requests, k=5)
        lists.to_csv(folder / f"{recommender}.csv", index=False)


if __name__ == "__main__":
    record(Path(__file__).parent / f"format-{FORMAT_VERSION}")
