"""Fetching a named data set. A download that stops is resumed, at once or by the next command."""

import hashlib
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import requests
import urllib3
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from labbook import downloads
from labbook.errors import Unavailable
from labbook_vision.data.names import DOWNLOADS
from labbook_vision.data.paths import download_folder, locked, say

CONNECT_SECONDS = 10.0
"""Short, so that a machine with no way out soon says so."""
SILENCE_SECONDS = 60.0
"""How long a connected server may send nothing, before it is asked again."""
FRUITLESS_TRIES = 2
MAX_BYTES = 2**30
"""Several times the largest file."""
GTSRB_SITE = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/"
GTSRB_FILES = {
    "GTSRB-Training_fixed.zip": "513f3c79a4c5141765e10e952eaa2478",
    "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
    "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
}
"""torchvision's edition. Unlike the other data sets' addresses, it does not export these."""


@dataclass(frozen=True)
class RemoteFile:
    name: str
    urls: list[str]
    md5: str


class DownloadFailed(Exception):
    """One address did not give the file."""


def download(name: str) -> Path:
    """The folder of a downloaded data set. It exists only once the download is whole."""
    folder = download_folder(name)
    if not folder.exists():
        downloads.check(f"the data set {name}")
    with locked(folder):
        if folder.exists():
            return folder
        say(f"Downloading {name} to {folder}.")
        partial = folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)
        try:
            for remote in remote_files(name):
                fetch(remote, partial / remote.name)
        except DownloadFailed as error:
            raise Unavailable(
                f"The download of {name} failed ({error}). Try again, which goes on from there, "
                f"or point labbook at a local copy with `labbook data add {name} PATH`."
            ) from error
        archives = list(partial.glob("*.zip"))
        for archive in archives:
            shutil.unpack_archive(archive, partial)
        for archive in archives:
            archive.unlink()
        partial.rename(folder)
    return folder


def remote_files(name: str) -> list[RemoteFile]:
    """A data set's files, with the addresses and checksums that torchvision has for them."""
    if name == "gtsrb":
        return [RemoteFile(file, [GTSRB_SITE + file], md5) for file, md5 in GTSRB_FILES.items()]
    from torchvision import datasets

    kind = getattr(datasets, DOWNLOADS[name])
    if issubclass(kind, datasets.CIFAR10):
        return [RemoteFile(kind.filename, [kind.url], kind.tgz_md5)]
    files = []
    for file, md5 in kind.resources:
        files.append(RemoteFile(file, [mirror + file for mirror in kind.mirrors], md5))
    return files


def fetch(remote: RemoteFile, path: Path) -> None:
    """Complete the file at `path` from the first address that gives it."""
    if is_whole(path, remote.md5):
        return
    failures = []
    for url in remote.urls:
        try:
            resumed = size_of(path) > 0
            transfer(url, path)
            if resumed and not is_whole(path, remote.md5):  # the fault may be in the earlier bytes
                path.unlink(missing_ok=True)
                transfer(url, path)
            if is_whole(path, remote.md5):
                return
            path.unlink(missing_ok=True)
            raise DownloadFailed("the file is corrupted, or a login page came in its place")
        except DownloadFailed as error:
            failures.append(f"{url}: {error}")
    raise DownloadFailed("; ".join(failures))


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def is_whole(path: Path, md5: str) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    return digest.hexdigest() == md5


def transfer(url: str, path: Path) -> None:
    """Ask for the rest of a file, again and again while that gets further."""
    furthest, fruitless = size_of(path), 0
    connect_seconds = CONNECT_SECONDS
    while True:
        try:
            return append(url, path, connect_seconds)
        except requests.TooManyRedirects as error:
            raise DownloadFailed("it redirects in a circle") from error
        except requests.ConnectTimeout as error:
            raise DownloadFailed("the server can't be reached") from error
        except requests.exceptions.SSLError as error:
            raise DownloadFailed(f"no secure connection: {error}") from error
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            cause = f"nothing arrived for {SILENCE_SECONDS:g} seconds"
            connect_seconds = SILENCE_SECONDS  # it also times the handshake of a slow server
        except (requests.RequestException, urllib3.exceptions.HTTPError):
            cause = "the connection could not be made, or was cut"
        fruitless = 0 if size_of(path) > furthest else fruitless + 1
        furthest = max(furthest, size_of(path))
        if fruitless == FRUITLESS_TRIES:
            raise DownloadFailed(cause)


def append(url: str, path: Path, connect_seconds: float) -> None:
    """One request for what `path` lacks. Redirects are followed."""
    have = size_of(path)
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
    timeout = connect_seconds, SILENCE_SECONDS
    with requests.get(url, headers=headers, timeout=timeout, stream=True) as response:
        if response.status_code == requests.codes.range_not_satisfiable:
            return  # there is no more; the checksum decides
        if not response.ok:
            raise DownloadFailed(f"the server answered {response.status_code} {response.reason}")
        if response.status_code != requests.codes.partial_content:
            have = 0  # this server only sends whole files
        remaining = response.raw.length_remaining
        columns = *Progress.get_default_columns(), DownloadColumn()
        console, quiet = Console(stderr=True), not sys.stderr.isatty()
        progress = Progress(*columns, console=console, transient=True, disable=quiet)
        with path.open("ab" if have else "wb") as file, progress:
            task = progress.add_task(
                path.name, completed=have, total=remaining and have + remaining
            )
            # read1 returns what has arrived, so a slow server's bytes are kept as they come.
            while chunk := response.raw.read1(2**20):
                progress.advance(task, file.write(chunk))
                if file.tell() > MAX_BYTES:
                    return
