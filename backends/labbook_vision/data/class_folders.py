"""Which folders are classes, and which are the parts for training, validation and testing."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook_vision.data.folder_names import (
    GENERIC_WORDS,
    IMAGE_WORDS,
    OTHER_PARTS,
    PARTS,
    UNLABELLED,
    is_generic,
    is_piece,
    names_a_version,
    part_in,
    part_named,
    words,
)
from labbook_vision.data.limits import MAX_CLASSES, check_limit
from labbook_vision.data.listing import Folder
from labbook_vision.data.raw import TRAIN

FilesByClass = dict[int, dict[str, list[str]]]
"""Image files by part and class."""


@dataclass
class Structure:
    """What the folders alone say about the images."""

    labelled: FilesByClass = field(default_factory=dict)
    unlabelled: dict[int, list[str]] = field(default_factory=dict)
    """The parts that have no class folders."""
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_structure(root: Folder) -> Structure:
    """Read `<class>/`, `<part>/<class>/` or `<class>/<part>/`, or refuse what is none of them."""
    if any(is_divided(each) for each in root.folders if part_in(each.name) is None):
        return classes_then_parts(root)
    structure = Structure()
    parts = part_folders(root)
    if not any(each.path == root.path for each in parts.values()):
        unused = [each for each in root.folders if each not in parts.values()]
        structure.left_out += [each.path for each in (*unused, *root.imageless)] + root.images
    for part, folder in sorted(parts.items()):
        known = structure.labelled.get(TRAIN, {})
        folder = unwrapped(folder, known)
        if part == TRAIN:
            classes = training_classes(folder, structure)
        else:
            classes = held_out_classes(folder, known)
        if not classes:
            structure.unlabelled[part] = folder.all_images()
            continue
        files = structure.labelled[part] = defaultdict(list)
        for each in classes:
            files[each.name] += each.all_images()
        structure.left_out += folder.images + [each.path for each in folder.imageless]
    return structure


def is_divided(folder: Folder) -> bool:
    """Whether a folder has subfolders for two parts, or just train/ and one other."""
    parts = {part for each in folder.folders if (part := part_named(each.name)) is not None}
    return len(parts) > 1 or (TRAIN in parts and len(folder.folders) == 2)


def classes_then_parts(root: Folder) -> Structure:
    """Read `<class>/train/` and `<class>/test/`."""
    structure = Structure(left_out=list(root.images))
    inner_names = []
    for folder in root.folders:
        for each in folder.folders:
            part = part_named(each.name)
            if part is None:
                raise partly_divided(root, each.path)
            classes = structure.labelled.setdefault(part, defaultdict(list))
            classes[folder.name] += each.all_images()
        if folder.images:
            raise partly_divided(root, folder.images[0])
        inner_names.append([each.names() for each in folder.folders])
    for folder, names in zip(root.folders, inner_names, strict=True):
        if len(names) > 1 and len(set.intersection(*names)) > 1:
            raise UsageError(
                f"{root.path} holds several data sets, each with its own parts and classes. "
                f"Give one of them, such as {folder.path}."
            )
    structure.labelled = dict(sorted(structure.labelled.items()))
    return structure


def partly_divided(root: Folder, stray: str) -> UsageError:
    divided = next(each for each in root.folders if is_divided(each))
    return UsageError(
        f"{divided.path} is divided into {join_words(sorted(divided.names()))}, but {stray} is in "
        "no train/, val/ or test/. Divide every class so, or give the folder that you mean."
    )


def part_folders(root: Folder) -> dict[int, Folder]:
    """The folder of each part. Where there is no train/, the rest of `root` stands for it."""
    named = [(part, each) for each in root.folders if (part := part_in(each.name)) is not None]
    if not has_training_folder(root, named):
        return parts_beside_classes(root)
    if len(dict(named)) < len(named):
        names = ", ".join(folder.name for _, folder in named)
        raise UsageError(
            f"{root.path} has two folders for one purpose among {names}. If each holds one class, "
            "arrange them as train/<class>/ and test/<class>/. Otherwise join them, or keep one."
        )
    return with_other_parts(root, dict(named))


def with_other_parts(root: Folder, parts: dict[int, Folder]) -> dict[int, Folder]:
    """Let dev/, eval/ or holdout/ stand for a part that is missing."""
    classes = unwrapped(parts[TRAIN]).names()
    for name, choices in OTHER_PARTS.items():
        for folder in root.folders:
            own = "".join(word for word in words(folder.name) if word not in GENERIC_WORDS)
            free = [part for part in choices if part not in parts]
            if own == name and free and unwrapped(folder, classes).names() & classes:
                parts[free[0]] = folder
    return parts


def has_training_folder(root: Folder, named: list[tuple[int, Folder]]) -> bool:
    """Whether a folder with "train" in its name is a part: a train is also a vehicle."""
    for part, train in named:
        if part != TRAIN:
            continue
        if any(is_other_part(train, other, root) for _, other in named if other is not train):
            return True
        others = [each for each in root.folders if each is not train]
        if all(is_generic(each.name) for each in others):
            return True
        like_classes = [
            each for each in others if each.folders and not each.names() & train.names()
        ]
        if len(train.folders) > 1 and len(like_classes) < 2:
            return True
    return False


def is_other_part(train: Folder, other: Folder, root: Folder) -> bool:
    """Whether two folders are parts of one data set, as seg_train/ and seg_test/ are."""
    if train.folders and (other.folders or part_in(other.name) != TRAIN):
        return True
    if sum(part_in(each.name) is None for each in root.folders) > 1:  # they lie among classes
        return False
    if part_named(train.name) is not None and part_named(other.name) is not None:
        return True
    return set(words(train.name)) - PARTS.keys() == set(words(other.name)) - PARTS.keys()


def parts_beside_classes(root: Folder) -> dict[int, Folder]:
    """Read a val/ or test/ that lies among the class folders."""
    suspects = [each for each in root.folders if part_named(each.name) not in (None, TRAIN)]
    rest = [each for each in root.folders if each not in suspects]
    parts = {}
    for each in suspects:
        if each.names() & root.names() or all(is_generic(other.name) for other in rest):
            parts[PARTS[next(word for word in words(each.name) if word in PARTS)]] = each
        elif len(rest) > 1 and each.name.lower() != "valid":
            raise UsageError(
                f"{each.path} may be a class, or images that were set aside. Rename it if it is "
                "a class. Otherwise sort it into class folders, or move it out."
            )
    if not parts or not (rest or root.images):
        return {TRAIN: root}
    rest = [each for each in root.folders if each not in parts.values()]
    return parts | {TRAIN: Folder(root.path, root.name, root.images, [], rest, root.imageless)}


def unwrapped(folder: Folder, classes: Collection[str] | None = None) -> Folder:
    """Look through the lone folders that unpacking leaves, as in train/train."""
    while len(folder.folders) == 1 and folder.folders[0].name not in (classes or ()):
        inner = folder.folders[0]
        if folder.images and not (inner.folders and len(folder.images) < len(inner.all_images())):
            break
        if classes and not inner.folders:
            break
        folder = inner
    return folder


def training_classes(folder: Folder, structure: Structure) -> list[Folder]:
    """The class folders of the training part; none if its folders are not classes."""
    classes = [each for each in folder.folders if not UNLABELLED.fullmatch(each.name)]
    if classes and all(is_generic(each.name) for each in classes):
        return classes_in_pieces(classes, structure)
    if len(classes) < 2 or len(folder.images) > len(folder.all_images()) / 2:
        return []
    check_limit(len(classes), MAX_CLASSES, "class folders", folder.path)
    for each in classes:
        if is_generic(each.name) and IMAGE_WORDS & set(words(each.name)) and len(classes) > 2:
            raise UsageError(
                f"{each.path} lies among the classes, but is not named like one. "
                "Rename it if it is a class, and otherwise move it out."
            )
    structure.left_out += [each.path for each in folder.folders if UNLABELLED.fullmatch(each.name)]
    shared = set.intersection(*(each.names() for each in classes))
    if len(shared) > 1 and any(names_a_version(each.name) for each in classes):
        raise several_versions(classes)
    if len(shared) > 1:
        structure.notes.append(
            f"Every class has the subfolders {join_words(sorted(shared))}. If those are the "
            f"classes, give a folder such as {classes[0].path}."
        )
    return classes


def classes_in_pieces(pieces: list[Folder], structure: Structure) -> list[Folder]:
    """The classes in part_1/<class>/ and part_2/<class>/, if the pieces have any in common."""
    insides = [unwrapped(each) for each in pieces]
    shared = set.intersection(*(each.names() for each in insides))
    if len(shared) < 2 or any(map(is_generic, shared)):
        return []
    if len(pieces) > 1 and not all(is_piece(each.name) for each in pieces):
        raise several_versions(pieces)
    classes = []
    for each in insides:
        classes += each.folders
        structure.left_out += each.images
    return classes


def several_versions(folders: list[Folder]) -> UsageError:
    names = join_words([each.name for each in folders])
    return UsageError(
        f"The folders {names} have the same subfolders, and look like versions of one data set. "
        f"Give one, such as {folders[0].path}. If they are classes, rename them."
    )


def held_out_classes(folder: Folder, known: dict[str, list[str]]) -> list[Folder]:
    """The class folders of val/ or test/; none if it is one heap, such as test/unknown/."""
    if not known:
        return []
    extra = [each for each in folder.folders if each.name not in known]
    if len(extra) == len(folder.folders):
        misspelt = {name.lower() for name in known} & {each.name.lower() for each in extra}
        if not misspelt and (len(extra) == 1 or all(is_generic(each.name) for each in extra)):
            return []
    if extra:
        raise UsageError(
            f'{folder.path} has the class "{extra[0].name}", which the '
            "training images lack. Rename that folder or remove it."
        )
    return folder.folders
