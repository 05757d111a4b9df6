"""Sequence models that each release stored, trained on made-up trips, still give the lists that they gave then."""

from pathlib import Path

import pandas as pd
import pytest

from chaml_core.ingest.config import ReadConfig
from chaml_core.sequences.predicting import predict
from chaml_core.sequences.saved import FORMAT_VERSION, SequenceModel


@pytest.mark.parametrize("name", ["last-item", "tokens-concat", "steps-multiply"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_sequence_model_gives_its_lists(version, name):
    folder = Path(__file__).parent / f"sequence-format-{version}"
    lists, _ = predict(SequenceModel.read(folder / name), folder / "new.csv", 4, ReadConfig())
    pd.testing.assert_frame_equal(lists.to_pandas(), pd.read_csv(folder / f"{name}.csv"), atol=1e-5, check_dtype=False)
