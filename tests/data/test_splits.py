from hashlib import sha256

import numpy as np
import pytest

from labbook.errors import UsageError
from labbook_vision.data import ImageSet
from labbook_vision.data.splits import SPLITS, assign_splits, shuffle_keys


def hashed(groups):
    return [sha256(str(group).encode()).digest() for group in groups]


def image_set(sizes, frames=1):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    groups = hashed(np.arange(len(labels)) // frames)
    splits = assign_splits(labels, np.zeros_like(labels), groups)
    names = [f"class {label}" for label in range(len(sizes))]
    return ImageSet(labels, names, splits, shuffle_keys(groups), np.zeros((len(labels), 1, 1, 1)))


def test_each_class_is_divided_in_the_stated_shares():
    sizes = [2000, 333, 100]
    images = image_set(sizes)
    shares = {"vit_train": 0.72, "vit_val": 0.07, "sae_train": 0.17, "sae_val": 0.04}
    shares = {name: 0.85 * share for name, share in shares.items()} | {"holdout": 0.15}
    for name, share in shares.items():
        counts = np.bincount(images.labels[images.split(name)])
        assert counts == pytest.approx(np.multiply(sizes, share), abs=1.5)


@pytest.mark.parametrize("seed", range(25))
def test_groups_stay_whole_and_order_does_not_matter(seed):
    random = np.random.default_rng(seed)
    count = random.integers(40, 400)
    labels = random.geometric(0.4, count) - 1
    groups = random.integers(count // 2, size=count)
    splits = assign_splits(labels, np.zeros_like(labels), hashed(groups))
    assert set(splits) == set(range(5))
    assert all(len(set(splits[groups == group])) == 1 for group in groups)
    order = random.permutation(count)
    again = assign_splits(labels[order], np.zeros_like(labels), hashed(groups[order]))
    assert np.array_equal(again, splits[order])


def test_small_classes_train_first_and_five_groups_reach_every_split():
    images = image_set([1, 2, 3, 5])
    held = [set(images.labels[images.split(name)]) for name in SPLITS]
    assert held == [{0, 1, 2, 3}, {1, 2, 3}, {2, 3}, {3}, {3}]


def test_splits_never_change():
    """Stored runs depend on them: a change here needs a new `cache.VERSION`."""
    assert "".join(map(str, image_set([20, 10]).splits)) == "031000301040120003000001003420"


def test_identical_images_share_a_split(noise, read):
    np.savez("twice.npz", x_train=np.tile(noise(40, 4, 4), (2, 1, 1)), y_train=np.arange(80) % 2)
    splits = read("twice.npz").splits
    assert np.array_equal(splits[:40], splits[40:])


def test_subsets_are_balanced_nested_and_relabelled():
    images = image_set([100, 300, 50, 200, 300])
    smaller = set()
    for classes, per_class, kept in [(2, 5, [1, 4]), (3, 5, [1, 3, 4]), (4, 40, [0, 1, 3, 4])]:
        subset = images.subset(classes, per_class)
        train = subset.split("vit_train")
        assert subset.class_names == [f"class {label}" for label in kept]
        assert np.bincount(subset.labels[train]).tolist() == [per_class] * classes
        assert np.array_equal(np.take(kept, subset.labels[train]), images.labels[train])
        assert smaller < set(train) <= set(images.split("vit_train"))
        assert set(subset.split("train")) & set(images.split("vit_train")) == set(train)
        for name in SPLITS[1:]:
            whole = images.split(name)
            assert np.array_equal(subset.split(name), whole[np.isin(images.labels[whole], kept)])
        assert subset.images is images.images
        smaller = set(train)


def test_no_subset_changes_nothing():
    images = image_set([10, 30, 20])
    same = images.subset(None, None)
    assert np.array_equal(same.labels, images.labels)
    assert np.array_equal(same.splits, images.splits)


def test_a_small_subset_shows_as_many_different_signs_as_it_can():
    train = image_set([600, 600], frames=30).subset(None, 10).split("vit_train")
    assert len(set(train // 30)) == 20


@pytest.mark.parametrize(
    ("classes", "per_class", "message"),
    [
        (4, None, "the data has 3 classes"),
        (1, None, "from 2 to 3"),
        (None, 50, '"class 1" has 6 images .* from 1 to 6, or --classes 2'),
        (2, 500, r"from 1 to 61\.$"),
    ],
)
def test_too_few_for_a_subset(classes, per_class, message):
    with pytest.raises(UsageError, match=message):
        image_set([100, 10, 100]).subset(classes, per_class)
