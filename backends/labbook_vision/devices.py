"""Which GPUs really work. `python -m labbook_vision.devices` prints their names."""

import warnings
from dataclasses import dataclass
from functools import cache

import torch

ADVICE = "Install a build of torch that suits it (pytorch.org/get-started), or update its driver."


@dataclass(frozen=True)
class Gpus:
    """The GPUs that torch can compute on, and what is wrong with the others."""

    working: list[str]
    faults: dict[str, str]

    def why_not(self) -> str:
        """Why there is none to use."""
        if self.faults:
            name, fault = next(iter(self.faults.items()))
            return f"{name} is there, but torch {torch.__version__} fails on it ({fault}). {ADVICE}"
        if not (torch.backends.cuda.is_built() or torch.backends.mps.is_built()):
            return f"torch {torch.__version__} is a build without GPU support."
        return "torch finds no GPU."


def present() -> list[str]:
    """The GPUs that the system lists. A driver that is too old still lists them."""
    with warnings.catch_warnings(action="ignore"):
        names = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return [*names, "mps"] if torch.mps.device_count() else names


@cache
def fault_of(name: str) -> str | None:
    """Torch's complaint if a small product fails on a device."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error at length
            square = torch.ones(2, 2, device=name)
            (square @ square).sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return None


def find_gpus(most: int | None = None) -> Gpus:
    """Try the GPUs until `most` work. Each that is tried costs some of its memory."""
    found = Gpus([], {})
    for name in present():
        if len(found.working) == most:
            break
        if (fault := fault_of(name)) is None:
            found.working.append(name)
        else:
            found.faults[name] = fault
    return found


if __name__ == "__main__":
    print(*find_gpus().working)
