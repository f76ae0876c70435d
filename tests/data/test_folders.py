import re
import shutil
import uuid
from collections import defaultdict

import numpy as np
import pytest

from labbook.errors import LabbookError, UsageError
from labbook_vision.data import cache, decode, listing
from labbook_vision.data import class_folders as structure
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
    assert "unzipped/cover.png and unzipped/empty." in capsys.readouterr().err


def test_grey_squares_keep_one_channel_and_their_size(folder, class_folders, fresh, read):
    root = class_folders(folder / "digits", ("10", "9"), shape=(12, 12))
    assert (fresh(root).channels, fresh(root).native_size) == (1, 12)
    assert read(root).images.shape == (12, 1, 12, 12)
    assert read(root).class_names == ["9", "10"]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (("train", "test"), [{0}, {1}, {0}, {0}, {0}]),
        (("Training set", "valid"), [{0}, {1}, {0}, {0}, {0}]),
        (("seg_train/seg_train", "seg_test/seg_test"), [{0}, {1}, {0}, {0}, {0}]),
        (("train", "val", "test"), [{0}, {2}, {1}, {0}, {1}]),
        (("train", "eval"), [{0}, {1}, {0}, {0}, {0}]),
        (("train", "dev"), [{0}, {1}, {0}, {0}, {0}]),
        (("train", "val", "hold_out"), [{0}, {2}, {1}, {0}, {1}]),
        (("train", "dev", "eval"), [{0}, {2}, {1}, {0}, {1}]),
        (("train", "old"), [{0}] * 5),
        (("train",), [{0}] * 5),
    ],
)
def test_which_folders_feed_which_splits(folder, class_folders, read, parts, expected):
    for part in parts:
        class_folders(folder / "pets" / part)
    images = read("pets")
    assert images.class_names == ["cat", "dog"]
    assert [set(images.split(name) // 12) for name in SPLITS] == expected


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("cat cat_masks dog dog_masks", "cat dog"),
        ("cat cat_mask dog dog_mask", "cat dog"),
        ("face face_masks", "face face_masks"),
    ],
)
def test_a_folder_of_masks_for_each_class(folder, class_folders, fresh, names, classes):
    assert fresh(class_folders(folder / "pets", names.split())).class_names == classes.split()


def test_an_unlabelled_test_folder_is_left_out(folder, class_folders, picture, read, capsys):
    class_folders(folder / "pets" / "train")
    picture(folder / "pets" / "test" / "1.png")
    assert len(read("pets").labels) == 12
    assert "1.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("classes", "count", "message"),
    [
        (("train/cat", "train/dog", "test/Dog"), 6, 'the class "Dog", which the training'),
        (("train/cat", "training/cat"), 1, "two folders for one purpose"),
        (("bus", "car", "train", "test"), 6, "test may be a class, or images that were set aside"),
        (("cat", "dog", "all_images"), 6, "all_images lies among the classes"),
        (("cat", "dog", "old/cat", "old/dog"), 6, "old has folders named like those beside it"),
        (
            ("cat/train", "cat/test", "dog"),
            6,
            r"cat is divided .* but .*dog.\d\.png is in no train/",
        ),
        (("cat/train", "cat/test", "dog/train", "dog/more"), 6, "dog.more is in no train/"),
        ([f"{a}/{b}/{c}" for a in "xy" for b in ("train", "val") for c in "pq"], 3, "several data"),
        (("cat/train", "cat/eval", "dog/train", "dog/eval"), 6, "eval is in no train/"),
        (("pets/cat", "pets/dog", "pets (1)/cat", "pets (1)/dog"), 6, "versions of one data set"),
        (("raw/cat", "raw/dog", "resized/cat", "resized/dog"), 6, "versions of one data set"),
        (("train_cats", "train_dogs", "test_cats", "test_dogs"), 6, "as train/<class>/"),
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
        (listing, "MAX_IMAGES"),
        (structure, "MAX_CLASSES"),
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


def by_folder(found):
    """Each folder's class, and "holdout" or "train" if all its images are that, else "mixed"."""
    folders = defaultdict(set)
    for file, facts in found.items():
        folders[file.rpartition("/")[0]].add(facts)
    result = {}
    for name, facts in folders.items():
        (label,) = {label for label, _ in facts}
        held_out = {each for _, each in facts}
        result[name] = label, "mixed" if len(held_out) > 1 else ("train", "holdout")[held_out.pop()]
    return result


CAT, DOG, ANY = ("cat", "mixed"), ("dog", "mixed"), (None, "mixed")


@pytest.mark.parametrize(
    "expected",
    [
        {
            "cat/Training": ("cat", "train"),
            "cat/test_images": ("cat", "holdout"),
            "train/Training": ("train", "train"),
            "train/test_images": ("train", "holdout"),
        },
        {"cat/images": CAT, "cat/masks": None, "dog/images": DOG, "dog/lung masks": None},
        {"cat": CAT, "cat/GT": None, "dog": DOG, "dog/GT": None},
        {"images/cat": CAT, "images/dog": DOG, "masks/cat": None, "masks/dog": None},
        {"cat/images": CAT, "train/images": ("train", "mixed"), "train/masks": None},
        {"mask": ("mask", "mixed"), "no_mask": ("no_mask", "mixed")},
        {name: (name, "mixed") for name in ("gloves", "gowns", "masks")},
        {name: (name, "mixed") for name in ("test tube", "train", "car")},
        {name: (name, "mixed") for name in ("expired", "forged", "valid")},
        {name: (name, "mixed") for name in ("control", "test")},
        {f"{a}/{b}": (a, "mixed") for a in "012" for b in "0"},
        {"cat": CAT, "dog": DOG, "unlabeled": None},
        {"cat": ("cat", "train"), "dog": ("dog", "train"), "test/cat": ("cat", "holdout")},
        {"train/images/cat": CAT, "train/images/dog": DOG, "test/test_images": None},
        {"train/cat": CAT, "train/dog": DOG, "test/unknown": None, "pred": None},
        {"TrainImages/cat": CAT, "TrainImages/dog": DOG, "TestImages": None},
        {"cat/cat": CAT, "cat/cat GT": None, "dog/dog": DOG, "dog/dog GT": None},
        {"JPEGImages": ANY, "SegmentationClass": None, "SegmentationObject": None},
        {"cat/xray": CAT, "cat/masks": None, "dog/xray": DOG, "dog/masks": None},
        {name: (name, "mixed") for name in ("gloves", "masks")},
        {"": ANY},
        {"images": ANY, "masks": None},
        {"train_images": (None, "train"), "test_images": (None, "holdout")},
        {"train2017": (None, "train"), "val2017": (None, "holdout")},
    ],
    ids=lambda expected: ",".join(expected),
)
def test_which_folders_are_classes(tree, found, expected):
    tree(*expected)
    assert by_folder(found()) == {name: facts for name, facts in expected.items() if facts}


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (("scans_part_1", "scans_part_2"), []),
        (("DCIM/100CANON", "DCIM/101CANON"), []),
        (("images_001/images", "images_002/images"), []),
        (("fold1/cat", "fold1/dog", "fold2/cat", "fold2/dog"), ["cat", "dog"]),
    ],
)
def test_pieces_of_a_download_are_not_classes(tree, read, folders, classes):
    tree(*folders)
    assert (read("data").class_names, len(read("data"))) == (classes, 6 * len(folders))


def test_a_heap_of_photos_with_a_few_albums_has_no_labels(tree, read):
    tree("", names=range(20))
    tree("best", "rome")
    assert (read("data").class_names, len(read("data"))) == ([], 32)


def test_masks_of_only_some_images_are_left_out(tree, found):
    tree("cat", "dog")
    tree("cat/masks", names=["0_left", "0_right"])
    assert len(found()) == 12


def test_masks_beside_their_images_are_left_out(tree, found, capsys):
    tree("cat", "dog", names=[*range(6), "0_mask", "1_mask_2", "gas_mask"])
    assert {file[4:-4] for file in found()} == {*"012345", "gas_mask"}
    assert "cat/0_mask.png" in capsys.readouterr().err


@pytest.mark.parametrize("inner", ["data", "backup"])
def test_a_nested_copy_is_left_out(tree, folder, fresh, inner):
    tree("cat", "dog")
    alone = fresh("data").data
    shutil.move(shutil.copytree("data", "copy"), folder / "data" / inner)
    assert fresh("data").data == alone
    assert fresh(f"data/{inner}").data.fingerprint == alone.fingerprint


def test_a_copy_of_a_class_is_refused(tree, fresh):
    tree("cat", "dog")
    shutil.copytree("data/cat", "data/cat copy")
    with pytest.raises(UsageError, match='"cat" and "cat copy" are also in another class'):
        fresh("data")


def test_images_in_other_formats_are_named(tree, folder, fresh, capsys):
    tree("cat", "dog")
    (folder / "data/cat/scan.dcm").touch()
    fresh("data")
    assert "can't read): cat/scan.dcm" in capsys.readouterr().err


@pytest.mark.parametrize("backend", ["vit", "bilinear"])
def test_a_classifier_says_that_it_needs_labels(tree, cli, backend):
    tree("", names=range(12))
    assert "12 images without labels" in cli("data", "add", "photos", "data").stdout
    assert "needs labels" in cli("run", backend, "--data", "photos", code=2).stderr
