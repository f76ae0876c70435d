"""Groups items by a key, in the order in which the keys first occur."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable


def grouped[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)
