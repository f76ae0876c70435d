"""Which images and other files lie below a folder."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from labbook_vision.data.limits import MAX_DEPTH, MAX_IMAGES, check_limit
from labbook_vision.data.raw import ARCHIVES, entries

HEIC = (".heic", ".heif")
"""Pillow can't read them, but they are better refused than silently left out."""
IMAGES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", *HEIC),
)
UNREAD_IMAGES = (
    *(".dcm", ".dicom", ".nii", ".nii.gz", ".fits", ".exr", ".jp2", ".jxl", ".tga", ".svg"),
    *(".psd", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".czi", ".nd2", ".svs"),
)
TABLES = (".csv", ".tsv", ".jsonl", ".txt")
WORKBOOKS = (".xlsx", ".xls", ".ods")
OTHERS = (*UNREAD_IMAGES, *TABLES, *WORKBOOKS, *ARCHIVES, ".parquet")


@dataclass(eq=False, slots=True)
class Folder:
    """A folder and all below it. Paths are strings, as there can be millions."""

    path: str
    name: str
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """Tables, archives, and images in formats that labbook does not read."""
    folders: list[Folder] = field(default_factory=list)
    """The subfolders that have images, at any depth."""
    imageless: list[Folder] = field(default_factory=list)

    def walk(self) -> Iterator[Folder]:
        """This folder and all below it."""
        yield self
        for folder in (*self.folders, *self.imageless):
            yield from folder.walk()

    def all_images(self) -> list[str]:
        return [image for folder in self.walk() for image in folder.images]

    def all_others(self, suffixes: tuple[str, ...]) -> list[str]:
        files = (file for folder in self.walk() for file in folder.others)
        return [file for file in files if file.lower().endswith(suffixes)]

    def names(self) -> set[str]:
        """The names of the subfolders that have images."""
        return {folder.name for folder in self.folders}


def is_image(name: str) -> bool:
    """Whether a file's name says that it is an image."""
    return name.lower().endswith(IMAGES)


def normalize_name(name: str) -> str:
    """A name as valid text with composed accents: macOS stores them decomposed."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def path_order(file: str) -> str:
    """A key that sorts paths in the same way on every system."""
    return normalize_name(file).replace(os.sep, "/")


def list_folder(root: Path) -> Folder:
    """List all below `root`, following links, except those back to a folder above."""
    images = folders = 0

    def visit(path: str, name: str, above: tuple[str, ...]) -> Folder:
        nonlocal images, folders
        folder = Folder(path, normalize_name(name))
        folders += 1
        check_limit(len(above), MAX_DEPTH, "levels of folders", root)
        check_limit(folders, MAX_IMAGES, "folders", root)
        for each in entries(path):
            if each.is_dir():
                real = f"{above[-1]}{os.sep}{each.name}"
                if each.is_symlink():
                    real = os.path.realpath(each.path)
                if real in above:
                    continue
                inner = visit(each.path, each.name, (*above, real))
                has_images = inner.images or inner.folders
                (folder.folders if has_images else folder.imageless).append(inner)
            elif is_image(each.name):
                folder.images.append(each.path)
            elif each.name.lower().endswith(OTHERS):
                folder.others.append(each.path)
        images += len(folder.images)
        check_limit(images, MAX_IMAGES, "images", root)
        return folder

    return visit(str(root), root.name, (os.path.realpath(root),))


def image_files(folder: Path) -> list[str]:
    """The images at any depth below a folder."""
    return list_folder(folder).all_images()
