import re
import shutil
import uuid

import numpy as np
import pytest
from PIL import Image

from labbook.errors import LabbookError, UsageError
from labbook_vision.data import cache, decode, folders
from labbook_vision.data.splits import SPLITS


def test_labels_and_pixels_are_those_of_torchvisions_image_folder(folder, class_folders, read):
    from torchvision import datasets, transforms

    root = class_folders(folder / "pets", ("dog", "Cat", "ant"), shape=(21, 34, 3))
    steps = transforms.Compose([transforms.Resize((16, 16)), transforms.PILToTensor()])
    theirs, ours = datasets.ImageFolder(root, steps), read(root, 16)
    assert (ours.class_names, ours.labels.tolist()) == (theirs.classes, theirs.targets)
    assert np.array_equal(ours.images, np.stack([image for image, _ in theirs]))


def test_a_folder_as_people_have_it(folder, class_folders, picture, noise, fresh, read, capsys):
    root = class_folders(folder / "My photos" / "unzipped", ("cafe\u0301 au lait", "train"))
    for name, shape in (("A.JPG", (9, 30, 3)), ("deep/er/b.Tiff", (5, 5)), ("c.webp", (1, 1, 3))):
        picture(root / "rare" / name, noise(*shape))
    for junk in (".DS_Store", "train/._0.png", "train/Thumbs.db", "../__MACOSX/train/._1.png"):
        (root / junk).parent.mkdir(parents=True, exist_ok=True)
        (root / junk).write_bytes(b"\0\5\x16\7")
    (root / "empty").mkdir()
    (root / "rare" / "loop").symlink_to(root / "rare")
    picture(root / "cover.png")
    source, images = fresh("My photos"), read("My photos")
    assert (source.data.name, source.channels, source.native_size) == ("My-photos", 3, None)
    assert source.class_names == ["café au lait", "rare", "train"]
    assert np.bincount(images.labels).tolist() == [6, 3, 6]
    assert set(images.labels[images.split("vit_train")]) == {0, 1, 2}
    assert "cover.png and empty." in capsys.readouterr().err


def test_grey_squares_keep_one_channel_and_their_size(folder, class_folders, fresh, read):
    root = class_folders(folder / "digits", ("10", "9"), shape=(12, 12))
    assert (fresh(root).channels, fresh(root).native_size) == (1, 12)
    assert read(root).images.shape == (12, 1, 12, 12)
    assert read(root).class_names == ["9", "10"]


def test_exif_rotation_is_applied(noise):
    pixels, exif = noise(4, 6, 3), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save("turned.png", exif=exif)
    assert np.array_equal(decode.decode("turned.png", 3), np.rot90(pixels, -1))


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *((f"a.{s}", lambda grey: grey.astype(np.uint16) * 257) for s in ("png", "tif", "pgm")),
        ("a.tif", lambda grey: grey.astype(np.float32) / 255),
    ],
)
def test_deep_grey_is_scaled_not_clipped(folder, picture, noise, name, form):
    grey = noise(6, 6)
    picture(folder / name, form(grey))
    assert decode.shared_shape([name]) == (1, 6)
    assert np.array_equal(decode.decode(name, 3), np.dstack([grey] * 3))


def test_transparency_shows_white_and_other_modes_their_colour():
    Image.fromarray(np.uint8([[[200, 0, 0, 255], [0, 9, 0, 0]]])).save("a.png")
    assert decode.decode("a.png", 3).tolist() == [[[200, 0, 0], [255, 255, 255]]]
    red = Image.new("RGB", (2, 2), "red")
    for name, mode in (("a.gif", "P"), ("a.tif", "CMYK")):
        red.convert(mode).save(name)
        assert decode.shared_shape([name]) == (3, 2)
        assert np.array_equal(decode.decode(name, 3), red)


@pytest.mark.parametrize("damage", [lambda b: b[:80], lambda b: b"", lambda b: b"%!PS-Adobe-3.0"])
def test_a_damaged_image_is_named(folder, class_folders, fresh, damage):
    file = class_folders(folder / "pets") / "dog" / "4.png"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(LabbookError, match=r"dog.4\.png can't be read .* remove it"):
        fresh("pets")


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (("train", "test"), [{0}, {1}, {0}, {0}, {0}]),
        (("Training set", "valid"), [{0}, {1}, {0}, {0}, {0}]),
        (("seg_train/seg_train", "seg_test/seg_test"), [{0}, {1}, {0}, {0}, {0}]),
        (("train", "val", "test"), [{0}, {2}, {1}, {0}, {1}]),
        (("train",), [{0}] * 5),
    ],
)
def test_which_folders_feed_which_splits(folder, class_folders, read, parts, expected):
    for part in parts:
        class_folders(folder / "pets" / part)
    images = read("pets")
    assert images.class_names == ["cat", "dog"]
    assert [set(images.split(name) // 12) for name in SPLITS] == expected


def test_an_unlabelled_test_folder_is_left_out(folder, class_folders, picture, read, capsys):
    class_folders(folder / "pets" / "train")
    picture(folder / "pets" / "test" / "1.png")
    assert len(read("pets").labels) == 12
    assert "1.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("classes", "count", "message"),
    [
        (("train/cat", "train/dog", "test/Dog"), 6, 'the class "Dog", which .*train lacks'),
        (("train/cat", "training/cat"), 1, "two folders for one purpose"),
        (("train", "test"), 6, "no train/ with class folders"),
        (("train/cat",), 6, "only one class"),
        (("cat",), 6, "holds no data set"),
        (("cat", "dog"), 1, "too few different images"),
    ],
)
def test_a_wrong_folder_gets_its_cause(folder, class_folders, fresh, classes, count, message):
    with pytest.raises(UsageError, match=message):
        fresh(class_folders(folder / "pets", classes, count))


def test_a_zip_must_be_unpacked(folder, class_folders, fresh):
    archive = shutil.make_archive("downloads/pets", "zip", class_folders(folder / "pets"))
    for path in (archive, "downloads"):
        with pytest.raises(UsageError, match=r"pets\.zip is an archive\. Unpack it"):
            fresh(path)


def test_a_zip_beside_the_classes_is_named(folder, class_folders, fresh, capsys):
    root = class_folders(folder / "pets" / "train")
    shutil.make_archive(root / "birds", "zip", root / "cat")
    assert fresh("pets").class_names == ["cat", "dog"]
    assert re.search(r"not unpacked\): train.birds\.zip", capsys.readouterr().err)


def test_heic_files_are_counted_and_refused(folder, class_folders, fresh):
    root = class_folders(folder / "pets")
    for name in ("cat/IMG_1.HEIC", "dog/IMG_2.heif"):
        (root / name).touch()
    with pytest.raises(LabbookError, match=r"HEIC images, and found 2, such as .*IMG_1.* Convert"):
        fresh(root)


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (decode, "MAX_PIXELS"),
        (decode, "MAX_IMAGES"),
        (folders, "MAX_CLASSES"),
        (cache, "MAX_CACHE_BYTES"),
    ],
)
def test_limits(folder, class_folders, fresh, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(LabbookError, match="limit"):
        fresh(class_folders(folder / "pets"))


def test_zod_crops(folder, picture, read):
    sizes = {f"Sign_{n:02}": 6 + n for n in range(19)} | {"NotListed": 40, "unclear": 30}
    frames = {}
    crops = [("train", name, frame) for name, size in sizes.items() for frame in range(size)]
    crops += [("val", name, 100 + n) for name in ("Sign_05", "OnlyInVal") for n in range(20)]
    for number, (part, name, frame) in enumerate(crops):
        file = folder / "zod" / part / name / f"{frame:06}_{uuid.UUID(int=number)}.png"
        frames[picture(file).tobytes()] = frame
    (folder / "zod" / "dataset.json").write_text("{}")
    images = read("zod")
    assert images.class_names == [f"Sign_{n:02}" for n in range(2, 19)]
    scenes = [
        {frames[image.transpose(1, 2, 0).tobytes()] for image in images.images[images.split(name)]}
        for name in SPLITS
    ]
    assert sum(map(len, scenes)) == len(set().union(*scenes))
    assert scenes[SPLITS.index("holdout")] == set(range(100, 120))
    assert len(set(images.labels[images.split("vit_train")])) == 17
