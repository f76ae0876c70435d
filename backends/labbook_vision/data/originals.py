"""Images at their own size, for a model that brings its own preprocessing."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image

from labbook_vision.data.decode import as_image, decode
from labbook_vision.data.imageset import SplitSet
from labbook_vision.data.ingest import decoding_threads
from labbook_vision.data.ranges import Ranges
from labbook_vision.data.raw import ImageFile, Indices, Pixels

OVERSAMPLING = 3
"""Resizing from this many times the final size looks the same as from the whole image."""


@dataclass(frozen=True, eq=False)
class Originals(SplitSet):
    """Each image is decoded from its source when it is asked for, so none takes room."""

    sources: Pixels | Sequence[ImageFile]
    """An array [images, height, width, channels], or image files."""
    ranges: Ranges

    def image(self, index: int, at_least: int | None = None) -> Image.Image:
        """An image in RGB. If it will be resized to `at_least`, a large JPEG can decode faster."""
        if isinstance(self.sources, np.ndarray):
            return as_image(self.sources[index]).convert("RGB")
        side = at_least and OVERSAMPLING * at_least
        return decode(self.sources[index], 3, self.ranges, side).image

    def batches[Item](
        self,
        indices: Sequence[int] | Indices,
        transform: Callable[[Image.Image], Item],
        size: int,
        at_least: int | None = None,
    ) -> Iterator[list[Item]]:
        """`transform` of each image, `size` at a time. Threads prepare the next batch meanwhile."""

        def prepare(index: int) -> Item:
            return transform(self.image(index, at_least))

        pool = ThreadPoolExecutor(decoding_threads())
        waiting: deque[list[Future[Item]]] = deque()
        try:
            for start in range(0, len(indices), size):
                waiting.append(
                    [pool.submit(prepare, int(i)) for i in indices[start : start + size]]
                )
                if len(waiting) > 1:
                    yield [future.result() for future in waiting.popleft()]
            for futures in waiting:
                yield [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)
