"""Tensors and arrays as bytes. Neither format can run code when it is read."""

from __future__ import annotations

import hashlib
import io
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labbook.errors import LabbookError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

MAX_ARRAY_BYTES = 4 * 2**20


def check(tensors: Mapping[str, Any]) -> None:
    """Refuse what safetensors can't hold, by its name."""
    import numpy as np

    for name, each in tensors.items():
        if not _is_torch(each) and np.asarray(each).dtype.kind not in "biufc":
            raise LabbookError(
                f'The backend can\'t save "{name}" ({type(each).__name__}): a state or checkpoint '
                "is a flat dict of tensors or numeric arrays."
            )


def framework_of(tensors: Mapping[str, Any]) -> str:
    return "pt" if any(map(_is_torch, tensors.values())) else "np"


def _is_torch(value: object) -> bool:
    return type(value).__module__.startswith("torch")


def dump_tensors(tensors: Mapping[str, Any], metadata: dict[str, str] | None = None) -> bytes:
    """Torch tensors, on any device, or numpy arrays, as safetensors."""
    check(tensors)
    if framework_of(tensors) == "pt":
        import safetensors.torch
        import torch

        # Copies, because safetensors refuses tensors that share memory or have gaps.
        copies = {
            name: torch.as_tensor(each).detach().to("cpu", copy=True).contiguous()
            for name, each in tensors.items()
        }
        return safetensors.torch.save(copies, metadata)
    import numpy as np
    import safetensors.numpy

    arrays = {name: np.asarray(each, order="C") for name, each in tensors.items()}
    return safetensors.numpy.save(arrays, metadata)


def load_tensors(path: Path, framework: str) -> dict[str, Any]:
    """The tensors in a file, which must still have the hash that it is named by."""
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != path.stem:
        raise LabbookError(
            f"The checkpoint {path} is damaged: its content no longer has the hash in its name. "
            "Restore it from a backup, or delete it so that it can be trained again."
        )
    if framework == "np":
        import safetensors.numpy

        return safetensors.numpy.load(content)
    import safetensors.torch

    return safetensors.torch.load(content)


def load_metadata(path: Path) -> dict[str, str]:
    from safetensors import safe_open

    with safe_open(path, "np") as file:
        return dict(file.metadata())


def dump_array(name: str, values: ArrayLike) -> bytes:
    import numpy as np

    array = np.asarray(values)
    if array.nbytes > MAX_ARRAY_BYTES:
        raise ValueError(f'The array "{name}" is over 4 MB: keep it in a checkpoint instead.')
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return zlib.compress(buffer.getvalue())


def load_array(content: bytes) -> NDArray[Any]:
    import numpy as np

    array: NDArray[Any] = np.load(io.BytesIO(zlib.decompress(content)), allow_pickle=False)
    return array
