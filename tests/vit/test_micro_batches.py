"""The size of a micro-batch, on stand-ins for GPUs with more or less memory."""

from types import SimpleNamespace

import pytest
import torch

from labbook_vit.micro_batches import bytes_per_image, part_count, part_size, training_part_size
from labbook_vit.shape import Shape

PATCH_2 = Shape(image_size=56, patch=2, channels=3, classes=17, depth=12, width=192, heads=3)
CUDA, MPS, BF16, GB = torch.device("cuda"), torch.device("mps"), torch.bfloat16, 2**30


@pytest.fixture
def card(monkeypatch):
    def install(total, free=None, cached=0):
        memory = int((free or total) * GB), total * GB
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: memory)
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: cached * GB)
        monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 0)
        monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: total * GB)
        monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 0)

    return install


@pytest.mark.parametrize(("gigabytes", "parts"), [(8, 11), (24, 4), (80, 2)])
def test_a_larger_card_takes_the_papers_batch_in_fewer_parts(card, gigabytes, parts):
    card(gigabytes)
    assert part_count(part_size(PATCH_2, CUDA, BF16), CUDA, 256) == parts


def test_other_programs_shrink_it_but_torchs_own_cache_does_not(card):
    card(24)
    alone = part_size(PATCH_2, CUDA)
    card(24, free=2, cached=20)
    assert part_size(PATCH_2, CUDA) == alone
    card(24, free=2)
    assert part_size(PATCH_2, CUDA) * bytes_per_image(PATCH_2, CUDA, torch.float32) <= GB
    card(24, free=0.001)
    assert part_size(PATCH_2, CUDA) == 1


def test_mps_leaves_room_for_the_attention_scores(card):
    card(24)
    assert part_size(PATCH_2, MPS) < part_size(PATCH_2, CUDA) / 1.5


def test_a_resumed_run_keeps_its_size_while_that_fits(card):
    facts = {}
    run = SimpleNamespace(note=facts.update, noted=facts.get)
    sizes = []
    for gigabytes in (24, 80, 16, 4):
        card(gigabytes)
        sizes.append(training_part_size(run, PATCH_2, CUDA, BF16))
    assert sizes[0] == sizes[1] == sizes[2] > sizes[3] == facts["micro_batch"]
