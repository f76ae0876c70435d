"""The most that a data set may hold. Anything larger is refused before it is decoded."""

from labbook.errors import UsageError

MAX_IMAGES = 2_000_000
MAX_CLASSES = 10_000
MAX_DEPTH = 64
"""Of folders inside folders."""
MAX_PIXELS = 80_000_000
"""In one image file."""
MAX_SIZE = 512
"""The side of the images that a model gets."""
MAX_ARRAY_BYTES = 8 * 2**30
"""Of an IDX file, an .npz file or a CIFAR archive, once unpacked: these are read into memory."""
MAX_TABLE_BYTES = 256 * 2**20
"""Of a table of labels."""
MAX_CACHE_BYTES = 64 * 2**30
"""Of one data set at one size."""


def check_limit(count: int, limit: int, what: str, where: object) -> None:
    """Refuse a count that is past its limit."""
    if count > limit:
        raise UsageError(
            f"{where} has more than {limit:,} {what}, which is labbook's limit. "
            "Use a smaller part of the data."
        )
