"""Made-up data, so that no study ever downloads its own."""

import numpy as np
import pytest

from labbook.studies.definition import built_in, read


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Writes an .npz of noisy class patterns, whose top rows are never lit."""
    folder = tmp_path_factory.mktemp("images")

    def write(name, sizes, side=8, channels=3):
        if not (path := folder / f"{name}.npz").exists():
            draw = np.random.default_rng(len(name))
            patterns = draw.integers(0, 200, (len(sizes), side, side, channels))
            arrays = {}
            for split, counts in {"train": sizes, "test": 6}.items():
                y = np.repeat(np.arange(len(sizes)), counts)
                x = patterns[y] + draw.integers(0, 50, patterns[y].shape)
                x[:, :2] = 0
                arrays |= {f"x_{split}": x.astype(np.uint8), f"y_{split}": y}
            np.savez(path, **arrays)
        return path

    return write


@pytest.fixture
def study(cli):
    """Runs a built-in study with one file standing for each of its data sets."""

    def run(name, scale, data, *flags, code=0):
        sets = read(built_in()[name])[scale].data
        given = [word for each in sets for word in ("--data", f"{each}={data}")]
        return cli("study", name, "--scale", scale, *given, *flags, code=code)

    return run
