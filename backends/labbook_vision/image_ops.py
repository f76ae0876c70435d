"""Image operations on a whole batch, with a separate amount for each image.

Images are float [batch, channels, size, size] from 0 to 1, and amounts are [batch]. Each operation
gives what torchvision's does for one image.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def per_image(amounts: Tensor) -> Tensor:
    """Shape [batch] so that it broadcasts over images."""
    return amounts[:, None, None, None]


def resized_crop(images: Tensor, boxes: Tensor) -> Tensor:
    """Stretch each box (top, left, height, width) bilinearly to the full size."""
    size = images.shape[-1]
    pixels = torch.arange(size, device=images.device)
    start, length = boxes[:, :2, None], boxes[:, 2:, None]  # [batch, axis, 1]
    source = start + ((pixels + 0.5) * length / size - 0.5).clamp(min=0).minimum(length - 1)
    # Bilinear resizing is separable: one matrix mixes the rows and another the columns.
    weights = (1 - (source[..., None] - pixels).abs()).clamp(min=0)  # [batch, axis, out, in]
    return weights[:, :1] @ images @ weights[:, 1:].mT


def warp(images: Tensor, matrices: Tensor) -> Tensor:
    """Read each pixel from the nearest to `matrix @ (x, y, 1)`, with x and y from -1 to 1."""
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode="nearest", align_corners=False)


def box_mask(boxes: Tensor, size: int) -> Tensor:
    """Whether each pixel lies in its image's box (top, left, height, width)."""
    offset = torch.arange(size, device=boxes.device) - boxes[:, :2, None]
    inside = (offset >= 0) & (offset < boxes[:, 2:, None])  # [batch, axis, size]
    return inside[:, None, 0, :, None] & inside[:, None, 1, None, :]


def grey(images: Tensor) -> Tensor:
    """Luminance, as one channel."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.chunk(3, dim=1)
    return 0.2989 * red + 0.587 * green + 0.114 * blue


def _blend(base: Tensor, images: Tensor, factors: Tensor) -> Tensor:
    return torch.lerp(base, images, per_image(factors)).clamp_(0, 1)


def brightness(images: Tensor, factors: Tensor) -> Tensor:
    """Scale the distance from black."""
    return (images * per_image(factors)).clamp_(0, 1)


def contrast(images: Tensor, factors: Tensor) -> Tensor:
    """Scale the distance from the image's mean luminance."""
    return _blend(grey(images).mean((1, 2, 3), keepdim=True), images, factors)


def saturation(images: Tensor, factors: Tensor) -> Tensor:
    """Scale each pixel's distance from its grey."""
    return _blend(grey(images), images, factors)


def sharpness(images: Tensor, factors: Tensor) -> Tensor:
    """Scale the distance from a blurred copy; the border stays as it is."""
    rows = images[..., :-2, :] + images[..., 1:-1, :] + images[..., 2:, :]
    around = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
    blurred = images.clone()
    blurred[..., 1:-1, 1:-1] = (around + 4 * images[..., 1:-1, 1:-1]) / 13
    return _blend(blurred, images, factors)


def hue(images: Tensor, turns: Tensor) -> Tensor:
    """Turn the hue by a share of the colour circle."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.chunk(3, dim=1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    others = torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(red == value, green - blue, others) / chroma.clamp(min=1e-12)
    # A channel is full within one sixth of its own hue, and lowest beyond two sixths.
    own = torch.arange(0, 6, 2, device=images.device)[:, None, None]
    away = sixths + (6 * per_image(turns) - own)
    away = (away - 6 * (away / 6).round_()).abs_()
    return value - chroma * away.sub_(1).clamp_(0, 1)


def _levels(images: Tensor) -> Tensor:
    return (images * 255).round_()


def posterize(images: Tensor, bits: int) -> Tensor:
    """Keep the highest `bits` of the eight."""
    step: int = 2 ** (8 - bits)
    return (_levels(images) / step).floor_() * step / 255


def solarize(images: Tensor, threshold: float) -> Tensor:
    """Invert the values at or above the threshold."""
    return torch.where(images >= threshold, 1 - images, images)


def autocontrast(images: Tensor) -> Tensor:
    """Stretch each channel to the full range, unless it is flat."""
    low = images.amin((2, 3), keepdim=True)
    span = images.amax((2, 3), keepdim=True) - low
    # Interpolating a flat channel leaves rounding errors, which must not be stretched.
    return torch.where(span > 0.5 / 255, (images - low) / span, images)


def equalize(images: Tensor) -> Tensor:
    """Flatten each channel's histogram, by Pillow's rule."""
    levels = _levels(images).flatten(2).long()
    counts = levels.new_zeros(*levels.shape[:2], 256)
    counts.scatter_add_(2, levels, torch.ones_like(levels))
    step = (levels.shape[2] - counts.gather(2, levels.amax(2, keepdim=True))) // 255
    table = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    return torch.where(step[..., None] > 0, (table / 255).gather(2, levels).view_as(images), images)
