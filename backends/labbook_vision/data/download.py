"""Fetching a named data set with torchvision."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree

from labbook.errors import Unavailable
from labbook_vision.data.collection import say
from labbook_vision.data.names import DOWNLOADS
from labbook_vision.data.places import download_folder, locked

SILENCE = 4.0
"""Seconds that a server may say nothing. torchvision itself would wait for ever."""


def download(name: str) -> Path:
    """The folder of a downloaded data set. It exists only once the download is whole."""
    folder = download_folder(name)
    with locked(folder):
        if not folder.exists():
            say(f"Downloading {name} to {folder}.")
            partial = Path(f"{folder}.partial")
            rmtree(partial, ignore_errors=True)
            try:
                with impatient_sockets():
                    fetch(name, partial)
            except Exception as error:  # from urllib, http.client, tarfile, zipfile or torchvision
                cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
                raise Unavailable(
                    f"The download of {name} failed ({cause}). Try again, or point labbook at a "
                    f"local copy with `labbook data add {name} PATH`."
                ) from error
            partial.rename(folder)
    return folder


@contextmanager
def impatient_sockets() -> Iterator[None]:
    """Give new sockets a timeout, for which torchvision has no option."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(SILENCE)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)


def fetch(name: str, folder: Path) -> None:
    """Download, check against torchvision's MD5 sums, and unpack."""
    from torchvision import datasets

    kind = getattr(datasets, DOWNLOADS[name])
    if name.startswith("cifar"):  # constructing torchvision's CIFAR would unpickle it
        datasets.utils.download_url(kind.url, folder, kind.filename, kind.tgz_md5)
    elif name == "gtsrb":
        for split in ("train", "test"):
            kind(folder, split=split, download=True)
    else:
        kind(folder, download=True)
