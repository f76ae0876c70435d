"""The default tokens, size and length of a run, from the amount of data. This imports no torch.

They depend on the model as little as they can, so that SAEs on different models compare.
"""

import math

from labbook_vision.stream import StreamShape, Tokens

CLS_IMAGES = 20_000
"""With fewer images, one vector from each is too little for a dictionary as wide as a model."""
MAX_SIZE = 4096
NARROW, NARROW_EXPANSION = 384, 8
"""A narrower model's vectors may span so few directions that more features would stay dead."""
VECTORS_PER_FEATURE = 12
FEATURES_PER_IMAGE = 2
"""The patches of one image are much alike, so their number alone overstates the data."""
MIN_STEPS = 1000
CLS_EPOCHS, PATCHES_SEEN = 10, 256


def default_tokens(images: int, shape: StreamShape) -> Tokens:
    """CLS where there are images enough, and else the patches."""
    return "cls" if shape.has_cls and images >= CLS_IMAGES else "patches"


def default_size(images: int, per_image: int, width: int, k: int | None) -> int:
    """The largest power of two that is too small to memorize the data, but leaves k a choice."""
    most = min(
        images * per_image // VECTORS_PER_FEATURE,
        images * FEATURES_PER_IMAGE,
        width * NARROW_EXPANSION if width < NARROW else MAX_SIZE,
    )
    return max(int(2 ** math.floor(math.log2(max(most, 2)))), 2 * (k or 1))


def default_steps(images: int, per_image: int, batch: int) -> int:
    """Whole thousands of steps, in which every vector is seen at least once."""
    seen = images * (CLS_EPOCHS if per_image == 1 else max(per_image, PATCHES_SEEN))
    return math.ceil(seen / batch / MIN_STEPS) * MIN_STEPS
