"""Fetching a named data set with torchvision."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from labbook.errors import Unavailable
from labbook_vision.data.names import DOWNLOADS
from labbook_vision.data.paths import download_folder, locked, say

SILENCE = 8.0
"""Seconds that a download may go without a new byte. torchvision itself would wait for ever."""


def download(name: str) -> Path:
    """The folder of a downloaded data set. It exists only once the download is whole."""
    folder = download_folder(name)
    with locked(folder):
        if folder.exists():
            return folder
        say(f"Downloading {name} to {folder}.")
        with TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as scratch:
            target = Path(scratch, name)
            if cause := watch(fetcher(name, target), target):
                raise Unavailable(
                    f"The download of {name} failed ({cause}). Try again, or point labbook at a "
                    f"local copy with `labbook data add {name} PATH`."
                )
            target.rename(folder)
    return folder


def fetcher(name: str, folder: Path) -> Callable[[], object]:
    """The call that downloads a data set, checks its MD5 sums and unpacks it."""
    from torchvision import datasets

    kind = getattr(datasets, DOWNLOADS[name])
    if name.startswith("cifar"):  # constructing torchvision's CIFAR would unpickle it
        return partial(datasets.utils.download_url, kind.url, folder, kind.filename, kind.tgz_md5)
    if name == "gtsrb":
        return lambda: [kind(folder, split=split, download=True) for split in ("train", "test")]
    return partial(kind, folder, download=True)


def watch(fetch: Callable[[], object], folder: Path) -> str | None:
    """Run `fetch` while `folder` grows, and return why it failed, if it did.

    A socket timeout would miss a hanging name server, and restart for each address of a host.
    """
    causes = []

    def work() -> None:
        try:
            fetch()
        except Exception as error:  # from urllib, http.client, tarfile, zipfile or torchvision
            causes.append(str(error).strip().rpartition("\n")[2] or type(error).__name__)

    thread = Thread(target=work, daemon=True)
    thread.start()
    size, deadline = 0, time.monotonic() + SILENCE
    while thread.is_alive():
        if time.monotonic() > deadline:
            return f"nothing arrived for {SILENCE:g} seconds"
        thread.join(SILENCE / 8)
        with suppress(FileNotFoundError):  # torchvision may just have removed a file
            if size != (size := sum(file.stat().st_size for file in folder.rglob("*"))):
                deadline = time.monotonic() + SILENCE
    return causes[0] if causes else None
