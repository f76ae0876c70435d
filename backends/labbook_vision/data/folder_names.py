"""What the name of a folder or a table says about the images in it."""

import re

from labbook_vision.data.raw import TEST, TRAIN, VAL

PARTS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
OTHER_PARTS = {
    **dict.fromkeys(("holdout", "heldout"), (TEST,)),
    **dict.fromkeys(("dev", "development"), (VAL,)),
    **dict.fromkeys(("eval", "evaluation"), (TEST, VAL)),
}
"""Names that are parts only beside train/ and with its classes, and the parts they may be."""
IMAGE_WORDS = {"images", "imgs", "jpegimages"}
GENERIC_WORDS = IMAGE_WORDS | {
    *("image", "img", "photos", "pictures", "pics", "files", "data", "dataset", "set", "split"),
    *("all", "raw", "original", "resized", "jpg", "jpeg", "png", "v"),
}
MASK_WORDS = {
    *("mask", "masks", "label", "labels", "annotation", "annotations", "ann", "trimaps", "gt"),
    *("segmentation", "segmentations", "groundtruth", "ground", "truth", "thumbnails", "thumbs"),
}
NUMBERED_PIECE = re.compile(r"(?<![a-z])(part|batch|fold|shard|chunk|images)[ _-]*\d+$", re.I)
CAMERA_FOLDER = re.compile(r"[1-9]\d\d[A-Z_]{5}")
VERSION_WORDS = {"copy", "backup", "dataset", "augmented", "grayscale", "segmented", "resized"}
UNLABELLED = re.compile(r"unlabell?ed|no[ _-]?labels?", re.I)


def words(name: str) -> list[str]:
    """The words of "seg_train" or "TrainImages", in lower case."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def part_in(name: str) -> int | None:
    """The part that a name mentions, if only one. "test tube" mentions one too."""
    parts = {PARTS[word] for word in words(name) if word in PARTS}
    return parts.pop() if len(parts) == 1 else None


def part_named(name: str) -> int | None:
    """The part that a name stands for, if it says nothing else: "val2017" or "train_images"."""
    return part_in(name) if set(words(name)) <= GENERIC_WORDS | PARTS.keys() else None


def is_generic(name: str) -> bool:
    """Whether a name says only that images are inside: "images", or "scans_part_2"."""
    found = set(words(name))
    return is_piece(name) or (bool(found) and found <= GENERIC_WORDS)


def is_piece(name: str) -> bool:
    """Whether a folder is one of several that only divide up many files, as 100CANON does."""
    return bool(NUMBERED_PIECE.search(name) or CAMERA_FOLDER.fullmatch(name))


def names_a_version(name: str) -> bool:
    """Whether a name suggests one version of some images: "flowers (1)", "Augmented Dataset"."""
    return bool(VERSION_WORDS & set(words(name)) or re.search(r"\(\d\)$", name))


def names_masks(name: str) -> bool:
    """Whether a name may stand for masks or thumbnails of other images: "GT", "lung masks"."""
    found = set(words(name))
    if found & {"masks", "gt"}:
        return not found & {"with", "without", "no"}
    if not found & MASK_WORDS:
        return False
    return found - MASK_WORDS <= {"class", "object", *GENERIC_WORDS, *PARTS}
