import pytest
import torch
from threadpoolctl import threadpool_info

from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.kernels import dropout, numpy_product, untransformed
from chaml_core.runtime.randomness import make_rng


@pytest.mark.parametrize("addend_shape", [(5,), (3, 5)])
def test_numpys_product_has_the_value_and_both_derivatives(addend_shape):
    rng = make_rng(1)
    left, weight, addend = (
        torch.randn(shape, generator=rng).double().requires_grad_() for shape in [(3, 4), (5, 4), addend_shape]
    )

    def layer(left, weight, addend):
        return numpy_product(left, weight.T, addend)

    torch.testing.assert_close(layer(left, weight, addend), left @ weight.T + addend)
    assert torch.autograd.gradcheck(layer, (left, weight, addend))
    assert torch.autograd.gradgradcheck(layer, (left, weight, addend))


def test_windows_of_the_long_mask_are_independent_and_follow_the_stream():
    def masks():
        rng = make_rng(2)
        with untransformed():
            return torch.stack([dropout(torch.ones(200, 100), 0.25, rng).flatten() for _ in range(20)])

    drawn = masks()
    assert torch.equal(drawn, masks())
    assert (drawn == 0).float().mean(1).tolist() == pytest.approx([0.25] * 20, abs=0.015)
    assert drawn.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.corrcoef(drawn).fill_diagonal_(0).abs().max() < 0.04


def test_numpy_gets_its_threads_back():
    def threads():
        return [library["num_threads"] for library in threadpool_info()]

    before = threads()
    with one_thread(), one_thread():
        assert 1 in threads()
    assert threads() == before
