from dataclasses import replace

import pytest
import torch

from chaml_core.models.gru_encoder import Encoder, Levels, Sequences
from chaml_core.runtime.randomness import make_rng
from chaml_core.sequences.predictors import FORMS

TABLES = {
    "table": [[1, 2], [3, 4], [5, 6], [7, 8], [-1, 1], [2, -2]],  # two items, and two sequence features of two levels
    "step_tables.0": [[10, 20], [30, 40], [1, 0]],  # two levels, and that of the extra tokens
    "step_tables.1": [[1, -1], [2, -2], [1, 3]],
}
# The items (3, 4) and (1, 2), with the step features (10, 20), (2, -2) and (30, 40), (1, -1).
# The sequence features are (7, 8) and (-1, 1).
TWO_STEPS = Sequences(
    torch.tensor([[1, 0]]), torch.tensor([[[0, 1], [1, 0]]]), torch.tensor([[1, 0]]), torch.tensor([[True, True]])
)
ON_PAPER = {
    "tokens-concat": [[7, 8, 1, 0, 1, 3], [-1, 1, 1, 0, 1, 3], [3, 4, 10, 20, 2, -2], [1, 2, 30, 40, 1, -1]],
    "tokens-multiply": [[7 * 2, 8 * 3], [-1 * 2, 1 * 3], [3 * 12, 4 * 18], [1 * 31, 2 * 39]],
    "steps-concat": [[3, 4, 10, 20, 2, -2, 7, 8, -1, 1], [1, 2, 30, 40, 1, -1, 7, 8, -1, 1]],
    "steps-multiply": [[3 * 18, 4 * 27], [1 * 37, 2 * 48]],
}


def encoder_of(form, levels, tables=()):
    encoder = Encoder(form, levels, width=2, hidden=3, layers=2, dropout_rate=0.5)
    rng = make_rng("test")
    weights = {name: torch.randn(value.shape, generator=rng) for name, value in encoder.named_parameters()}
    encoder.load_state_dict(weights | {name: torch.tensor(rows) for name, rows in dict(tables).items()})
    return encoder


@pytest.mark.parametrize("form", FORMS)
def test_each_merge_gives_the_values_worked_out_on_paper(form):
    encoder = encoder_of(form, Levels(2, [2, 2], [2, 2]), TABLES)
    inputs, is_real = encoder.merged(TWO_STEPS)
    assert inputs.tolist() == [ON_PAPER[form]]
    assert is_real.tolist() == [[True] * len(ON_PAPER[form])]
    learned = [vectors.tolist() for vectors in encoder.feature_vectors()]
    assert learned == [[[10, 20], [30, 40]], [[1, -1], [2, -2]], [[5, 6], [7, 8]], [[-1, 1], [2, -2]]]


@pytest.mark.parametrize("form", FORMS)
def test_without_features_the_input_is_the_item(form):
    encoder = encoder_of(form, Levels(2, [], []), {"table": TABLES["table"][:2]})
    assert encoder.merged(TWO_STEPS)[0].tolist() == [[[3, 4], [1, 2]]]


@pytest.mark.parametrize("form", FORMS)
def test_the_states_are_those_of_pytorchs_gru(form):
    encoder = encoder_of(form, Levels(2, [2, 2], [2, 2]))
    inputs, _ = encoder.merged(TWO_STEPS)
    reference = torch.nn.GRU(inputs.shape[-1], 3, num_layers=2, batch_first=True)
    reference.load_state_dict(
        {
            f"{kind}_{side}_l{number}": getattr(linear, kind)
            for number, layer in enumerate(encoder.layers)
            for side, linear in (("ih", layer.of_input), ("hh", layer.of_state))
            for kind in ("weight", "bias")
        }
    )
    torch.testing.assert_close(encoder(TWO_STEPS, None), reference(inputs)[0][:, -2:])


@pytest.mark.parametrize("form", FORMS)
def test_padding_leaves_the_state_as_it_was(form):
    encoder = encoder_of(form, Levels(2, [2, 2], [2, 2]))
    whole, padded = encoder(TWO_STEPS, None), encoder(replace(TWO_STEPS, is_real=torch.tensor([[True, False]])), None)
    torch.testing.assert_close(padded, whole[:, [0, 0]])
    assert not torch.allclose(whole[:, 0], whole[:, 1])
