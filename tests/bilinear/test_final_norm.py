"""The norm before the head, without which three layers learn little from uneven images."""

import pytest
import torch
from torch.nn import functional as F

from labbook.errors import NotApplicable
from labbook.execution.settings import configure
from labbook_bilinear import Bilinear
from labbook_bilinear.backprop import Backprop
from labbook_bilinear.model import BilinearMLP


def untrained(layers, final_norm=True):
    model = BilinearMLP((1, 6, 6), 4, 24, layers, False, final_norm)
    model.initialize(torch.Generator().manual_seed(0))
    return model


@pytest.mark.parametrize("layers", [1, 3])
def test_it_is_rms_norm_before_the_head_and_a_checkpoint_keeps_it(batch, layers):
    plain, pixels = untrained(layers, final_norm=False), batch[0]
    plain.head.register_forward_pre_hook(lambda _, inputs: F.rms_norm(inputs[0], [24], eps=0))
    model = BilinearMLP.from_weights(untrained(layers).state_dict(), center=False)
    torch.testing.assert_close(model(pixels), plain(pixels))
    torch.testing.assert_close(model(pixels / 3), plain(pixels))
    torch.testing.assert_close(Backprop.of(model).folded().logits(pixels), plain(pixels))
    assert "norm_eps" not in plain.state_dict()


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_written_out_gradients_match_autograd_even_with_a_black_image(batch, layers, dtype, error):
    model, (pixels, labels) = untrained(layers).double(), batch
    pixels[0] = 0
    exact = pixels.double().requires_grad_()
    F.cross_entropy(model(exact), labels).backward()
    backprop = Backprop.of(model, dtype)
    _, gradients = backprop.weight_gradients(pixels, labels)
    for weight, gradient in zip(model.parameters(), gradients, strict=True):
        assert (gradient - weight.grad).norm() < error * weight.grad.norm()
    _, by_pixels = backprop.folded().input_gradient(pixels, labels)
    assert F.cosine_similarity(by_pixels[1:].double(), exact.grad[1:]).min() > 1 - error


def test_only_three_layers_get_it_by_default(grey):
    def resolved(preset=None, base=None, **given):
        config = configure(Bilinear, {"data": str(grey), **given}, preset, base or {})
        return config.prepare(None)[0]

    assert [resolved(layers=n).final_norm for n in (1, 2, 3)] == [False, False, True]
    assert not resolved("paper", layers=3).final_norm
    assert not resolved(layers=3, final_norm=False).final_norm
    assert resolved(base=resolved(layers=1).model_dump(), layers=3).final_norm


def test_one_layer_with_it_has_no_spectrum():
    with pytest.raises(NotApplicable, match="--no-final-norm"):
        untrained(1).decompose()


@pytest.mark.slow
def test_three_layers_learn_signs(cli, value):
    run = cli("run", "bilinear", "--layers", 3, "--skip", "robustness", "--json").json
    assert value(run, "accuracy") > 0.8
