"""Draws a small set of kites and balls into `shapes/`, with every kind of annotation that the manual's recipes load.

images/, later/   ten pictures, and the same a moment later
masks/            class ids: 0 for the background, 1 for a kite and 2 for a ball
coco.json         boxes, polygons, and each kite's four corners as keypoints
data.yaml         the polygons in YOLO's format, in labels/
depth/, flow/     millimetres as 16-bit PNG, with 0 for the sky; and the shapes' movement as .flo
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 192, 144
CORNERS = ["nose", "left_wing", "tail", "right_wing"]
COLOURS = {
    "kite": [(255, 225, 60), (245, 130, 120), (255, 185, 110)],
    "ball": [(255, 255, 255), (110, 205, 215), (185, 230, 245)],
}
SANDS = np.array([(235, 220, 190), (205, 185, 160), (190, 190, 190)])
ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
OUTLINES = {
    "kite": np.array([[0, -1], [-0.8, -0.3], [0, 1.2], [0.8, -0.3]]),
    "ball": 0.7 * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]),
}


def covered(polygon: np.ndarray) -> np.ndarray:
    mask = Image.new("1", (WIDTH, HEIGHT))
    ImageDraw.Draw(mask).polygon((polygon - 0.5).ravel().tolist(), fill=1)
    return np.asarray(mask)


def write_scene(folder: Path, number: int) -> list[dict[str, object]]:
    """Writes one picture's files, and gives its COCO annotations."""
    rng, rows = np.random.default_rng(number), np.arange(HEIGHT)[:, None].repeat(WIDTH, axis=1)
    is_sky = rows < rng.integers(40, 70)
    sky, sand = (
        (110, 170, 230) + rows[..., None] * (1.4, 0.8, 0.3),
        SANDS[number % 3] - 0.25 * rows[..., None],
    )
    image, ids = np.where(is_sky[..., None], sky, sand).astype(np.uint8), np.zeros_like(rows, np.uint8)
    later, flow = image.copy(), np.zeros((HEIGHT, WIDTH, 2), "<f4")
    depth = np.where(is_sky, 0, 9000 - 45 * rows).astype(np.uint16)
    annotations, lines = [], []
    for column in range(3):
        category = (number + column) % 2
        centre = (32 + 64 * column + rng.uniform(-6, 6), rng.uniform(35, 105))
        polygon = [*OUTLINES.values()][category] * rng.uniform(20, 30) + centre
        colour, step = rng.choice([*COLOURS.values()][category]), rng.uniform(-12, 12, 2)
        mask = covered(polygon)
        image[mask], depth[mask], flow[mask] = colour, rng.integers(1000, 4000), step
        ids[mask], later[covered(polygon + step)] = category + 1, colour
        lines.append(" ".join(map(str, [category, *(polygon / (WIDTH, HEIGHT)).ravel()])))
        annotations.append(
            {
                "id": 3 * number + column + 1,
                "image_id": number,
                "category_id": category + 1,
                "bbox": [*polygon.min(axis=0), *np.ptp(polygon, axis=0)],
                "area": int(mask.sum()),
                "iscrowd": 0,
                "segmentation": [polygon.ravel().tolist()],
                "keypoints": [] if category else np.insert(polygon, 2, 2, axis=1).ravel().tolist(),
            }
        )
    for name, pixels in (("images", image), ("later", later), ("depth", depth), ("masks", ids)):
        Image.fromarray(pixels).save(folder / name / f"{number}.png")
    header = b"PIEH" + np.array([WIDTH, HEIGHT], "<i4").tobytes()
    (folder / "flow" / f"{number}.flo").write_bytes(header + flow.tobytes())
    (folder / "labels" / f"{number}.txt").write_text("\n".join(lines))
    return annotations


def write_shapes(folder: Path) -> None:
    for name in ("images", "later", "depth", "flow", "labels", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    coco = {
        "images": [
            {"id": n, "file_name": f"images/{n}.png", "width": WIDTH, "height": HEIGHT} for n in range(10)
        ],
        "categories": [{"id": 1, "name": "kite", "keypoints": CORNERS}, {"id": 2, "name": "ball"}],
        "annotations": [each for number in range(10) for each in write_scene(folder, number)],
    }
    (folder / "coco.json").write_text(json.dumps(coco))
    (folder / "data.yaml").write_text("train: images\nnames: [kite, ball]\n")


SETS = {"shapes": write_shapes}
