"""GTSRB as its makers, torchvision and Kaggle lay it out. All three give the same data set."""

import re
from itertools import chain
from pathlib import Path

import numpy as np

from labbook.errors import LabbookError, UsageError
from labbook_vision.data.gtsrb_labels import read_labels
from labbook_vision.data.listing import image_files
from labbook_vision.data.names import GTSRB_CLASSES
from labbook_vision.data.raw import (
    TEST,
    TRAIN,
    Layout,
    RawDataset,
    entries,
    file_name,
    subfolders,
)

TRAINING_FILE = re.compile(r"(?:\d{5}_)?(?P<track>\d{5})_(?P<frame>\d{5})\.(?:ppm|png)", re.I)
"""Track and frame; Kaggle puts the class in front."""
FOLDERS = (
    ("Final_Training/Images", "Final_Test/Images"),  # official, and the full training set
    ("Training", "Final_Test/Images"),  # torchvision
    ("Train", "Test"),  # Kaggle
    ("train", "test"),
)
LABEL_FILES = ("Test.csv", "GT-final_test.csv")


def find_gtsrb(path: Path) -> Layout | None:
    """GTSRB in `path` or in its GTSRB/, or only its training folder."""
    for root in (path, path / "GTSRB"):
        for train, test in FOLDERS:
            if is_training_folder(root / train):
                return layout_of(root, root / train, root / test)
    if is_training_folder(path):  # as class folders, frames of one track would land in every split
        training = training_files(path)
        return Layout(list(chain(*training.values())), lambda: read_gtsrb(training, {}))
    return None


def is_training_folder(folder: Path) -> bool:
    """Whether a folder holds GTSRB's numbered classes of tracks and frames."""
    classes = subfolders(folder) if folder.is_dir() else []
    return (
        bool(classes)
        and all(each.name.isdecimal() and int(each.name) < len(GTSRB_CLASSES) for each in classes)
        and any(TRAINING_FILE.fullmatch(file.name) for file in entries(classes[0]))
    )


def training_files(folder: Path) -> dict[int, list[str]]:
    """The training images by class."""
    return {int(each.name): image_files(each) for each in subfolders(folder)}


def layout_of(root: Path, train: Path, test: Path) -> Layout:
    """List the images, and find the labels of the test images if there are any."""
    training = training_files(train)
    testing = sorted(image_files(test)) if test.is_dir() else []
    places = (folder / name for folder in (root, root.parent, test) for name in LABEL_FILES)
    labels = next((file for file in places if file.is_file() and file.stat().st_size), None)
    if testing and labels is None:
        raise UsageError(
            f"The test images in {test} have no labels. Put GT-final_test.csv (from "
            f"GTSRB_Final_Test_GT.zip) or Kaggle's Test.csv in {root}."
        )
    files = list(chain(*training.values(), testing))
    if labels is None or not testing:
        return Layout(files, lambda: read_gtsrb(training, {}))
    return Layout([labels, *files], lambda: read_gtsrb(training, label_images(testing, labels)))


def read_gtsrb(training: dict[int, list[str]], testing: dict[str, int]) -> RawDataset:
    """Training images by class, track and frame, then test images by number."""
    classes = sorted(number for number, files in training.items() if files)
    rows = []
    for number in classes:
        for file in sorted(training[number]):
            rows.append((file, number, TRAIN, f"{number}/{track_of(file)}"))
    for position, (file, number) in enumerate(testing.items()):
        if number not in classes:
            raise UsageError(
                f"The test image {file} is of class {number}, which has no training images. "
                "Unpack the whole training set."
            )
        rows.append((file, number, TEST, f"test/{position}"))
    files, numbers, parts, groups = zip(*rows, strict=True)
    names = [GTSRB_CLASSES[number] for number in classes]
    return RawDataset(
        list(files),
        np.searchsorted(classes, numbers),
        np.array(parts),
        names,
        groups,
        official=bool(testing),
    )


def track_of(file: str) -> str:
    """The number of the physical sign that a training image shows, within its class."""
    if match := TRAINING_FILE.fullmatch(file_name(file)):
        return match["track"]
    raise UsageError(f"{file} is not named by track and frame, as GTSRB's images are. Remove it.")


def label_images(files: list[str], table: Path) -> dict[str, int]:
    """Each test image's class. The table and the folder must list the same images."""
    labels = read_labels(table)
    stems = {file: file_name(file).rpartition(".")[0] for file in files}
    for file, stem in stems.items():
        if stem not in labels:
            raise LabbookError(f"{table} has no row for {file}. Add one, or remove the image.")
    if missing := sorted(labels.keys() - set(stems.values())):
        raise LabbookError(
            f"{table} lists {len(missing):,} test images that are missing, such as {missing[0]}. "
            "Unpack all the test images, or remove those rows."
        )
    return {file: labels[stem] for file, stem in stems.items()}
