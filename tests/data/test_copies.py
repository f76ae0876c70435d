"""No holdout image is also trained on."""

import shutil

import numpy as np
import pytest

from labbook.errors import UsageError
from labbook_vision.data import arrays


def pixels_in(images, split):
    return {image.tobytes() for image in images.images[images.split(split)]}


@pytest.mark.parametrize("seed", range(12))
def test_copies_are_dropped_from_training_and_the_holdout_is_kept(noise, read, capsys, seed):
    random, pool = np.random.default_rng(seed), noise(200, 4, 4)
    sizes = [{"train": 120, "test": 40}, {"train": 120, "val": 40}][seed % 2]
    if seed % 3 == 0:
        sizes = {"train": 120, "val": 30, "test": 40}
    picks = {part: random.integers(200, size=size) for part, size in sizes.items()}
    labels = {f"y_{part}": each % 2 for part, each in picks.items()}
    np.savez("a.npz", **labels, **{f"x_{part}": pool[each] for part, each in picks.items()})
    *training, held_out = picks.values()
    copies = np.isin(np.concatenate(training), held_out)
    images = read("a.npz")
    assert np.array_equal(images.images[images.split("holdout"), 0], pool[held_out])
    assert np.array_equal(images.split("train"), np.flatnonzero(~copies))
    assert not pixels_in(images.subset(2, 5), "train") & pixels_in(images, "holdout")
    assert f"{copies.sum()} training images are copies of holdout images: dropped" in (
        capsys.readouterr().err
    )


def test_copies_in_different_groups_are_dropped_too(tree, folder, read):
    tree("images", names=range(20))
    for number in range(20):
        shutil.copy(f"data/images/{number}.png", f"data/images/{number + 20}.png")
    rows = [f"{n}.png,{n % 2},{n}" for n in range(40)]
    (folder / "data/labels.csv").write_text("\n".join(["file,label,patient_id", *rows]))
    images = read("data")
    assert (images.splits == -1).any()
    assert not pixels_in(images, "train") & pixels_in(images, "holdout")


def test_a_test_set_that_is_the_training_set_is_refused(tree, fresh):
    tree("train/cat", "train/dog")
    shutil.copytree("data/train", "data/test")
    with pytest.raises(UsageError, match=r"12 of the 12 training images .* copies of holdout"):
        fresh("data")


def test_a_benchmark_keeps_its_division(noise, read, monkeypatch, capsys):
    images, labels = noise(20, 4, 4), np.arange(20) % 2
    monkeypatch.setattr(arrays, "MNIST_LABELS", arrays.labels_hash(labels))
    np.savez("mnist.npz", x_train=images, y_train=labels, x_test=images[:3], y_test=labels[:3])
    assert len(read("mnist.npz").split("train")) == 20
    assert "3 training images are copies of holdout images. The official" in capsys.readouterr().err
