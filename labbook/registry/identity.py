"""What makes one run a repeat of another: an equal identity."""

from collections.abc import Mapping
from typing import Any

from labbook.registry.records import digest


def identity(
    backend: str,
    version: int,
    params: Mapping[str, Any],
    fingerprint: str | None,
    parent_identity: str | None,
) -> str:
    """What makes two runs the same experiment. Data counts by content, whatever it is called."""
    if fingerprint is not None:
        params = {**params, "data": fingerprint}
    return digest([backend, version, params, parent_identity])
