"""Small annotated sets, written as their exporters write them. Every image is 80 wide and 40 high."""

import json

import torch
from PIL import Image

WIDTH, HEIGHT = 80, 40
IN_ORDER = {"shuffle": False, "drop_last": False, "device": "cpu", "num_workers": 0}


def everything(items):
    """A splitter that trains on every item, in order."""
    return range(len(items)), []


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def picture(file, size=(WIDTH, HEIGHT)):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, "grey").save(file)
    return file


def coco(names=("a.jpg",), annotations=None, categories=None):
    """By default, each image has one cat at (8, 4, 24, 12)."""
    if annotations is None:
        annotations = [{"image_id": n, "category_id": 1, "bbox": [8, 4, 16, 8]} for n in range(len(names))]
    return json.dumps(
        {
            "images": [
                {"id": n, "file_name": name, "width": WIDTH, "height": HEIGHT} for n, name in enumerate(names)
            ],
            "categories": categories or [{"id": 1, "name": "cat"}],
            "annotations": [{"id": n, **each} for n, each in enumerate(annotations)],
        },
        ensure_ascii=False,
    )


def voc_object(name="cat", box=(8, 4, 24, 12), extra=""):
    corners = "".join(
        f"<{tag}>{n}</{tag}>" for tag, n in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def voc(filename="a.jpg", objects=None, size=(WIDTH, HEIGHT)):
    return (
        f"<annotation><filename>{filename}</filename><size><width>{size[0]}</width><height>{size[1]}</height>"
        f"</size>{voc_object() if objects is None else objects}</annotation>"
    )


YOLO_CAT = "0 0.2 0.2 0.2 0.2\n"
CAT = [("cat", [8, 4, 24, 12])]


def objects_of(dls, loader):
    """Per image, `(class, box in an 80 x 40 image)`, worked out from the raw batches."""
    half = torch.tensor([WIDTH, HEIGHT] * 2) / 2
    return [
        [
            (dls.vocab[n], [round(v, 2) for v in ((box + 1) * half).tolist()])
            for box, n in zip(*image, strict=True)
            if n
        ]
        for _, boxes, labels in loader
        for image in zip(boxes, labels.tolist(), strict=True)
    ]


def names_of(data_set):
    return [file.stem for file in data_set.items]
