"""Keeps a fork, as for a data loader's workers, out of another thread's transaction.

The child would inherit SQLite's belief that it holds the lock, and could never write.
"""

from __future__ import annotations

import os
import threading
from weakref import WeakSet

_locks: WeakSet[threading.RLock] = WeakSet()
_forking = threading.RLock()
_taken: list[threading.RLock] = []


def fork_proof_lock() -> threading.RLock:
    """A lock that `os.fork` waits for."""
    lock = threading.RLock()
    with _forking:
        _locks.add(lock)
    return lock


def _take_all() -> None:
    _forking.acquire()
    for lock in list(_locks):
        lock.acquire()
        _taken.append(lock)


def _release_all() -> None:
    while _taken:
        _taken.pop().release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
