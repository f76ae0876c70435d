import shutil

import numpy as np
import pytest

from labbook_vision.data.splits import SPLITS

pytestmark = pytest.mark.slow


def test_mnist_is_what_torchvision_reads(shared_data, folder, read):
    from torchvision.datasets import MNIST, utils

    (folder / "MNIST" / "raw").mkdir(parents=True)
    for file in (shared_data / "mnist").iterdir():
        utils.extract_archive(file, folder / "MNIST" / "raw")
    ours = read(shared_data / "mnist")
    for split, theirs in (("train", MNIST(folder)), ("holdout", MNIST(folder, train=False))):
        assert np.array_equal(ours.images[ours.split(split), 0], theirs.data)
        assert np.array_equal(ours.labels[ours.split(split)], theirs.targets)


def test_fashion_mnist_gets_its_class_names(fashion_mnist, fresh):
    from torchvision.datasets import FashionMNIST

    assert fresh(fashion_mnist).class_names == FashionMNIST.classes


@pytest.mark.parametrize("classes", [10, 100])
def test_the_cifar_samples(shared_data, read, classes):
    path = shared_data / f"cifar{classes}-sample.npz"
    images, arrays = read(path), np.load(path)
    assert images.class_names == arrays["class_names"].tolist()
    holdout = images.images[images.split("holdout")]
    assert np.array_equal(holdout, arrays["x_test"].transpose(0, 3, 1, 2))


def test_gtsrbs_real_layouts_agree(shared_data, fresh):
    shutil.unpack_archive(shared_data / "gtsrb-layouts.zip")
    layouts = ("official", "torchvision", "kaggle")
    assert len({fresh(layout).data.fingerprint for layout in layouts}) == 1


def test_the_gtsrb_sample(shared_data, read):
    for part in ("train", "test"):
        shutil.unpack_archive(shared_data / f"gtsrb-sample-{part}.zip", "sample")
    images = read("sample")
    assert all(len(set(images.labels[images.split(name)])) == 43 for name in SPLITS)
    assert len(images.split("holdout")) == 2526
    assert len(images.split("vit_train")) / 7842 == pytest.approx(0.7, abs=0.02)
    tracks = images.splits[:7842].reshape(-1, 6)
    assert (tracks == tracks[:, :1]).all()


def test_the_benchmarks_keep_the_first_releases_fingerprints(
    shared_data, fashion_mnist, fresh, capsys
):
    for part in ("train", "test"):
        shutil.unpack_archive(shared_data / f"gtsrb-sample-{part}.zip", "gtsrb-sample")
    released = {
        shared_data / "mnist": "95c481b1266edec8",
        fashion_mnist: "a512c835a5d98e07",
        shared_data / "cifar10-sample.npz": "b805f78271efd8b7",
        "gtsrb-sample": "f7b1058a9cb389e1",
    }
    assert {path: fresh(path).data.fingerprint[:16] for path in released} == released
    assert "1 training image is a copy of a holdout image. The official" in capsys.readouterr().err
