"""Five disjoint splits: stratified by class, whole groups at a time, with no random generator."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from labbook_vision.data.raw import TEST, TRAIN, VAL, Indices

SPLITS = ("vit_train", "holdout", "vit_val", "sae_train", "sae_val")
"""In the order in which a class with few images is dealt to them."""
VIT_TRAIN, HOLDOUT, VIT_VAL, SAE_TRAIN, SAE_VAL = range(5)
LEFT_OUT = -1
SHARES = {VIT_TRAIN: 0.72, VIT_VAL: 0.07, SAE_TRAIN: 0.17, SAE_VAL: 0.04}
"""Of the images outside the holdout."""
HOLDOUT_SHARE = 0.15
"""Of all images, where the source sets none aside."""


def shares_by_part(parts: set[int]) -> dict[int, dict[int, float]]:
    """Which splits each of the source's own parts feeds, and in what proportion."""
    if parts == {TRAIN}:
        return {TRAIN: SHARES | {HOLDOUT: HOLDOUT_SHARE / (1 - HOLDOUT_SHARE)}}
    if parts == {TRAIN, VAL, TEST}:
        return {
            TRAIN: {split: SHARES[split] for split in (VIT_TRAIN, SAE_TRAIN)},
            VAL: {split: SHARES[split] for split in (VIT_VAL, SAE_VAL)},
            TEST: {HOLDOUT: 1.0},
        }
    return {TRAIN: SHARES, max(parts): {HOLDOUT: 1.0}}


def assign_splits(labels: Indices, parts: Indices, groups: Sequence[bytes]) -> Indices:
    """Each image's split, as a position in `SPLITS`. `groups` are hashes, so they sort randomly."""
    splits = np.empty(len(labels), dtype=np.int64)
    classes = labels.tolist()
    for part, shares in shares_by_part(set(parts.tolist())).items():
        members: dict[bytes, list[int]] = defaultdict(list)
        for image in np.flatnonzero(parts == part).tolist():
            members[groups[image]].append(image)
        shuffled = [members[group] for group in sorted(members)]
        assigned = assign_groups(shuffled, classes, shares)
        fill_empty(assigned)
        for split, its_groups in assigned.items():
            splits[list(chain.from_iterable(its_groups))] = split
    return splits


def copies_of_holdout(splits: Indices, digests: Sequence[bytes]) -> NDArray[np.bool_]:
    """Which images outside the holdout have the same pixels as one in it."""
    held_out = {digests[image] for image in np.flatnonzero(splits == HOLDOUT).tolist()}
    copies = np.array([digest in held_out for digest in digests], dtype=np.bool_)
    copies[splits == HOLDOUT] = False
    return copies


def without_copies(
    labels: Indices,
    parts: Indices,
    groups: Sequence[bytes],
    splits: Indices,
    copies: NDArray[np.bool_],
) -> Indices:
    """Leave the copies out, and share the rest out anew. The holdout stays as it is."""
    kept = np.flatnonzero(~copies)
    parts = np.where(splits == HOLDOUT, TEST, parts)[kept]
    new_splits = np.where(splits == HOLDOUT, HOLDOUT, LEFT_OUT)
    if TRAIN in parts:
        new_splits[kept] = assign_splits(labels[kept], parts, [groups[i] for i in kept.tolist()])
    return new_splits


def assign_groups(
    groups: list[list[int]], labels: list[int], shares: Mapping[int, float]
) -> dict[int, list[list[int]]]:
    """Give each group to the split that most lacks the group's rarest class."""
    totals = Counter(labels[image] for group in groups for image in group)
    rarest = []  # for each group, (images in the class, class) of its rarest class
    for group in groups:
        rarest.append(min((totals[labels[image]], labels[image]) for image in group))
    held = {label: dict.fromkeys(sorted(shares), 0) for label in totals}
    assigned: dict[int, list[list[int]]] = {split: [] for split in shares}
    # Rare classes go first: a scene that also shows a common class is then spent on the rare one.
    for position in sorted(range(len(groups)), key=rarest.__getitem__):
        split = furthest_below_share(held[rarest[position][1]], shares)
        assigned[split].append(groups[position])
        for image in groups[position]:
            held[labels[image]][split] += 1
    return assigned


def furthest_below_share(held: Mapping[int, int], shares: Mapping[int, float]) -> int:
    """The first split that has none of a class, or else the one furthest below its share."""
    for split, count in held.items():
        if count == 0:
            return split
    return min(held, key=lambda split: (held[split] + 0.5) / shares[split])


def fill_empty(assigned: dict[int, list[list[int]]]) -> None:
    """In a tiny data set, move a group to each empty split, but never from `vit_train`."""
    for groups in assigned.values():
        donors = [each for split, each in assigned.items() if split != VIT_TRAIN and len(each) > 1]
        if not groups and donors:
            groups.append(max(donors, key=len).pop())


def shuffle_keys(groups: Sequence[bytes]) -> Indices:
    """A fixed random key for each image, which takes one image of every group before a second."""
    seen: Counter[bytes] = Counter()
    keys = []
    for group in groups:
        keys.append(seen[group] << 40 | int.from_bytes(sha256(group).digest()[:5]))
        seen[group] += 1
    return np.array(keys, dtype=np.int64)
