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
    # Bilinear resizing is separable. Whole rows are fetched and blended; a matrix mixes columns.
    rows = source[:, None, 0, :, None]
    tall = _rows(images, rows.floor()).lerp_(_rows(images, rows.ceil()), rows.frac()).flatten(1, 2)
    weights = (1 - (source[:, 1, None] - pixels[:, None]).abs_()).clamp_(min=0)  # [batch, in, out]
    return (tall @ weights).view_as(images)


def _rows(images: Tensor, at: Tensor) -> Tensor:
    """Each image's rows at its own positions [batch, 1, size, 1]."""
    batch, channels, size, _ = images.shape
    first = size * torch.arange(batch * channels, device=images.device).view(batch, channels, 1, 1)
    return images.flatten(0, 2).index_select(0, (first + at.long()).flatten()).view(images.shape)


def warp_sources(matrices: Tensor, size: int) -> Tensor:
    """For each pixel, the number of the one nearest to `matrix @ (x, y, 1)`, or 0 if outside.

    Pixels are numbered from 1, and x and y run from -1 to 1. The result is [matrices, pixels].
    """
    numbers = torch.arange(1.0, size**2 + 1).view(size, size).expand(len(matrices), 1, -1, -1)
    grid = F.affine_grid(matrices, list(numbers.shape), align_corners=False)
    return F.grid_sample(numbers, grid, mode="nearest", align_corners=False).flatten(1).long()


def warp(images: Tensor, sources: Tensor) -> Tensor:
    """Rearrange each image's pixels as its row of `warp_sources` says, with black outside."""
    padded = F.pad(images.flatten(2), (1, 0))
    return padded.gather(2, sources[:, None].expand(-1, images.shape[1], -1)).view_as(images)


def mirror(images: Tensor, chosen: Tensor) -> Tensor:
    """Swap left and right in the images for which `chosen` is 1 rather than 0."""
    return images.lerp(images.flip(3), per_image(chosen))


def erase(images: Tensor, boxes: Tensor) -> Tensor:
    """Set each image's box (top, left, height, width) to zero."""
    offset = torch.arange(images.shape[-1], device=boxes.device) - boxes[:, :2, None]
    inside = (offset >= 0) & (offset < boxes[:, 2:, None])  # [batch, axis, size]
    return images * ~(inside[:, None, 0, :, None] & inside[:, None, 1, None, :])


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
    value, lowest = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    chroma = value - lowest
    # Going round from red, each sixth of the circle moves one channel by the chroma.
    moved = (value - red) + (green - lowest) + (blue - lowest)
    sixths = (moved / chroma.clamp(min=1e-12)).copysign_(green - blue)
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
    return images.lerp(1 - images, images.clone().ge_(threshold))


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
