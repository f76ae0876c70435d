"""A swept function, and a user's own job, on a real one-machine Slurm."""

import subprocess
import sys

import pytest

from core.test_slurm import SLURM, cluster  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
SOURCE = """
    import os, labbook

    def train(lr: float = 1.0, data: str = __file__):
        assert os.path.isfile(data)
        with labbook.init(project="own", config={"lr": lr}) as run:
            run.log({"job": int(os.environ["SLURM_JOB_ID"])})
        return {"twice": 2 * lr}

    if __name__ == "__main__":
        train()
"""


def test_a_function_is_swept_in_jobs(cli, write, shown):
    cli("sweep", f"{write(SOURCE)}:train", "--lr", "1,2", *SLURM)
    assert [run["results"]["twice"] for run in shown()] == [2, 4]
    assert len({run["results"]["job"] for run in shown()}) == 2


def test_a_script_in_its_users_own_job(write, book, shown):
    subprocess.run(["srun", sys.executable, write(SOURCE)], check=True, timeout=120)
    assert not book.path.exists()
    assert [(run["backend"], run["status"]) for run in shown()] == [("own", "done")]
