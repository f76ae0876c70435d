"""The built-in data set: synthetic traffic signs, drawn from a fixed seed on first use."""

from hashlib import sha256

import numpy as np

from labbook_vision.data import cache
from labbook_vision.data.ingest import ingest
from labbook_vision.data.names import SIGNS
from labbook_vision.data.paths import cache_folder, locked, say
from labbook_vision.data.raw import TEST, TRAIN, Pixels, RawDataset
from labbook_vision.data.sign_faces import FACES, draw_face
from labbook_vision.data.sign_photos import FACE, SIDE, Camera

DRAWING = 2
"""Raise it when the pictures change."""
# Not a hash of the pixels: rounding differs between processors, and lab books must still merge.
FINGERPRINT = sha256(f"{SIGNS} {DRAWING} ".encode() + cache.VERSION).hexdigest()
PER_CLASS = 800
HOLDOUT_PER_CLASS = 100
STROKE_WEIGHTS = (0.88, 1.0, 1.12)


def signs_index() -> cache.Index:
    """The index of the signs, which are drawn unless they are cached."""
    stamp = cache_folder() / "stamps" / FINGERPRINT
    with locked(stamp):
        index = cache.read_index(FINGERPRINT)
        if index is None or cache.read_images(FINGERPRINT, SIDE) is None:
            say("Drawing the synthetic signs, this once.")
            scratch = stamp.with_suffix(".npy")
            index = ingest(raw_signs(), SIGNS, scratch, fingerprint=FINGERPRINT).index
    return index


def raw_signs() -> RawDataset:
    """Every sign, labelled. Groups are positions, so the splits don't depend on the pixels."""
    positions = np.arange(PER_CLASS * len(FACES))
    parts = np.where(positions // len(FACES) < PER_CLASS - HOLDOUT_PER_CLASS, TRAIN, TEST)
    groups = [str(position) for position in positions]
    return RawDataset(
        draw(len(positions)), positions % len(FACES), parts, list(FACES), groups, official=True
    )


def draw(count: int) -> Pixels:
    """The first `count` pictures, [count, SIDE, SIDE, 3]; they take the classes in turn."""
    faces = []
    for name in FACES:
        faces.append([draw_face(name, weight, FACE) for weight in STROKE_WEIGHTS])
    camera = Camera(seed=0)
    pictures = np.empty((count, SIDE, SIDE, 3), dtype=np.uint8)
    for position in range(count):
        weight, neighbour = camera.random.randint((len(STROKE_WEIGHTS), len(faces)))
        face = faces[position % len(faces)][weight]
        pictures[position] = camera.photograph(face, faces[neighbour][weight])
    return pictures
