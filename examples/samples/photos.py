"""Drawn pictures of houses and boats, of unequal size, in a folder for each class."""

from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

SKIES = [
    ("#5b9be0", "#d3e9fa"),
    ("#f08a5d", "#fde6b0"),
    ("#4fb3d9", "#eaf7f5"),
    ("#7d78c4", "#fbc9b5"),
    ("#78a9dd", "#fdf1d6"),
]
PAINTS = ["#c8372d", "#27597f", "#e08a1e", "#2f7f6b", "#8a3b62", "#6b4a35"]
WALLS = ["#fbf1dc", "#f7d774", "#f4c7b5", "#ffffff"]


class Pen:
    """Draws around a point, in units of `scale` pixels, with y pointing up."""

    def __init__(self, image: Image.Image, x: float, y: float, scale: float) -> None:
        self.draw, self.x, self.y, self.scale = ImageDraw.Draw(image), x, y, scale

    def polygon(self, colour: str, *corners: tuple[float, float]) -> None:
        self.draw.polygon([(self.x + x * self.scale, self.y - y * self.scale) for x, y in corners], colour)

    def box(self, colour: str, left: float, bottom: float, right: float, top: float) -> None:
        self.polygon(colour, (left, bottom), (right, bottom), (right, top), (left, top))

    def oval(self, colour: str, x: float, y: float, wide: float, high: float) -> None:
        x, y = self.x + x * self.scale, self.y - y * self.scale
        wide, high = wide * self.scale, high * self.scale
        self.draw.ellipse((x - wide, y - high, x + wide, y + high), colour)


def draw_house(pen: Pen, rng: Random) -> None:
    roof, door = rng.sample(PAINTS, 2)
    pen.oval("#8cc474", rng.uniform(-5, -2), 0, 6, 1.7)
    pen.oval("#7ab866", rng.uniform(2, 5), 0, 6, 1.4)
    pen.box("#62a856", -12, -12, 12, 0.8)
    tree = rng.choice([-2.5, 2.5])
    pen.box("#6b4a35", tree - 0.12, 0.2, tree + 0.12, 1.6)
    pen.oval("#2f7d45", tree, 2.1, 0.7, 0.9)
    pen.polygon("#e6d3a3", (0.35, 0), (1.05, 0), (1.9, -4), (0.1, -4))
    pen.box("#8d5a48", 0.7, 2.5, 1.1, 3.5)
    pen.box(rng.choice(WALLS), -1.5, 0, 1.5, 2.1)
    pen.polygon(roof, (-1.9, 2.1), (1.9, 2.1), (0, rng.uniform(3.4, 3.9)))
    pen.box(door, 0.35, 0, 1.05, 1.45)
    for x, y in ((-1.1, 0.7), (-0.6, 0.7), (-1.1, 1.2), (-0.6, 1.2)):
        pen.box("#4a86c5", x, y, x + 0.4, y + 0.4)


def draw_boat(pen: Pen, rng: Random) -> None:
    hull, jib = rng.sample(PAINTS, 2)
    pen.box("#3f8fc9", -12, -12, 12, 1.1)
    pen.box("#4a3628", -0.06, 0.5, 0.06, 4)
    pen.polygon("#ffffff", (0.18, 0.9), (1.8, 0.9), (0.18, 3.9))
    pen.polygon(jib, (-0.18, 0.9), (-1.6, 0.9), (-0.18, 3.3))
    pen.polygon(hull, (-2.1, 0.7), (2.1, 0.7), (1.4, -0.1), (-1.4, -0.1))
    pen.box("#ffffff", -1.85, 0.42, 1.85, 0.5)
    pen.box("#2c76b3", -12, -12, 12, 0)
    for _ in range(14):
        pen.oval("#a9d3f0", rng.uniform(-5, 5), rng.uniform(-2, -0.2), rng.uniform(0.25, 0.6), 0.04)


def draw_photo(label: str, number: int) -> Image.Image:
    rng = Random(f"{label} {number}")
    # Twice the final size, so that halving smooths the edges.
    width, height = 2 * rng.randrange(224, 321, 8), 2 * rng.randrange(192, 273, 8)
    top, horizon = (Image.new("RGB", (width, height), colour) for colour in rng.choice(SKIES))
    image = Image.composite(horizon, top, Image.linear_gradient("L").resize((width, height)))
    scale = min(width, height) * rng.uniform(0.13, 0.16)
    pen = Pen(image, width * rng.uniform(0.42, 0.58), height * rng.uniform(0.74, 0.8), scale)
    side = rng.choice([-1, 1])
    pen.oval("#ffe066", side * rng.uniform(1.8, 2.5), rng.uniform(3.6, 4.1), 0.55, 0.55)
    cloud = -side * rng.uniform(1.7, 2.4)
    pen.oval("#ffffff", cloud, 3.7, 0.9, 0.25)
    pen.oval("#ffffff", cloud + 0.15, 3.9, 0.45, 0.33)
    {"house": draw_house, "boat": draw_boat}[label](pen, rng)
    return image.reduce(2)


def write_photos(folder: Path) -> None:
    for label in ("boat", "house"):
        (folder / label).mkdir(parents=True)
        for number in range(10):
            draw_photo(label, number).save(folder / label / f"{number}.jpg", quality=95)


SETS = {"photos": write_photos}
