"""The faces of 17 European traffic signs, drawn from lines and arcs on a square from -1 to 1."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from PIL import Image, ImageDraw

Points = Sequence[tuple[float, float]]
Color = tuple[int, int, int]

SIDE = 320
RED, BLUE, YELLOW, GREEN = (196, 30, 36), (16, 78, 176), (240, 184, 24), (20, 140, 84)
WHITE, BLACK = (238, 238, 234), (24, 24, 28)


def arc(x: float, y: float, wide: float, high: float, start: float, end: float) -> Points:
    """Points on an ellipse; angles are degrees clockwise from three o'clock, and y points down."""
    angles = (math.radians(start + (end - start) * step / 40) for step in range(41))
    return [(x + wide * math.cos(angle), y + high * math.sin(angle)) for angle in angles]


def regular(corners: int, radius: float, turn: float, y: float = 0) -> Points:
    """A regular polygon whose first corner is at the angle `turn`."""
    angles = (math.radians(turn + 360 * corner / corners) for corner in range(corners))
    return [(radius * math.cos(angle), y + radius * math.sin(angle)) for angle in angles]


# Strokes in a box from -1 to 1 each way, so that no font is needed.
GLYPHS: dict[str, list[Points]] = {
    "0": [[*arc(0, -0.4, 1, 0.6, 180, 360), *arc(0, 0.4, 1, 0.6, 0, 180), (-1, -0.4)]],
    "3": [arc(-0.05, -0.53, 0.92, 0.47, 200, 455), arc(-0.05, 0.47, 1.05, 0.53, 265, 520)],
    "5": [[(0.85, -1), (-0.8, -1), (-0.9, -0.08), *arc(-0.05, 0.36, 1.05, 0.64, 228, 515)]],
    "7": [[(-1, -0.7), (-1, -1), (1, -1), (-0.35, 1)]],
    "8": [arc(0, -0.55, 0.88, 0.45, 0, 360), arc(0, 0.45, 1, 0.55, 0, 360)],
    "S": [[*arc(0, -0.5, 0.95, 0.5, 335, 110), *arc(0, 0.5, 1, 0.5, 290, 515)]],
    "T": [[(-1, -1), (1, -1)], [(0, -1), (0, 1)]],
    "P": [[(-0.9, 1), (-0.9, -1), *arc(0, -0.42, 1, 0.58, 270, 450), (-0.9, 0.16)]],
}
GLYPHS["O"] = GLYPHS["0"]


class Face:
    """A transparent square to paint a sign on. `weight` scales strokes, as makers' do differ."""

    def __init__(self, weight: float) -> None:
        self.image = Image.new("RGBA", (SIDE, SIDE))
        self.pen = ImageDraw.Draw(self.image)
        self.weight = weight

    def fill(self, points: Points, color: Color) -> None:
        self.pen.polygon([((x + 1) * SIDE / 2, (y + 1) * SIDE / 2) for x, y in points], color)

    def disc(self, radius: float, color: Color, x: float = 0, y: float = 0) -> None:
        self.fill(arc(x, y, radius, radius, 0, 360), color)

    def line(self, points: Points, width: float, color: Color) -> None:
        """A stroke with round joints and ends."""
        pixels = [((x + 1) * SIDE / 2, (y + 1) * SIDE / 2) for x, y in points]
        self.pen.line(pixels, color, round(width * SIDE / 2))
        for pixel in pixels:
            self.pen.circle(pixel, width * SIDE / 4 - 0.5, color)

    def plate(self, corners: Points, rounding: float, color: Color) -> None:
        """A polygon with round corners."""
        self.fill(corners, color)
        self.line([*corners, corners[0]], 2 * rounding, color)

    def text(self, text: str, pitch: float, high: float, width: float, color: Color) -> None:
        for place, letter in enumerate(text):
            middle = (place - (len(text) - 1) / 2) * pitch
            for stroke in GLYPHS[letter]:
                points = [(middle + x * pitch * 0.3, y * high) for x, y in stroke]
                self.line(points, width * self.weight, color)


def prohibition(face: Face, limit: str = "") -> None:
    face.disc(1, WHITE)
    face.disc(0.97, RED)
    face.disc(0.74, WHITE)
    face.text(limit, 0.58, 0.34, 0.125, BLACK)


def no_entry(face: Face) -> None:
    face.disc(1, WHITE)
    face.disc(0.96, RED)
    high = 0.17 * face.weight
    face.fill([(-0.76, -high), (0.76, -high), (0.76, high), (-0.76, high)], WHITE)


def stop(face: Face) -> None:
    face.fill(regular(8, 1.07, 22.5), WHITE)
    face.fill(regular(8, 0.99, 22.5), RED)
    face.text("STOP", 0.41, 0.29, 0.09, WHITE)


def triangle(face: Face, down: bool = False) -> None:
    turn, y = (90, -0.25) if down else (-90, 0.25)
    face.plate(regular(3, 1.02, turn, y), 0.11, WHITE)
    face.plate(regular(3, 1.02, turn, y), 0.08, RED)
    face.fill(regular(3, 0.82, turn, y), WHITE)


def priority_road(face: Face) -> None:
    face.plate(regular(4, 0.93, 0), 0.06, (90, 90, 90))
    face.plate(regular(4, 0.93, 0), 0.04, WHITE)
    face.fill(regular(4, 0.62, 0), (90, 80, 50))
    face.fill(regular(4, 0.59, 0), YELLOW)


def general_caution(face: Face) -> None:
    triangle(face)
    face.plate([(-0.03, -0.2), (0.03, -0.2), (0, 0.26)], 0.055 * face.weight, BLACK)
    face.disc(0.085 * face.weight, BLACK, y=0.5)


def traffic_signals(face: Face) -> None:
    triangle(face)
    for y, color in ((-0.06, RED), (0.22, YELLOW), (0.5, GREEN)):
        face.disc(0.125, color, y=y)


def curve(face: Face, side: int) -> None:
    triangle(face)
    road = [(-0.14, 0.55), *arc(0.2, 0.36, 0.34, 0.34, 180, 265)]
    face.line([(side * x, y) for x, y in road], 0.15 * face.weight, BLACK)


def mandatory(face: Face) -> None:
    face.disc(1, WHITE)
    face.disc(0.96, BLUE)


def arrow(face: Face, degrees: float) -> None:
    mandatory(face)
    shaft = 0.12 * face.weight
    half = [(-0.74, shaft), (0.2, shaft), (0.08, 0.4), (0.8, 0)]
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    outline = half + [(x, -y) for x, y in reversed(half)]
    face.fill([(x * cos - y * sin, x * sin + y * cos) for x, y in outline], WHITE)


def roundabout(face: Face) -> None:
    mandatory(face)
    for start in (0, 120, 240):
        face.line(arc(0, 0, 0.54, 0.54, start, start + 58), 0.16 * face.weight, WHITE)
        tip = arc(0, 0, 0.58, 0.58, start - 38, start)[0]
        barbs = [arc(0, 0, radius, radius, start + 4, start)[0] for radius in (0.3, 0.78)]
        face.fill([tip, *barbs], WHITE)


# Kinds are mixed, so that the first few classes, which `--classes` takes, are not all twins.
FACES: dict[str, Callable[[Face], None]] = {
    "speed limit 30": partial(prohibition, limit="30"),
    "keep right": partial(arrow, degrees=45),
    "general caution": general_caution,
    "stop": stop,
    "speed limit 50": partial(prohibition, limit="50"),
    "keep left": partial(arrow, degrees=135),
    "traffic signals": traffic_signals,
    "priority road": priority_road,
    "speed limit 70": partial(prohibition, limit="70"),
    "ahead only": partial(arrow, degrees=-90),
    "curve left": partial(curve, side=-1),
    "no entry": no_entry,
    "speed limit 80": partial(prohibition, limit="80"),
    "roundabout": roundabout,
    "curve right": partial(curve, side=1),
    "yield": partial(triangle, down=True),
    "no vehicles": prohibition,
}


def draw_face(name: str, weight: float, side: int) -> Image.Image:
    """One sign, `side` pixels wide, with premultiplied alpha so that its edge warps cleanly."""
    face = Face(weight)
    FACES[name](face)
    return face.image.convert("RGBa").resize((side, side), Image.Resampling.LANCZOS)
