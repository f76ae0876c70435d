"""Finding the images that a table's cell names."""

import os
import unicodedata
from collections import defaultdict

from labbook_vision.data.folder_names import part_in
from labbook_vision.data.listing import Folder, is_image, normalize_name, path_order
from labbook_vision.data.raw import TRAIN, file_name


class ImageFinder:
    """A cell may hold a path, a file name, or a file name without its suffix."""

    def __init__(self, root: Folder) -> None:
        self.part_of: dict[str, int] = {}
        """For the images below a folder such as train_images/."""
        self.by_name: dict[str, list[str]] = defaultdict(list)
        self.by_folder: dict[tuple[str, ...], dict[str, list[str]]] = {}
        """The files whose paths end alike, by the next folder up. Filled as it is needed."""
        self.add(root, None)

    def add(self, folder: Folder, part: int | None) -> None:
        for file in folder.images:
            self.by_name[name_key(normalize_name(file_name(file)))].append(file)
            if part is not None:
                self.part_of[file] = part
        for each in folder.folders:
            self.add(each, part_in(each.name) if part is None else part)

    def knows(self, cell: str) -> bool:
        """Whether any image has the name that a cell ends in."""
        return bool(cell) and name_key(steps_of(cell)[-1]) in self.by_name

    def find(self, cell: str, part: int | None, beside: str) -> list[str]:
        """The best matches, for a row of `part` in a table in the folder `beside`."""
        *folders, name = steps_of(cell)
        files = self.longest_match(folders, name_key(name))
        if len(files) < 2:
            return files

        def closeness(file: str) -> tuple[bool, bool, bool, bool]:
            its_name = normalize_name(file_name(file))
            return (
                file == os.sep.join([beside, *folders, name]),  # noqa: PTH118
                file.startswith(beside + os.sep),
                self.part_of.get(file, TRAIN) == (part or TRAIN),
                name in (its_name, its_name.rpartition(".")[0]),
            )

        best = max(map(closeness, files))
        return [file for file in files if closeness(file) == best]

    def longest_match(self, folders: list[str], key: str) -> list[str]:
        """The files of one name whose paths end in most of `folders`."""
        files = self.by_name.get(key, [])
        ending: tuple[str, ...] = (key,)
        for folder in reversed(folders):
            if len(files) < 2:
                break
            if ending not in self.by_folder:
                groups = self.by_folder[ending] = defaultdict(list)
                for file in files:
                    above = path_order(file).split("/")[: -len(ending)] or [""]
                    groups[above[-1].lower()].append(file)
            if folder.lower() not in self.by_folder[ending]:
                break
            files = self.by_folder[ending][folder.lower()]
            ending = (folder.lower(), *ending)
        return files


def steps_of(cell: str) -> list[str]:
    return unicodedata.normalize("NFC", cell).replace("\\", "/").split("/")


def name_key(name: str) -> str:
    """A file's name without case or suffix, and a number as a spreadsheet would show it."""
    stem = name.rpartition(".")[0] if is_image(name) else name.removesuffix(".0")
    return (stem.lstrip("0") or "0") if stem.isdecimal() else stem.lower()
