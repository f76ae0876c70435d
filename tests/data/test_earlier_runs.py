"""Runs find their data by its fingerprint, also where labbook 0.1 read the files otherwise."""

import hashlib
import json
import shutil

import numpy as np
import pytest

from labbook.backend import Data
from labbook_vision.data import find_name, load, sources
from labbook_vision.data.paths import cache_folder, locations_file

FOLDERS = {
    "plain": ("cat", "dog"),
    "parts": ("x/seg_train/seg_train/10", "x/seg_train/seg_train/9/a", "x/val/9", "x/test/10"),
    "masks": ("cat/images", "cat/masks", "dog/images", "dog/masks"),
    "kaggle": ("train_images", "test_images"),
    "class-then-part": ("cat/train", "cat/test", "dog/train", "dog/test"),
    "copies": ("train/cat", "train/dog", "test/cat"),
    "class-masks": ("cat", "cat_masks", "dog", "dog_masks"),
    "eval": ("train/cat", "train/dog", "eval/cat", "eval/dog"),
    "class-and-part": ("cat_train", "cat_test", "dog_train", "dog_test"),
    "12-bit": ("cat", "dog"),
    "12-bit.npz": (),
}
RELEASED = {
    "class-masks": (
        "a7da8cfb34bf0755645b655ae76edc97d8850104e1c3eb2c8e699d53043cb93c",
        "8df6c7acc0f0",
    ),
    "eval": ("f286d24b5c71fe91bc248d84bcdf3c2120e286d6ed80c3c31105b395a09fe6ab", "51acf0320c8e"),
    "class-and-part": (
        "ab1b5d013d804db29d00efafab480b1a94e3ce6dcf83f461d40decac131d6971",
        "573b31cde94b",
    ),
    "plain": ("292949767e6cc7aca910c863d2f58f8cd7b97cee89f634e2f995d1e3bd8597f7", "06e68f208098"),
    "parts": ("84af20df69d8386327fe32a50c029e06a93751bb77198bec6b6f6213f0db5f45", "dba9220efb57"),
    "masks": ("bbc71f993550cbd14ba7f8f0d7b123c3542a43710c884f2703649ff1b40a7927", "73f36576d676"),
    "kaggle": ("e9b95a4437732aa58ea8f062a26e79fabd132a23400cc6d31aa04482e7bd6ee4", "cd8c0c7f22a5"),
    "class-then-part": (
        "d1077b26526e0b2e078c73b86399b987fc1c7d92d850c42ade677685f5eea160",
        "400a6481267f",
    ),
    "copies": ("4bd23282489a50458ff5dd5b668b15f85bf0c3d5ca158385d9cc340c0a02a5b8", "6b91c577444d"),
    "12-bit": ("bee3f021fc37e1460df0e892d0c1ad6c698e889b1960cee2b51a1e1fc477bb70", "ee535e59fca4"),
    "12-bit.npz": (
        "ad2b1aea7c64c8bd6d5ee5ccad753b600b9d0ee0b1f628689fc9105068b8741d",
        "d9ff5d68402c",
    ),
}
"""From labbook 0.1: the fingerprint, and a hash of the images, labels and splits."""
UNCHANGED = ("plain", "parts")
REFUSED = ("class-and-part",)


def build(kind, root, write):
    """Write a data set whose pixels depend on no random generator, and return its path."""

    def pixels(name, dtype):
        return np.frombuffer(hashlib.shake_128(name.encode()).digest(128), dtype)[:64].reshape(8, 8)

    if kind.endswith(".npz"):
        images = [pixels(str(number), "<u2") >> 4 for number in range(20)]
        np.savez(root / kind, x_train=images, y_train=np.arange(20) % 2)
    for inner in FOLDERS[kind]:
        for number in range(8):
            name = f"{inner}/{number}.png"
            values = pixels(name, "<u2") >> 4 if kind == "12-bit" else pixels(name, "u1")
            write(root / kind / name, values)
    if kind == "copies":
        shutil.copy(root / "copies/train/cat/0.png", root / "copies/test/cat/copy.png")
    return root / kind


def content_hash(images):
    columns = np.stack([images.labels, images.splits, images.shuffle_keys]).astype("<i8")
    return hashlib.sha256(images.images.tobytes() + columns.tobytes()).hexdigest()[:12]


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_run_of_the_first_release_gets_its_own_images(folder, picture, fresh, capsys, kind):
    path = build(kind, folder, picture)
    fingerprint, content = RELEASED[kind]
    locations_file().parent.mkdir(parents=True)
    locations_file().write_text(
        json.dumps({"old": {"path": str(path), "fingerprint": fingerprint}})
    )
    for _ in range(2):
        assert content_hash(load(Data("old", fingerprint))) == content
        if kind in REFUSED:
            return
        assert (fresh("old").data.fingerprint == fingerprint) == (kind in UNCHANGED)
        shutil.rmtree(cache_folder())
    assert ("is read differently" in capsys.readouterr().err) == (kind not in UNCHANGED)


@pytest.mark.parametrize("kind", [kind for kind in FOLDERS if kind not in REFUSED])
def test_so_does_a_colleagues_run_under_another_name(folder, picture, kind):
    sources.add("mine", build(kind, folder, picture))
    fingerprint, content = RELEASED[kind]
    assert content_hash(load(Data("theirs", fingerprint))) == content


def test_the_name_of_a_colleagues_data(folder, class_folders, picture, fresh):
    mine = fresh(class_folders(folder / "mine")).data
    fresh(class_folders(folder / "birds"))
    theirs = Data("birds", mine.fingerprint)
    assert find_name(theirs) == "mine"
    picture(folder / "mine/cat/0.png")
    sources.read_once.cache_clear()
    assert find_name(theirs) is None
