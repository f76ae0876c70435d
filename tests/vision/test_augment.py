"""Batched augmentation against torchvision, which works on one image at a time."""

import pytest
import torch
from scipy.stats import ks_2samp
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as tv

from labbook_vision import augment
from labbook_vision import image_ops as ops
from labbook_vit import Vit
from labbook_vit.config import paper_preset
from labbook_vit.inputs import augmented

DRAWS = [
    augment.draw_crop,
    augment.draw_flip,
    augment.draw_jitter,
    augment.draw_rand_augment,
    augment.draw_erase,
]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def pixels(channels=3, size=32):
    """Random images, among them a black, a flat, a dark and a grey one."""
    images = torch.randint(256, (8, channels, size, size), dtype=torch.uint8, generator=seeded())
    images[0], images[1] = 0, 77
    images[2] //= 8
    images[3] = images[3, :1].clone()
    return images


def applied(draw, images, generator):
    return augment.apply(images, draw(images, generator))


def same_distribution(ours, theirs):
    return ks_2samp(ours, theirs, method="asymp").pvalue > 1e-3


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "sharpness", "hue"])
def test_colour_operations_match_torchvision(name, channels):
    images = pixels(channels) / 255
    amounts = torch.linspace(-0.5, 0.5, len(images)) + (name != "hue")
    theirs = getattr(tv, f"adjust_{name}")
    expected = torch.stack([theirs(x, float(a)) for x, a in zip(images, amounts, strict=True)])
    torch.testing.assert_close(getattr(ops, name)(images, amounts), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("channels", "size"), [(3, 32), (3, 56), (1, 28)])
def test_every_rand_augment_operation_matches_torchvision(channels, size):
    images, theirs = pixels(channels, size), v2.RandAugment()
    signs = torch.tensor([1.0, -1.0] * 4)
    operations = augment.rand_augment_operations(size)
    assert list(operations) == list(theirs._AUGMENTATION_SPACE)
    for name, (levels, signed) in theirs._AUGMENTATION_SPACE.items():
        magnitudes = levels(31, size, size)
        magnitude = 0.0 if magnitudes is None else float(magnitudes[9])
        expected = torch.stack(
            [
                theirs._apply_image_or_video_transform(
                    x, name, magnitude * (sign if signed else 1), theirs.interpolation, theirs._fill
                )
                for x, sign in zip(images, signs.tolist(), strict=True)
            ]
        )
        difference = (operations[name](images / 255, signs) * 255 - expected).abs()
        # On bytes, torchvision rounds its blends; the other operations are exact.
        blends = name in ("Brightness", "Color", "Contrast", "Sharpness", "AutoContrast")
        assert difference.max() < (1.5 if blends else 1e-3), name


def test_resized_crop_matches_torchvision():
    images = pixels() / 255
    boxes, _ = augment.random_boxes(len(images), 32, (0.1, 1.0), (0.5, 2), 32, seeded())
    expected = [
        tv.resized_crop(x, *box, size=[32, 32])
        for x, box in zip(images, boxes.int().tolist(), strict=True)
    ]
    found = ops.resized_crop(images, boxes)
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-5, rtol=0)


def test_crops_are_distributed_as_torchvisions():
    torch.manual_seed(0)
    ramps = torch.stack(torch.meshgrid(*[torch.arange(32.0)] * 2, indexing="ij"))
    transform = v2.RandomResizedCrop(32, scale=(0.8, 1.0))
    theirs = torch.stack([transform(ramps) for _ in range(1500)]).round()
    ours = augment.random_resized_crop(ramps.expand(1500, -1, -1, -1), seeded()).round()
    for axis in (0, 1):
        for corner in (0, -1):  # a corner's value is the coordinate of the crop's edge
            assert same_distribution(ours[:, axis, corner, corner], theirs[:, axis, corner, corner])


def test_erasing_is_distributed_as_torchvisions():
    torch.manual_seed(0)
    ones, transform = torch.ones(4000, 1, 16, 16), v2.RandomErasing(0.25)
    theirs = torch.stack([transform(x) for x in ones]) == 0
    ours = applied(augment.draw_erase, ones, seeded()) == 0
    assert same_distribution(ours.sum((1, 2, 3)), theirs.sum((1, 2, 3)))
    assert (ours.float().mean(0) - theirs.float().mean(0)).abs().max() < 0.025


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (augment.draw_jitter, v2.ColorJitter(0.4, 0.4, 0.4, 0.1)),
        (augment.draw_rand_augment, v2.RandAugment()),
        (augment.draw_flip, v2.RandomHorizontalFlip()),
    ],
)
def test_copies_of_one_image_get_their_own_draws_as_in_torchvision(ours, theirs):
    torch.manual_seed(0)
    image = (pixels(size=16)[5] * torch.tensor([0.9, 0.5, 0.2])[:, None, None]).byte()
    image[..., :8] //= 2
    copies = (image / 255).expand(800, -1, -1, -1)
    found = applied(ours, copies, seeded())[..., :8].mean((2, 3))
    expected = torch.stack([theirs(image) / 255 for _ in range(800)])[..., :8].mean((2, 3))
    torch.testing.assert_close(found.mean(0), expected.mean(0), atol=0.015, rtol=0)
    torch.testing.assert_close(found.std(0), expected.std(0), atol=0, rtol=0.2)


@pytest.mark.parametrize("draw", DRAWS)
def test_draws_come_only_from_the_generator_and_leave_the_input_alone(draw):
    images, before = pixels() / 255, torch.get_rng_state()
    first, again, other = (applied(draw, images, seeded(seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(images, pixels() / 255)
    assert torch.equal(torch.get_rng_state(), before)


def test_each_image_keeps_its_place_when_grouped_by_operation():
    images, choices = torch.arange(5.0).view(5, 1, 1, 1), torch.tensor([2, 0, 2, 0, 0])
    operations = [lambda x, a: x + ops.per_image(a), None, lambda x, a: x * ops.per_image(a)]
    stage = augment.chosen_operations(operations, choices, torch.arange(10.0, 15.0))
    found = augment.apply(images, [stage])
    assert found.flatten().tolist() == [0, 12, 24, 16, 18]


def test_mixed_targets_give_each_class_its_share_of_the_pixels():
    targets, generator = torch.eye(3), seeded()
    images = targets[:, :, None, None].expand(3, 3, 32, 32)  # class c fills channel c
    kinds = []
    for _ in range(600):
        mixed, soft = augment.random_mix(images, targets, generator)
        torch.testing.assert_close(mixed.mean((2, 3)), soft)
        blended = not torch.equal(mixed, mixed.round())
        kinds.append("none" if mixed is images else "mixup" if blended else "cutmix")
    shares = [kinds.count(kind) / 600 for kind in ("none", "mixup", "cutmix")]
    assert shares == pytest.approx([0.5, 0.25, 0.25], abs=0.06)


def test_a_step_of_full_augmentation_makes_one_copy_to_the_device():
    copies = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            from_cpu = any(torch.is_tensor(each) and each.is_cpu for each in tree_leaves(args))
            if from_cpu and torch.is_tensor(result) and not result.is_cpu:
                copies.append(operator)
            return result

    # This device holds no values, so waiting for one would be an error.
    images = torch.empty(256, 3, 8, 8, dtype=torch.uint8, device="meta")
    config, generator = Vit.model_validate(paper_preset({})), seeded()
    augmented(config, images, generator)  # the warps' tables go once
    with Counting():
        inputs = augmented(config, images, generator)
        augment.random_mix(inputs, torch.empty(256, 5, device="meta"), generator)
    assert len(copies) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("draw", DRAWS)
def test_a_seed_means_the_same_on_a_gpu(draw, gpu):
    images = pixels() / 255
    difference = applied(draw, images.to(gpu), seeded()).cpu() - applied(draw, images, seeded())
    # After a blend, rounding can put a rare value on the other side of a threshold.
    assert (difference.abs() > 1e-4).float().mean() < 0.01
