import shutil

import numpy as np
import pytest
from PIL import Image

from labbook.errors import Unavailable
from labbook_vision.data import ingest, load, load_originals
from labbook_vision.data.paths import cached_files


@pytest.fixture
def photos(folder, picture, noise):
    shapes = [(5 + n, 30 - n, 3) if n % 3 else (7, 9) for n in range(12)]
    return [picture(folder / f"data/{n:02}.png", noise(*each)) for n, each in enumerate(shapes)]


def test_each_image_comes_whole_in_colour_and_in_the_order_asked(photos, fresh):
    images, order = load_originals(fresh("data").data), np.array([7, 0, 11, 3, 3])
    batches = list(images.batches(order, np.asarray, 2))
    assert list(map(len, batches)) == [2, 2, 1]
    for index, pixels in zip(order, [each for batch in batches for each in batch], strict=True):
        assert np.array_equal(pixels, Image.fromarray(photos[index]).convert("RGB"))
    assert (images.class_names, set(images.labels)) == ([], {-1})
    assert len(images.subset().split("train")) + len(images.split("holdout")) == 12


def test_batches_run_only_one_ahead(photos, fresh):
    seen = []
    batches = load_originals(fresh("data").data).batches(range(12), seen.append, 2)
    next(batches)
    batches.close()
    assert len(seen) <= 4


def test_a_large_jpeg_is_scaled_down_only_on_request(photos, picture, noise, folder, fresh):
    picture(folder / "data/large.jpg", noise(400, 800, 3))
    images = load_originals(fresh("data").data)
    assert (images.image(12).size, images.image(12, at_least=32).size) == ((800, 400), (200, 100))


def test_changed_files_are_never_taken_for_the_runs(photos, picture, folder, fresh):
    data = fresh("data").data
    picture(folder / "data/00.png")
    with pytest.raises(Unavailable, match="has changed"):
        load_originals(data)


@pytest.mark.parametrize("shape", [(6, 6), (4, 7)])
def test_arrays(noise, fresh, shape):
    pixels = noise(20, *shape, 3)
    np.savez("a.npz", x_train=pixels, y_train=np.arange(20) % 2)
    assert np.array_equal(load_originals(fresh("a.npz").data).image(3), pixels[3])


def test_too_many_squares_are_not_cached_at_their_own_size(
    folder, class_folders, fresh, monkeypatch
):
    root = class_folders(folder / "pets", shape=(40, 40, 3))
    monkeypatch.setattr(ingest.cache, "MAX_ARRAY_BYTES", 1000)
    data = fresh(root).data
    assert load(data, 16).images.shape == (12, 3, 16, 16)
    assert {file.name for file in cached_files()} == {"16.npy", "32.npy"}
    assert np.array_equal(load_originals(data).image(0), Image.open(root / "cat/0.png"))
    shutil.rmtree(root)
    with pytest.raises(Unavailable):
        load_originals(data)
