"""Contract suites, which chaml's own parts and every plug-in's tests inherit. They need pytest."""

import pytest

pytest.register_assert_rewrite("chaml_core.testing.pipeline_contract", "chaml_core.testing.recommender_contract")

from chaml_core.testing.pipeline_contract import CurriculumContract, TransferContract  # noqa: E402
from chaml_core.testing.recommender_contract import RecommenderContract  # noqa: E402

__all__ = ["CurriculumContract", "RecommenderContract", "TransferContract"]
