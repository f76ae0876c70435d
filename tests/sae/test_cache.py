"""The disk cache: it saves passes, stays within its limit, and never changes what is read."""

import threading

import numpy as np
import pytest

from labbook.errors import UsageError
from labbook_sae import cache

OUTPUTS = {
    "small": np.arange(20, dtype=np.float32).reshape(10, 2),
    "early": np.arange(10_000, dtype=np.float32).reshape(10, 1000),
    "late": -np.arange(10_000, dtype=np.float32).reshape(10, 1000),
}


@pytest.fixture(autouse=True)
def place(folder, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: folder / "cache")
    return folder / "cache"


class CountedPass:
    def __init__(self):
        self.passes = 0

    def compute(self):
        for start in range(0, 10, 4):
            yield {name: rows[start : start + 4] for name, rows in OUTPUTS.items()}
        self.passes += 1

    def check(self, name, key="key"):
        batches = list(cache.batches(key, name, 10, 4, self.compute))
        assert [len(each) for each in batches] == [4, 4, 2]
        np.testing.assert_array_equal(np.concatenate(batches), OUTPUTS[name])
        return self.passes


def test_one_pass_serves_every_output():
    activations = CountedPass()
    assert [activations.check(name) for name in OUTPUTS] == [1, 1, 1]
    assert activations.check("late", key="another") == 2


def test_a_pass_too_large_to_keep_whole_keeps_what_was_asked_and_the_small(monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0.0001")
    activations = CountedPass()
    assert [activations.check(name) for name in ("early", "small", "early", "late")] == [1, 1, 1, 2]


def test_the_least_recently_used_files_go_first(monkeypatch, place):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0.0001")
    activations = CountedPass()
    assert [activations.check("late", key) for key in "abacab"] == [1, 2, 2, 3, 3, 4]
    assert sum(path.stat().st_size for path in place.iterdir()) <= 100_000


def test_without_room_or_without_a_folder_the_pass_is_streamed(monkeypatch, place):
    place.write_text("a file where the folder should be")
    assert CountedPass().check("late") == 1
    place.unlink()
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0")
    assert CountedPass().check("late") == 1
    assert not list(place.glob("*.npy"))


@pytest.mark.parametrize("size", [0, 50, 1000])
def test_a_file_cut_short_is_made_again(place, size):
    activations = CountedPass()
    activations.check("late")
    path = place / "key-late.npy"
    path.write_bytes(path.read_bytes()[:size])
    assert [activations.check("late"), activations.check("late")] == [2, 2]


def test_an_interrupted_pass_leaves_nothing(place):
    def interrupted():
        yield OUTPUTS
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.batches("key", "late", 20, 10, interrupted)
    assert {path.suffix for path in place.iterdir()} <= {".lock"}


def test_readers_that_start_together_share_one_pass():
    activations = CountedPass()
    threads = [threading.Thread(target=activations.check, args=["late"]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert activations.passes == 1


@pytest.mark.parametrize("text", ["lots", "-1", "nan"])
def test_a_bad_limit_is_named(monkeypatch, text):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, text)
    with pytest.raises(UsageError, match=cache.LIMIT_VARIABLE):
        CountedPass().check("late")
