"""Record sequence models of the current format, and their lists, for later releases to be tested against.

Run once when the format's version goes up: `PYTHONPATH=tests python tests/stored/record_sequences.py`.
"""

import tempfile
from pathlib import Path

from chaml_core.ingest.config import ReadConfig
from chaml_core.sequences.predicting import predict_to_file
from chaml_core.sequences.saved import FORMAT_VERSION
from sequences.support import config_of, run_stages, trips


def record(folder):
    folder.mkdir()  # fails if it exists: what a release stored is never rewritten
    table, new = trips(60), folder / "new.csv"
    table.head(12).replace({"city": {"Oslo": "Atlantis"}}).drop(columns="country").to_csv(new, index=False)
    with tempfile.TemporaryDirectory() as scratch:
        config = config_of("network={width: 4, hidden: 6, layers: 2, dropout: 0}", "fit.rounds=3")
        fits = run_stages(Path(scratch), table, config)
    for name in ("last-item", "tokens-concat", "steps-multiply"):
        (folder / name).mkdir()
        fits.model(name).write(folder / name)
        predict_to_file(fits.model(name), str(new), 4, folder / f"{name}.csv", ReadConfig())


if __name__ == "__main__":
    record(Path(__file__).parent / f"sequence-format-{FORMAT_VERSION}")
