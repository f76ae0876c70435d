"""Read-only files, also for root."""

import ctypes
import os
from contextlib import contextmanager


@contextmanager
def write_protected(*paths):
    """Take away write permission, and from root the capability that overrides it."""
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    if os.geteuid() != 0:
        yield
        return
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0)  # see capset(2)
    before = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, before) == 0
    cap_dac_override = 1 << 1
    assert libc.capset(header, type(before)(before[0] & ~cap_dac_override, *before[1:])) == 0
    try:
        yield
    finally:
        assert libc.capset(header, before) == 0
