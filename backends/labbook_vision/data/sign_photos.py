"""A drawn sign as a car's camera would see it: in a street, at an angle, in poor light."""

import math

import numpy as np
from numpy.random import RandomState  # unlike Generator's, its stream is frozen for good
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from labbook_vision.data.raw import Pixels

Field = NDArray[np.float32]

SIDE = 64
FACE = 64
"""The side of the faces that `photograph` takes."""
STREET = 384
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
SKIES = ((150, 185, 230), (215, 222, 230), (250, 250, 250), (120, 150, 200), (190, 195, 205))
LEAVES = ((62, 88, 44), (88, 110, 52), (44, 60, 42), (104, 88, 58), (128, 116, 70), (70, 66, 60))
WALLS = ((196, 186, 166), (150, 84, 66), (132, 134, 138), (214, 210, 204), (110, 92, 80))


def clouds(random: RandomState, roughness: float) -> Field:
    """Fractal noise [STREET, STREET] of mean 0 and deviation 1; rougher has more fine detail."""
    total = np.zeros((STREET, STREET), dtype=np.float32)
    for octave, cells in enumerate((6, 12, 24, 48, 96, 192)):
        coarse = Image.fromarray(random.standard_normal((cells, cells)).astype(np.float32))
        total += roughness**octave * np.asarray(coarse.resize((STREET, STREET), BICUBIC))
    scaled: Field = (total - total.mean()) / total.std()
    return scaled


def as_image(values: NDArray[np.floating]) -> Image.Image:
    """Clip values to the 8 bits of a sensor."""
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def street(random: RandomState) -> Image.Image:
    """A backdrop of sky, houses, bare branches and foliage, to cut backgrounds from."""
    sky = np.array(SKIES[random.randint(len(SKIES))]) + 9 * clouds(random, 0.5)[..., None]
    image = as_image(sky)
    pen = ImageDraw.Draw(image)
    for _ in range(random.randint(7)):
        house(pen, random)
    for _ in range(random.randint(90)):
        start = random.uniform(0, STREET, 2)
        branch = start + np.cumsum(random.normal((0, -14), 11, (5, 2)), axis=0)
        pen.line(branch.ravel().tolist(), (58, 50, 44), random.randint(1, 5))
    shade = np.exp(0.45 * clouds(random, 1.0))[..., None]
    colors = np.array(LEAVES)[random.randint(len(LEAVES), size=2)]
    blend = (0.5 + 0.4 * clouds(random, 0.7)).clip(0, 1)[..., None]
    foliage = as_image(shade * (blend * colors[0] + (1 - blend) * colors[1]))
    cover = as_image(128 + 500 * (clouds(random, 0.75) + random.uniform(-0.8, 1.8)))
    image.paste(foliage, mask=cover)
    return image.filter(ImageFilter.GaussianBlur(0.6))


def house(pen: ImageDraw.ImageDraw, random: RandomState) -> None:
    """A wall with storeys and rows of windows."""
    left, top = random.randint(-40, STREET - 40, 2).tolist()
    wide, high, pitch = random.randint((80, 80, 22), (220, 220, 46)).tolist()
    wall = np.array(WALLS[random.randint(len(WALLS))]) * random.uniform(0.6, 1.1)
    trim, glass = (tuple((wall * shade).astype(int).tolist()) for shade in (0.75, 0.3))
    pen.rectangle((left, top, left + wide, top + high), tuple(wall.astype(int).tolist()))
    for y in range(top + 8, top + high - pitch, pitch + 8):
        pen.line((left, y - 5, left + wide, y - 5), trim, 2)
        for x in range(left + 6, left + wide - pitch, pitch):
            pen.rectangle((x, y, x + pitch // 2, y + pitch * 2 // 3), glass, (205, 205, 200))


class Camera:
    """Takes photographs. The same seed and the same calls give the same ones."""

    def __init__(self, seed: int) -> None:
        self.random = RandomState(seed)
        self.streets = [street(self.random) for _ in range(24)]
        self.smooth, self.rough = clouds(self.random, 0.55), clouds(self.random, 0.85)
        self.grain = self.random.standard_normal((STREET, STREET, 3)).astype(np.float32)

    def photograph(self, face: Image.Image, neighbour: Image.Image) -> Pixels:
        """A crop around one sign, [SIDE, SIDE, 3]; `neighbour` may hang on the same pole."""
        scene = self.background()
        self.mount(scene, face, neighbour)
        self.obstruct(scene)
        return self.capture(self.light(scene))

    def chance(self, probability: float) -> bool:
        return self.random.random_sample() < probability

    def patch(self, field: Field, side: int = SIDE) -> Field:
        """A random square of a field."""
        top, left = self.random.randint(STREET - side, size=2)
        return field[top : top + side, left : left + side]

    def background(self) -> Image.Image:
        side = self.random.uniform(40, 130)
        left, top = self.random.uniform(0, STREET - side, 2)
        backdrop = self.streets[self.random.randint(len(self.streets))]
        return backdrop.resize((SIDE, SIDE), BILINEAR, (left, top, left + side, top + side))

    def mount(self, scene: Image.Image, face: Image.Image, neighbour: Image.Image) -> None:
        """Put the sign on its pole, seen in perspective."""
        pose = self.pose()
        ends = pose @ np.array([[0, 0], [-2 if self.chance(0.3) else 0, 2], [1, 1]])
        grey = self.random.randint(60, 170)
        pole = (ends[:2] / ends[2]).T.ravel().tolist()
        ImageDraw.Draw(scene).line(pole, (grey, grey, grey + 4), self.random.randint(4, 8))
        if self.chance(0.25):
            offset = 2.03 if self.chance(0.5) else -2.03
            self.paste(scene, neighbour, pose @ np.array([[1, 0, 0], [0, 1, offset], [0, 0, 1]]))
        self.paste(scene, face, pose)

    def pose(self) -> NDArray[np.float64]:
        """The homography from a sign's plane, -1 to 1 each way, to the picture's pixels."""
        yaw, pitch, roll = self.random.normal(0, (0.4, 0.19, 0.11)).clip(-0.85, 0.85)
        radius = SIDE / 2 * self.random.uniform(0.66, 0.9)
        x, y = SIDE / 2 + self.random.normal(0, 0.036 * SIDE, 2)
        # Whoever crops a sign boxes it as it appears, which undoes part of its foreshortening.
        wide, high = math.cos(yaw) ** 0.6, math.cos(pitch) ** 0.6
        tilt = [[wide, 0, 0], [yaw * pitch, high, 0], [0.2 * yaw, 0.2 * pitch, 1]]
        cos, sin = radius * math.cos(roll), radius * math.sin(roll)
        turn = np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])
        return np.asarray(turn @ np.array(tilt))

    def paste(self, scene: Image.Image, face: Image.Image, pose: NDArray[np.float64]) -> None:
        """Warp a face into the scene, faded by the sun and stained by the road."""
        to_face = np.array([[1, 0, 1], [0, 1, 1], [0, 0, 2 / FACE]]) @ np.linalg.inv(pose)
        terms = (to_face / to_face[2, 2]).ravel()[:8].tolist()
        warped = face.transform((SIDE, SIDE), Image.Transform.PERSPECTIVE, terms, BILINEAR)
        *paint, outline = warped.convert("RGBA").split()
        fading, dirt = self.random.uniform(0, (0.55, 0.09))
        bleached = 200 * fading**2 + (1 - fading**2) * np.array(paint, dtype=np.float32)
        stained = bleached * (0.94 + dirt * self.patch(self.rough))
        scene.paste(as_image(stained.transpose(1, 2, 0)), mask=outline)

    def obstruct(self, scene: Image.Image) -> None:
        """Now and then a sticker, a twig or leaves cover part of the sign."""
        pen = ImageDraw.Draw(scene)
        if self.chance(0.18):
            corner = self.random.uniform(14, 44, 2)
            box = [*corner, *(corner + self.random.uniform(4, 10, 2))]
            pen.rectangle(
                box,
                tuple((self.random.randint(40, 200) + self.random.randint(50, size=3)).tolist()),
            )
        if self.chance(0.18):
            twig = np.column_stack([np.linspace(0, SIDE, 5), self.random.normal(0, 7, 5).cumsum()])
            twig[:, 1] += self.random.uniform(0, SIDE)
            twig = twig[:, ::-1] if self.chance(0.5) else twig
            pen.line(twig.ravel().tolist(), (52, 46, 38), self.random.randint(1, 4))
        if self.chance(0.22):
            angle = self.random.uniform(0, 2 * math.pi)
            bush = SIDE / 2 + 27 * np.array([math.cos(angle), math.sin(angle)])
            green = np.array(LEAVES[self.random.randint(len(LEAVES))])
            for x, y in self.random.normal(bush, 7, (40, 2)):
                color = tuple((green * self.random.uniform(0.5, 1.5)).astype(int).tolist())
                pen.ellipse((x - 2, y - 1.5, x + 2, y + 1.5), color)

    def light(self, scene: Image.Image) -> Image.Image:
        """Dusk or glare, a colour cast, haze, and uneven or dappled light."""
        exposure = math.exp(min(self.random.normal(-0.3, 0.5), 0.5))
        warmth, tint = self.random.normal(0, (0.08, 0.025))
        cast = (max(exposure, 0.2) * np.exp([warmth, tint, -warmth])).astype(np.float32)
        falling = 1 + 0.13 * self.patch(self.smooth)
        if self.chance(0.2):
            falling = falling * (0.78 + (0.6 * self.patch(self.rough)).clip(-0.22, 0.22))
        haze = 0.55 * self.random.random_sample() ** 3
        lit = np.asarray(scene) * ((1 - haze) * falling)[..., None]
        return as_image((lit + 150 * haze + 8) * cast)

    def capture(self, scene: Image.Image) -> Pixels:
        """Shake, defocus, the few pixels that a distant sign covers, and sensor noise."""
        if self.chance(0.25):
            streak = np.zeros((5, 5))
            steps = np.arange(-2, 3)
            streak[2 + np.rint(steps * self.random.uniform(-1, 1)).astype(int), 2 + steps] = 1
            scene = scene.filter(ImageFilter.Kernel((5, 5), streak.ravel().tolist()))
        scene = scene.filter(ImageFilter.GaussianBlur(self.random.uniform(0.3, 1.1)))
        side = round(22 * (SIDE / 22) ** self.random.random_sample())
        sensed = np.asarray(scene.resize((side, side), BILINEAR))
        grain = self.patch(self.grain, side)
        noise = self.random.uniform(0.5, 3.2) * (grain + grain[..., :1])
        return np.asarray(as_image(sensed + noise).resize((SIDE, SIDE), BICUBIC))
