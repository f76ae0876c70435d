import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from labbook.errors import UsageError
from labbook_vision.data import eviction, load
from labbook_vision.data.paths import LIMIT_VARIABLE, cache_folder, cached_files


@pytest.fixture
def add(folder, class_folders, fresh, monkeypatch):
    """Read a new data set into a cache with room for two."""
    monkeypatch.setenv(LIMIT_VARIABLE, "0.000005")
    monkeypatch.setattr(eviction, "is_shared", lambda _: False)

    def call(name):
        for file, status in cached_files().items():  # the file system's clock is coarse
            os.utime(file, (0, status.st_mtime - 10))
        return fresh(class_folders(folder / name)).data

    return call


def held(*data):
    return [any(file.parent.name == each.fingerprint for file in cached_files()) for each in data]


def test_what_was_used_longest_ago_goes_and_comes_back(add):
    first, second = add("a"), add("b")
    expected = np.array(load(second).images)
    os.utime(cache_folder() / second.fingerprint / "8.npy", (0, 0))
    third = add("c")
    assert held(first, second, third) == [True, False, True]
    assert np.array_equal(load(second).images, expected)
    assert sum(status.st_size for status in cached_files().values()) <= 5000


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda name: os.remove(f"{name}/cat/0.png")])  # noqa: PTH107
def test_the_only_copy_stays_but_not_what_is_resized_from_it(add, lose):
    first = add("a")
    load(first, 4)
    lose("a")
    add("b"), add("c"), add("d")
    assert [file.name for file in (cache_folder() / first.fingerprint).glob("*.npy")] == ["8.npy"]
    assert len(load(first, 4).images) == 12


def test_what_another_process_has_mapped_stays_until_it_ends(add):
    first = add("a")
    script = (
        "from labbook_vision.data import identify, load;"
        "images = load(identify('a').data).images; print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.readline()
        assert held(first, add("b"), add("c"), add("d")) == [True, False, False, True]
        process.kill()
    add("e")
    assert held(first) == [False]


def test_on_a_shared_disk_only_long_idle_files_go(add, monkeypatch):
    monkeypatch.setattr(eviction, "is_shared", lambda _: True)
    first, second = add("a"), add("b")
    os.utime(cache_folder() / second.fingerprint / "8.npy", (0, 0))
    assert held(first, second, add("c"), add("d")) == [True, False, True, True]


def test_what_a_killed_process_left_is_removed(add):
    add("a")
    old, new = (cache_folder() / "stamps" / f"{name}.npy.partial" for name in ("old", "new"))
    old.touch(), new.touch()
    os.utime(old, (0, 0))
    add("b")
    assert (old.exists(), new.exists()) == (False, True)


def test_a_wrong_limit_is_named(add, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "lots")
    with pytest.raises(UsageError, match="number of gigabytes"):
        add("a")
