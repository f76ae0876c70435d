"""The disk cache: it saves passes, stays within its limit, and never changes what is read."""

import os
import threading

import pytest
import torch

from labbook.errors import UsageError
from labbook_vision import cache

OUTPUTS = {
    "small": torch.arange(20.0).view(10, 2).bfloat16(),
    "early": torch.arange(10_000.0).view(10, 1000),
    "late": -torch.arange(10_000.0).view(10, 1000),
}


@pytest.fixture(autouse=True)
def place(folder, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: folder / "cache")
    return folder / "cache"


class CountedPass:
    def __init__(self):
        self.passes = 0

    def compute(self, numbers):
        for number in numbers:
            yield {name: rows[4 * number :][:4] for name, rows in OUTPUTS.items()}
        self.passes += 1

    def batches(self, name, key="key"):
        cached = cache.CachedPass(key, 10, 4, self.compute)
        cached.fill([name])
        return cached.batches(name, cached.numbers)

    def check(self, name, key="key"):
        batches = list(self.batches(name, key))
        assert [len(each) for each in batches] == [4, 4, 2]
        torch.testing.assert_close(torch.cat(batches), OUTPUTS[name], atol=0, rtol=0)
        return self.passes


def test_one_pass_serves_every_output():
    counted = CountedPass()
    assert [counted.check(name) for name in OUTPUTS] == [1, 1, 1]
    assert counted.check("late", key="another") == 2


def test_a_pass_too_large_to_keep_whole_keeps_what_was_asked_and_the_small(monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0.0001")
    counted = CountedPass()
    assert [counted.check(name) for name in ("early", "small", "early", "late")] == [1, 1, 1, 2]


def test_the_least_recently_used_files_go_first(monkeypatch, place):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0.0001")
    counted = CountedPass()
    assert [counted.check("late", key) for key in "abacab"] == [1, 2, 2, 3, 3, 4]
    assert sum(path.stat().st_size for path in place.iterdir()) <= 100_000


def test_large_files_stay_until_they_are_released_or_abandoned(monkeypatch, place):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0")
    counted = CountedPass()
    assert [counted.check("late", key) for key in "abab"] == [1, 2, 2, 2]
    cache.release("a")
    os.utime(place / "b-late.large", (0, 0))
    counted.check("late", "c")
    assert [path.name for path in place.glob("*.large")] == ["c-late.large"]


def test_without_a_folder_the_pass_is_streamed(place):
    place.write_text("a file where the folder should be")
    assert CountedPass().check("late") == 1


def test_a_file_system_without_locks_still_caches(monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError

    monkeypatch.setattr(cache.FileLock, "acquire", refuse)
    counted = CountedPass()
    assert [counted.check("late"), counted.check("late")] == [1, 1]


@pytest.mark.parametrize("size", [0, 50, 1000])
def test_a_file_cut_short_is_made_again(place, size):
    counted = CountedPass()
    counted.check("late")
    os.truncate(place / "key-late.npy", size)
    assert [counted.check("late"), counted.check("late")] == [2, 2]


@pytest.mark.parametrize("evict", [os.unlink, lambda path: os.truncate(path, 200)])
def test_a_file_that_goes_while_it_is_read_changes_nothing(place, evict):
    """A map of a file that another machine deletes would end the process with SIGBUS."""
    batches = CountedPass().batches("late")
    first = next(batches)
    evict(place / "key-late.npy")
    assert torch.equal(torch.cat([first, *batches]), OUTPUTS["late"])


def test_an_interrupted_pass_leaves_nothing(place):
    def interrupted(numbers):
        yield from [OUTPUTS] * 4
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.CachedPass("key", 50, 10, interrupted).fill(["late"])
    assert {path.suffix for path in place.iterdir()} <= {".lock"}


def test_readers_that_start_together_share_one_pass():
    counted = CountedPass()
    threads = [threading.Thread(target=counted.check, args=["late"]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counted.passes == 1


@pytest.mark.parametrize("text", ["lots", "-1", "nan"])
def test_a_bad_limit_is_named(monkeypatch, text):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, text)
    with pytest.raises(UsageError, match=cache.LIMIT_VARIABLE):
        CountedPass().check("late")
