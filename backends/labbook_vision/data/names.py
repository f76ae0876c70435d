"""The built-in names of data sets and of their classes."""

from collections import Counter
from collections.abc import Sequence
from hashlib import sha256

SIGNS = "signs"
DOWNLOADS = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "gtsrb": "GTSRB",
}
"""The class in `torchvision.datasets` that stands for each."""
BUILT_IN = (SIGNS, *DOWNLOADS)

FASHION_LABELS = "657fbd221bfc9f4198cc14b5619cc33ec57c58dd0e47af4d99d6650759e869a7"
"""IDX files name no classes, so Fashion-MNIST is known by the SHA-256 of its training labels."""
MNIST_LABELS = "1feba77c54802fa5339a11837ea4b2866434b83314ec45192930f1df69120c13"
CIFAR_CLASSES = (
    "66c673d653014822e808e1ae64eed32f350cb5c045d4cdd024378734afdd0dd8",
    "77827c4c023a75b4a96911073f98319342db3ba589d39f75bec28def799cfea8",
)
"""The SHA-256 of CIFAR-10's and of CIFAR-100's class names, sorted and joined by spaces."""
FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
GTSRB_CLASSES = (
    *(f"speed limit {limit}" for limit in (20, 30, 50, 60, 70, 80)),
    "end of speed limit 80",
    "speed limit 100",
    "speed limit 120",
    "no passing",
    "no passing for trucks",
    "priority at next crossing",
    "priority road",
    "yield",
    "stop",
    "no vehicles",
    "no trucks",
    "no entry",
    "general caution",
    "curve left",
    "curve right",
    "double curve",
    "bumpy road",
    "slippery road",
    "road narrows on the right",
    "road work",
    "traffic signals",
    "pedestrians",
    "children crossing",
    "bicycles crossing",
    "ice or snow",
    "wild animals",
    "end of all limits",
    "turn right ahead",
    "turn left ahead",
    "ahead only",
    "straight or right",
    "straight or left",
    "keep right",
    "keep left",
    "roundabout",
    "end of no passing",
    "end of no passing for trucks",
)


def is_whole_cifar(class_names: Sequence[str], parts: Sequence[int]) -> bool:
    """Whether a data set in any layout has CIFAR's classes and the sizes of its two parts."""
    names = sha256(" ".join(sorted(class_names)).encode(errors="replace")).hexdigest()
    return names in CIFAR_CLASSES and sorted(Counter(parts).values()) == [10_000, 50_000]


def mirror_pairs(class_names: Sequence[str]) -> list[tuple[str, str]]:
    """The pairs of classes that a horizontal flip confuses: names that differ by left and right."""
    by_lower = {name.lower(): name for name in class_names}
    return [
        (name, by_lower[lower.replace("left", "right")])
        for lower, name in by_lower.items()
        if "left" in lower and lower.replace("left", "right") in by_lower
    ]
