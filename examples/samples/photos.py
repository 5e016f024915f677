"""Pictures in a folder for each class."""

from pathlib import Path

from PIL import Image


def write_photos(folder: Path) -> None:
    """Two classes of dark photos of unequal size, with a bright spot at half the width and a quarter of the height."""
    for label in ("cat", "dog"):
        (folder / label).mkdir(parents=True)
        for number in range(10):
            side = 64 + 8 * number
            photo = Image.new("RGB", (side, side))
            photo.paste("white", (side // 2 - 4, side // 4 - 4, side // 2 + 4, side // 4 + 4))
            photo.save(folder / label / f"{number}.jpg", quality=95)


SETS = {"photos": write_photos}
