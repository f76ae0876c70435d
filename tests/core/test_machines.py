"""Machines unlike this one: with GPUs, working or not, or on a file system without locks."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest

from labbook import plugins
from labbook.execution import provenance


@pytest.fixture
def two_cards(folder, monkeypatch):
    """A driver that lists two GPUs, which says nothing of whether a library can use them."""
    (folder / "nvidia-smi").write_text("#!/bin/sh\necho Old\necho Old\n")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    provenance.gpus.cache_clear()
    yield
    provenance.gpus.cache_clear()


@pytest.mark.parametrize(
    ("working", "asked", "used"),
    [
        ([], "auto", ["auto", "auto"]),
        (["cuda:1"], "auto", ["cuda:1", "cuda:1"]),
        (["cuda:0", "cuda:1"], "cuda", ["cuda:0", "cuda:1"]),
        (["cuda:0", "cuda:1"], "cpu,cuda:1", ["cpu", "cuda:1"]),
    ],
)
def test_workers_share_the_cores_and_the_gpus_that_their_backend_can_use(
    two_cards, cli, traced, monkeypatch, working, asked, used
):
    monkeypatch.setattr(provenance, "cores", lambda: 6)
    monkeypatch.setattr(plugins.backend("walk"), "gpus", classmethod(lambda _: working))
    said = cli("sweep", "walk", "--seeds", "6", "--jobs", "2", "--device", asked).stderr
    workers = {pid: (threads, device) for _, pid, threads, device in traced()}
    assert sorted(workers.values()) == [("3", device) for device in used]
    assert (f"works here: {', '.join(working)}." in said) == (used[0] in working)


def test_jobs_import_no_torch_for_a_backend_without_it(two_cards, start):
    process = start("sweep", "walk", "--seeds", "2", "--jobs", "2", PYTHONPROFILEIMPORTTIME=1)
    imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0
    assert "numpy" in imported and "torch" not in imported


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
@pytest.mark.parametrize("kind", ["flock", "lockf"])
def test_a_file_system_without_locks_is_named_as_the_cause(cli, monkeypatch, traced, code, kind):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(fcntl, kind, refuse)
        assert "has no file locks" in cli("run", "walk", code=1).stderr
    assert not traced()
    cli("run", "walk")


FORKING = """
import os, sys
from pathlib import Path
from labbook.registry.files import Files
files = Files(Path("files"))
with files.hold("run"):
    staging = files.staging("run")
    if os.fork() == 0:
        sys.exit()
    os.wait()
    print(files.is_held("run"), staging.exists())
print(files.is_held("run"), staging.exists())
"""


def test_a_forked_child_that_exits_leaves_its_parents_lock_alone():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True True\nFalse False\n", "")
