"""The model against timm's, and the fast path against the plain one."""

import math

import pytest
import torch
from timm.models.vision_transformer import VisionTransformer as TimmVit
from torch.nn import functional as F

from labbook_vision.hardware import native_bf16
from labbook_vit import gradients
from labbook_vit.gradients import Autograd, Threaded, dropout_masks, fastest_path
from labbook_vit.init import initialize
from labbook_vit.micro_batches import bytes_per_image, part_size
from labbook_vit.model import VisionTransformer
from labbook_vit.shape import Shape

SHAPES = [
    Shape(image_size=16, patch=4, channels=3, classes=5, depth=3, width=24, heads=3),
    Shape(image_size=12, patch=6, channels=1, classes=2, depth=1, width=10, heads=1),
    Shape(image_size=8, patch=8, channels=3, classes=3, depth=2, width=8, heads=2),
]
TINY = Shape(image_size=56, patch=8, channels=3, classes=17, depth=12, width=192, heads=3)


def example(shape, batch=7):
    """A model in which no parameter is 0 or 1, with images and soft targets."""
    torch.manual_seed(0)
    model = VisionTransformer(shape)
    for each in model.state_dict().values():
        each += 0.1 * torch.randn_like(each)
    images = torch.randn(batch, shape.channels, shape.image_size, shape.image_size)
    return model, images, torch.randn(batch, shape.classes).mul(3).softmax(1)


def in_timm(model):
    s = model.shape
    sizes = {"embed_dim": s.width, "depth": s.depth, "num_heads": s.heads}
    theirs = TimmVit(s.image_size, s.patch, s.channels, s.classes, **sizes)
    theirs.load_state_dict(model.state_dict())
    return theirs


def grads(model):
    return {name: each.grad.cpu().clone() for name, each in model.named_parameters()}


def fast_gradient(model, images, targets, dtype=torch.float32, dropout=0.0, clip=0.0, part=100):
    with fastest_path(model, dtype, dropout, part, len(images)) as path:
        path.gradient(images.flip(0), targets, 9, clip)  # nothing of an earlier step may linger
        return path.gradient(images, targets, 1, clip).cpu(), grads(model)


@pytest.mark.parametrize("shape", SHAPES)
def test_timm_gives_the_same_logits_and_residuals(shape):
    model, images, _ = example(shape)
    theirs = in_timm(model)
    x = theirs._pos_embed(theirs.patch_embed(images))
    by_layer = model.cls_by_layer(images)
    for layer, (ours, block) in enumerate(zip(model.residuals(images), theirs.blocks, strict=True)):
        x = block(x)
        torch.testing.assert_close(ours, x)
        torch.testing.assert_close(by_layer[layer], x[:, 0])
        torch.testing.assert_close(model.logits_from(ours, layer), theirs(images))
    torch.testing.assert_close(model(images), theirs(images))
    with fastest_path(model, torch.float32, 0.5, 100, 7) as path:
        assert isinstance(path, Threaded)  # or else a private operator of torch has changed
        torch.testing.assert_close(path.logits(images), theirs(images))


@pytest.mark.parametrize("images_per_part", [1, 3, 100])
@pytest.mark.parametrize("shape", SHAPES)
def test_micro_batches_give_timms_gradient_for_the_whole_batch(shape, images_per_part):
    model, images, targets = example(shape)
    theirs = in_timm(model)
    loss = F.cross_entropy(theirs(images), targets)
    loss.backward()
    expected = loss, grads(theirs)
    torch.testing.assert_close(
        fast_gradient(model, images, targets, part=images_per_part), expected
    )
    plain = Autograd(model, torch.float32, 0, images_per_part).gradient(images, targets, 1, 0)
    torch.testing.assert_close((plain, grads(model)), expected)


@pytest.mark.parametrize(("dropout", "clip"), [(0.3, 0), (0, 0.01), (0, 1000)])
def test_dropout_and_clipping_match_the_plain_path(dropout, clip):
    model, images, targets = example(SHAPES[0])
    loss = Autograd(model, torch.float32, dropout, 100).gradient(images, targets, 1, clip)
    expected = loss, grads(model)
    found = fast_gradient(model, images, targets, dropout=dropout, clip=clip)
    torch.testing.assert_close(found, expected)


def assert_near_the_cpus_gradient(device, dtype, error):
    model, images, targets = example(SHAPES[0])
    _, exact = fast_gradient(model, images, targets)
    _, found = fast_gradient(model.to(device), images.to(device), targets.to(device), dtype)
    for name, each in exact.items():
        assert (found[name] - each).norm() < error * each.norm(), name


def test_bf16_stays_close_to_float32_for_every_parameter():
    assert_near_the_cpus_gradient("cpu", torch.bfloat16, 0.04)


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_gradient(gpu):
    assert_near_the_cpus_gradient(gpu, torch.float32, 1e-3)
    if native_bf16(gpu):
        assert_near_the_cpus_gradient(gpu, torch.bfloat16, 0.04)


@pytest.mark.gpu
def test_the_largest_micro_batch_fits_the_gpu(gpu):
    size = part_size(TINY, gpu)
    model, images, targets = (each.to(gpu) for each in example(TINY, batch=1))
    path = Autograd(model, torch.float32, 0.1, size)
    assert path.gradient(images.expand(size, -1, -1, -1), targets.expand(size, -1), 0, 0).isfinite()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_memory_estimate_is_a_little_more_than_autograd_keeps(dtype):
    shape = Shape(image_size=16, patch=2, channels=3, classes=5, depth=12, width=16, heads=2)

    def kept_bytes(batch):
        model, images, targets = example(shape, batch)
        storages = {}

        def keep(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            Autograd(model, dtype, 0.1, 100).gradient(images, targets, 0, 0)
        return sum(each.nbytes() for each in storages.values())

    # The CPU's attention is fused, as CUDA's is. The difference leaves out the weights.
    one_image = kept_bytes(2) - kept_bytes(1)
    assert one_image < bytes_per_image(shape, torch.device("cuda"), dtype) < 1.5 * one_image


@pytest.mark.parametrize(
    "operator", ["labbook_vit.backprop.aten", "torch._foreach_add_", "torch.native_layer_norm"]
)
def test_without_a_private_operator_autograd_gives_the_gradient(monkeypatch, operator):
    expected = fast_gradient(*example(SHAPES[0]), part=3)
    monkeypatch.setattr(operator, None)
    untried = gradients.hand_written_pass_works.__wrapped__
    monkeypatch.setattr(gradients, "hand_written_pass_works", untried)
    torch.testing.assert_close(fast_gradient(*example(SHAPES[0]), part=3), expected)


def test_the_gradient_does_not_depend_on_the_number_of_threads():
    before, found = torch.get_num_threads(), []
    for threads in (1, 2, 2):
        torch.set_num_threads(threads)
        found.append(fast_gradient(*example(SHAPES[0], 20), dropout=0.1, part=2))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    torch.testing.assert_close(found[1:], [found[0]] * 2, atol=0, rtol=0)


def test_dropout_drops_its_share_and_keeps_the_mean():
    masks = dropout_masks(TINY, torch.zeros(2, 1), 0.2, 0, torch.float32)
    assert masks.unique().tolist() == [0, 1.25]
    assert masks.mean() == pytest.approx(1, abs=0.005)
    assert not torch.equal(masks[0, 0], masks[0, 1])


def initial(scheme):
    weights = VisionTransformer(TINY).state_dict()
    initialize(weights, TINY, scheme, torch.Generator().manual_seed(0))
    return weights


def test_prismas_init_has_its_deviations():
    weights = initial("prisma")
    expected = {
        "pos_embed": 0.02,
        "patch_embed.proj.weight": 0.102,
        "blocks.3.attn.qkv.weight": 0.0219 / math.sqrt(3),
        "blocks.3.attn.proj.weight": 0.0216 / math.sqrt(3),
        "blocks.3.mlp.fc1.weight": 0.051,
        "blocks.3.mlp.fc2.weight": 0.102,
        "head.weight": 0.343,
    }
    assert {name: weights[name].std().item() for name in expected} == pytest.approx(
        expected, rel=0.03
    )
    assert weights["blocks.0.attn.qkv.weight"].max() == pytest.approx(0.0219, abs=1e-4)
    assert weights["blocks.0.attn.proj.weight"].max() == pytest.approx(0.0216, abs=1e-4)
    assert not any(each.any() for name, each in weights.items() if name.endswith("bias"))


def test_timms_init_has_timms_deviations():
    theirs = TimmVit(56, 8, num_classes=17, embed_dim=192, num_heads=3).state_dict()
    for name, each in initial("timm").items():
        if each.ndim > 1:
            torch.testing.assert_close(each.std(), theirs[name].std(), rtol=0.05, atol=1e-6)
