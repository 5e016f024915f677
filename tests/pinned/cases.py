"""Declarations whose batches under a seed are on record in `batches.npz`.

`python -m tests.pinned.cases` records the cases that have no record yet, and leaves the others as they are. Where a
change of batches is meant, give the case a new name: the record of a name that is gone is dropped.
"""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np
import pandas as pd
import torch
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torchvision.transforms import v2

import blocks as b
from tests.making import first_batch

HERE = Path(__file__).parent
RECORDS = HERE / "batches.npz"
SIZE = (8, 10)
SHAPES = [(23, 31), (34, 21), (19, 19), (17, 40), (29, 37), (41, 26)]


@dataclass
class Case:
    blocks: tuple
    items: object
    declared: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    level: float = 1 / 255
    """What one level of 255 comes to in a batch of images, which is more once they are normalised."""
    tensors: bool = False
    """Whether the back end for devices is recorded too."""

    def loaders(self):
        declared = {"splitter": b.IndexSplitter([len(self.items) - 2, len(self.items) - 1])} | self.declared
        options = {"bs": 4, "seed": 7, "device": "cpu"} | self.options
        return b.DataBlock(self.blocks, **declared).dataloaders(self.items, **options)

    def tensors_by_place(self):
        dls = self.loaders()
        batches = {"epoch 0": list(dls.train), "epoch 1": list(dls.train), "valid": list(dls.valid)}
        if self.tensors:
            batches["tensors train"] = first_batch(dls.train, "tensors")
            batches["tensors valid"] = first_batch(dls.valid, "tensors")
        return dict(flattened(batches))


def flattened(value, place=()):
    if isinstance(value, torch.Tensor):
        yield "/".join(map(str, place)), value
    else:
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flattened(member, (*place, key))


def is_pixels(tensor):
    return tensor.is_floating_point() and tensor.ndim >= 4 and tensor.shape[3] != 2


# The inputs are formulas, because NumPy does not promise its generators' streams across versions.


def picture(height, width, number):
    """Waves that run another way in each channel and picture, so that no flip, turn or shift leaves them alike."""
    y, x, channel = np.meshgrid(np.arange(height) / height, np.arange(width) / width, range(3), indexing="ij")
    angle = 0.4 + number + 2.1 * channel
    waves = np.sin(7 * (x * np.cos(angle) + y * np.sin(angle)) + 3 * x * y + number)
    return np.rint(120 + 70 * waves + 40 * (x - y)).astype(np.uint8)


def mask(height, width, number):
    y, x = np.mgrid[:height, :width]
    return ((3 * x // width + 2 * (2 * y // height) + number) % 4).astype(np.uint8)


def png(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", **options)
    return file.getvalue()


def turned(pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return png(pixels, exif=exif)


def film(frames):
    """Each frame is a PNG, so that no codec's version shows."""
    file = io.BytesIO()
    with av.open(file, "w", format="mov") as container:
        stream = container.add_stream("png", rate=10, width=20, height=16, pix_fmt="rgb24")
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def numbers(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 2.0).reshape(shape).round(3)


def invert(image):
    return 255 - image


def darken(images):
    return images * 0.6


def letter_counts(word):
    return [word.count(letter) for letter in "aeo"]


@dataclass(frozen=True)
class Letters(b.Block):
    pad_value = -1

    def encode(self, word):
        return np.array([ord(letter) for letter in word])


@dataclass(frozen=True)
class Shear(b.GeometricTransform):
    def matrices(self, draws, height, width):
        matrices = np.tile(np.eye(3), (len(draws), 1, 1))
        matrices[:, 0, 1] = draws.uniform(-0.4, 0.4) * draws.chance(0.8)
        matrices[:, 1, 2] = draws.integers(3) * height / 13
        return matrices


def word_pieces():
    pieces = "[PAD] [UNK] [CLS] [SEP] the a cat dog bird ##s ##ing ##ed sing walk jump old by river Oslo Lima"
    vocab = {piece: number for number, piece in enumerate(pieces.split())}
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    tokenizer.enable_padding(pad_id=0, pad_token="[PAD]")
    return tokenizer


CLASSES = ["owl", "cat", "dog", "cat", "dog", "owl"]
PICTURES = [picture(*shape, number) for number, shape in enumerate(SHAPES)]
MASKS = [mask(*shape, number) for number, shape in enumerate(SHAPES)]
CODES = ["sky", "road", "tree", "wall"]
BOXES = [
    [[0.1 * w, 0.2 * h, 0.7 * w, 0.9 * h], [0.45 * w, 0.05 * h, 0.95 * w, 0.5 * h], [0, 0, 2.5, 3]][
        : 1 + n % 3
    ]
    for n, (h, w) in enumerate(SHAPES)
]
BOX_CLASSES = [CLASSES[n % 2 :][: len(boxes)] for n, boxes in enumerate(BOXES)]
POINTS = [
    [[0.3 * w, 0.4 * h], [0.65 * w, 0.35 * h], [0.05 * w + n, 0.9 * h]] for n, (h, w) in enumerate(SHAPES)
]
WORDS = ["banana", "tree", "meadow", "oak", "seashore", "avocado"]
TEXTS = [
    "the cats walked by the old river",
    "a dog",
    "birds singing by a river, the old dogs jumping by the cats in Oslo",
    "The bird jumped",
    "old cats sing in Lima by the river",
    "a zebra walked by the singing birds of Oslo and Lima",
]
SENTENCES = [text.replace(",", "").split() for text in TEXTS]
TAG_OF = {
    "Oslo": "B-LOC",
    "Lima": "B-LOC",
    "old": "B-PET",
    "cats": "B-PET",
    "dogs": "I-PET",
    "birds": "B-PET",
}
TAGS = [[TAG_OF.get(word, "O") for word in words] for words in SENTENCES]
TABLE = pd.DataFrame(
    {
        "town": ["Rome", "Oslo", None, "Rome", "Lima", "Oslo", "Rome", "Lima", "Bern", "Oslo"],
        "member": [True, False, False, True, True, False, True, True, False, True],
        "age": [31, 45, None, 22, 45, 58, None, 19, None, 64],
        "spent": [10.5, 3.25, 88.0, 41.5, 7.75, 0.5, 19.0, 23.5, 120.0, 5.5],
        "bought": ["yes", "no", "no", "yes", "no", "yes", "yes", "no", "no", "yes"],
    }
)


def rows(*columns):
    return list(zip(*columns, strict=True))


def photos(item_tfms=None, batch_tfms=None, *, block=None, images=PICTURES, **more):
    block = block or b.ImageBlock(None if item_tfms else SIZE)
    declared = {"item_tfms": item_tfms, "batch_tfms": batch_tfms}
    return Case((block, b.CategoryBlock), rows(images, CLASSES), declared, **more)


def augmented(*batch_tfms, **more):
    return photos(None, list(batch_tfms), tensors=True, **more)


def stored_as(images, **arguments):
    return photos(block=b.ImageBlock(SIZE, **arguments), images=images)


def followed(targets, columns, item_tfms, batch_tfms=None, **more):
    """Grey images, which take a third of the room, with targets that follow them."""
    declared = {"item_tfms": item_tfms, "batch_tfms": batch_tfms, "n_inp": 1}
    return Case((b.ImageBlock(mode="L"), *targets), rows(PICTURES, *columns), declared, **more)


def labelled(block, labels):
    return Case((b.ArrayBlock, block), rows(numbers(6, 2), labels))


def texts(block, column=TEXTS):
    return Case((block, b.CategoryBlock), rows(column, CLASSES))


def tagged(words, tags):
    return Case((words, tags), rows(SENTENCES, TAGS))


def table(*arguments, **keywords):
    return Case(
        (b.TabularBlock(*arguments, **keywords), b.CategoryBlock), TABLE, {"get_y": b.ColReader("bought")}
    )


def order(splitter=None, **options):
    """Each row's target is its number. The texts differ in length, for `bucket`."""
    items = [(" ".join(["word"] * (1 + number * 7 % 5)), number) for number in range(23)]
    declared = {"splitter": splitter} if splitter else {}
    return Case((b.TextBlock, b.RegressionBlock), items, declared, options)


def every_move():
    return [b.Dihedral(p=0.8), b.Warp(p=0.8), b.Rotate(25, p=0.8), b.Zoom(0.8, 1.3, p=0.8)]


JPEGS = [HERE / "baseline.jpg", HERE / "progressive.jpg"] * 3
GREYS = [pixels[..., 0] for pixels in PICTURES]
WITH_ALPHA = [png(np.dstack([pixels, pixels[::-1, :, 0]])) for pixels in PICTURES]
SHARP = [picture(2 * height, 2 * width, number + 9) for number, (height, width) in enumerate(SHAPES)]
NORMALISED = 1 / 255 / 0.2

IMAGES = {
    "image arrays": stored_as(PICTURES),
    "image png": stored_as([png(pixels) for pixels in PICTURES]),
    "image grey": stored_as([png(pixels) for pixels in PICTURES], mode="L"),
    "image alpha dropped": stored_as(WITH_ALPHA),
    "image alpha kept": stored_as(WITH_ALPHA, mode="RGBA"),
    "image sixteen bits": stored_as([png(grey.astype(np.uint16) * 251) for grey in GREYS], mode="L"),
    "image value range": stored_as([grey * np.float32(4) for grey in GREYS], mode="L", value_range=(0, 1000)),
    "image exif": stored_as([turned(pixels, 3 + n) for n, pixels in enumerate(PICTURES)], mode="L"),
    "image jpeg": stored_as(JPEGS),
    "image jpeg cropped": photos(b.RandomResizedCrop(SIZE), images=JPEGS),
    "image jpeg uncached": photos(b.RandomResizedCrop(SIZE), images=JPEGS, options={"cache": False}),
    "image views": photos(b.RandomResizedCrop(SIZE), b.Flip(), block=b.ImageBlock(mode="L", views=2)),
    "Resize crop": photos(b.Resize(SIZE), tensors=True),
    "Resize squish": photos(b.Resize(SIZE, b.ResizeMethod.Squish)),
    "Resize pad": photos(b.Resize(SIZE, "pad"), tensors=True),
    "Resize pad zeros": photos(b.Resize(SIZE, "pad", b.PadMode.Zeros)),
    "Resize pad border": photos(b.Resize(SIZE, "pad", "border")),
    "RandomResizedCrop": photos(b.RandomResizedCrop(SIZE), tensors=True),
    "RandomCrop": photos(b.RandomCrop(SIZE)),
    "CropPad": photos(b.CropPad((4, 24))),
    "FlipItem": photos([b.Resize(SIZE), b.FlipItem()]),
    "DihedralItem": photos([b.Resize(8), b.DihedralItem()]),
    "Flip": augmented(b.Flip()),
    "Dihedral": augmented(b.Dihedral(), block=b.ImageBlock(8)),
    "Rotate": augmented(b.Rotate()),
    "Rotate a whole batch": augmented(b.Rotate(40, p=1.0, pad_mode="border", batch=True)),
    "Zoom": augmented(b.Zoom()),
    "Warp": augmented(b.Warp()),
    "RandomResizedCropGPU": augmented(b.RandomResizedCropGPU(SIZE), block=b.ImageBlock(16)),
    "Brightness": augmented(b.Brightness()),
    "Contrast": augmented(b.Contrast()),
    "Saturation": augmented(b.Saturation()),
    "Hue": augmented(b.Hue()),
    "Normalize given": augmented(b.Normalize.from_stats(*b.imagenet_stats), level=NORMALISED),
    "Normalize measured": augmented(b.Normalize(), level=NORMALISED),
    "RandomErasing": augmented(b.RandomErasing(p=0.8, max_count=2)),
    "BatchMix": augmented(b.BatchMix()),
    "BatchMix mixup": photos(None, b.BatchMix(cutmix=0.0)),
    "BatchMix cutmix": photos(None, b.BatchMix(mixup=0.0)),
    "aug_transforms": augmented(*b.aug_transforms(size=SIZE, min_scale=0.75), block=b.ImageBlock(16)),
    "get_transforms": photos(None, b.get_transforms()[0]),
    "listed out of order": augmented(
        b.RandomErasing(), b.Normalize.from_stats(*b.cifar_stats), b.Contrast(), b.Rotate(), level=NORMALISED
    ),
    "own geometry": augmented(Shear(), b.Flip()),
    "own functions": photos([b.Resize(SIZE), invert], b.TrainOnly(darken), tensors=True),
    "validation only": photos([b.Resize(SIZE)], b.ValidOnly(darken)),
    "whole batch": photos([b.Resize(SIZE)], b.WholeBatch(lambda batch: batch[::-1])),
    "torchvision items on the fast path": photos([v2.RandomCrop(SIZE), v2.ColorJitter(0.4, 0.4)]),
    "torchvision's own code": photos([b.Resize(SIZE), v2.RandomRotation(30)], v2.RandomErasing(0.8)),
    "torchvision policies": photos(
        [v2.RandomResizedCrop(SIZE), v2.RandomChoice([v2.RandAugment(), v2.TrivialAugmentWide()])]
    ),
    "like": photos(block=b.ImageBlock(like={"input_size": (3, 8, 8), "crop_pct": 0.8}), level=NORMALISED),
    "torchvision batches on the fast path": augmented(v2.RandomHorizontalFlip(), v2.RandomInvert()),
}

FOLLOWERS = {
    "masks": ([b.MaskBlock(CODES)], [MASKS]),
    "boxes": ([b.BBoxBlock, b.BBoxLblBlock], [BOXES, BOX_CLASSES]),
    "points": ([b.PointBlock(flip_pairs=[(0, 1)])], [POINTS]),
    "target images": ([b.ImageBlock(mode="L")], [[255 - pixels for pixels in PICTURES]]),
}
MOVES = {
    "padded": (b.Resize(9, "pad"), None),
    "cropped": ([b.RandomResizedCrop(9, min_scale=0.4), b.DihedralItem()], None),
    "warped": (b.Resize(9, "squish"), [*every_move(), Shear(), b.Brightness()]),
    "flipped by torchvision": ([b.Resize(9, "squish"), v2.RandomHorizontalFlip()], None),
}
TARGETS = {
    f"{kind} {move}": followed(*FOLLOWERS[kind], *MOVES[move], tensors=move == "warped")
    for kind in FOLLOWERS
    for move in MOVES
} | {
    "masks with ignore_index": followed(
        [b.MaskBlock(CODES, ignore_index=255)],
        [list(map(png, MASKS))],
        b.Resize(9, "pad"),
        every_move(),
        tensors=True,
    ),
    "boxes as normalised xywh": followed(
        [b.BBoxBlock("xywh", normalized=True), b.BBoxLblBlock],
        [[[[0.1, 0.05 * n, 0.5, 0.6]] for n in range(6)], [[name] for name in CLASSES]],
        b.Resize(SIZE),
    ),
    "points with visibility": followed(
        [b.PointBlock()], [[[[*xy, n % 3] for n, xy in enumerate(row)] for row in POINTS]], b.RandomCrop(SIZE)
    ),
    "target images at twice the scale": followed(
        [b.ImageBlock(12, mode="L")], [SHARP], b.RandomCrop(6), b.aug_transforms(), tensors=True
    ),
    "target images that are the input": followed([b.ImageBlock(mode="L")], [PICTURES], *MOVES["warped"]),
    "two inputs drawn apart": Case(
        (b.ImageBlock(mode="L"), b.ImageBlock(mode="L", independent=True), b.CategoryBlock),
        rows(PICTURES, SHARP, CLASSES),
        {"item_tfms": b.RandomResizedCrop(SIZE), "batch_tfms": b.Flip()},
    ),
}

COLUMNS = {
    "classes": labelled(b.CategoryBlock, CLASSES),
    "classes given": labelled(b.CategoryBlock(["owl", "dog", "cat"], add_na=True), CLASSES),
    "several classes": labelled(b.MultiCategoryBlock, BOX_CLASSES),
    "several classes encoded": labelled(b.MultiCategoryBlock(True, ["a", "b", "c"]), (numbers(6, 3) > 0) * 1),
    "numbers": labelled(b.RegressionBlock, numbers(6)),
    "several numbers": labelled(b.RegressionBlock(3), numbers(6, 3)),
    "integer arrays": labelled(b.ArrayBlock, np.arange(24).reshape(6, 2, 2)),
    "arrays normalised": Case(
        (b.ArrayBlock, b.CategoryBlock), rows(numbers(6, 3), CLASSES), {"batch_tfms": b.Normalize()}
    ),
    "arrays normalised and mixed": Case(
        (b.ArrayBlock, b.CategoryBlock),
        rows(numbers(6, 2, 3, 4), CLASSES),
        {"batch_tfms": [b.Normalize(), b.BatchMix()]},
    ),
    "a function as a block": labelled(b.TransformBlock(letter_counts), WORDS),
    "own block": labelled(Letters(), WORDS),
    "words": texts(b.TextBlock),
    "words seen twice": texts(b.TextBlock(min_freq=2, pad_to=8)),
    "words in windows": texts(b.TextBlock(max_len=5, stride=2)),
    "words as the target": Case((b.TextBlock, b.TextBlock), rows(TEXTS, TEXTS[::-1])),
    "pieces": texts(b.TextBlock(word_pieces())),
    "pieces in windows": texts(b.TextBlock(word_pieces(), max_len=8, stride=2)),
    "pieces in pairs": texts(b.TextBlock(word_pieces(), pair=True), rows(TEXTS, TEXTS[::-1])),
    "target texts": Case(
        (b.TextBlock, b.TextTargetBlock(word_pieces(), max_unknown=0.1)),
        rows(TEXTS, zip(TEXTS, TEXTS[::-1], strict=True)),
    ),
    "answers in windows": Case(
        (b.TextBlock(word_pieces(), 24, pair=True), b.SpanBlock(stride=12)),
        [((text.split()[0], f"{text} {text}"), text.split()[-1]) for text in TEXTS],
    ),
    "tags of words": tagged(b.TextBlock, b.TagBlock),
    "tags of words in windows": tagged(b.TextBlock(max_len=5, stride=2), b.TagBlock),
    "tags of first pieces": tagged(b.TextBlock(word_pieces()), b.TagBlock),
    "tags of all pieces": tagged(b.TextBlock(word_pieces()), b.TagBlock(subwords="all")),
    "tags of pieces in windows": tagged(b.TextBlock(word_pieces(), max_len=8, stride=2), b.TagBlock),
    "table inferred": table(exclude=["bought"]),
    "table filled with the mode": table(
        ["town"], ["age", "spent"], [b.Categorify, b.FillMissing(b.FillStrategy.mode), b.Normalize]
    ),
    "table filled with a constant": table(
        ["town"], ["age"], [b.Categorify, b.FillMissing("constant", False, {"age": -1})]
    ),
}

ORDERS = {
    "order shuffled": order(),
    "order of another seed": order(seed=8),
    "order unshuffled": order(shuffle=False, val_bs=1),
    "order with drop_last": order(drop_last=True),
    "order without drop_last": order(drop_last=False),
    "order by weights": order(weights=[1 + number % 4 * 3 for number in range(23)]),
    "order balanced": Case(
        (b.ArrayBlock, b.CategoryBlock),
        [([number], "rare" if number % 5 == 0 else "common") for number in range(23)],
        options={"weights": "balanced"},
    ),
    "order in buckets": order(bucket=True),
    "order in buckets by weights": order(bucket=True, weights=[1 + number % 4 for number in range(23)]),
    "order of a random split": order(b.RandomSplitter(0.3, seed=3)),
}

TRIANGLES = [[[x0, y0, x1, y0, (x0 + x1) / 2, y1] for x0, y0, x1, y1 in boxes] for boxes in BOXES]
CORNERS = [[np.reshape(triangle, (3, 2)) for triangle in own] for own in TRIANGLES]
INSTANCES = (b.BBoxBlock, b.BBoxLblBlock, b.InstanceMaskBlock, b.InstancePointBlock([(0, 1)]))
TARGETS |= {
    "instances": followed(INSTANCES, [BOXES, BOX_CLASSES, TRIANGLES, CORNERS], b.Resize(SIZE), every_move()),
    "mosaics": followed(INSTANCES[:3], [BOXES, BOX_CLASSES, TRIANGLES], b.Mosaic(0.8, size=SIZE, fill=114)),
    "flow": followed(
        [b.DenseBlock(vectors=True)],
        [[each[..., :2] / 255 for each in PICTURES]],
        b.Resize(SIZE),
        b.Dihedral(),
    ),
}


def sounds(*batch_tfms, **arguments):
    waves = [{"array": numbers(300 + 40 * n).astype(np.float32) / 2, "sampling_rate": 8000} for n in range(6)]
    blocks = b.AudioBlock(8000, **arguments), b.CategoryBlock
    return Case(blocks, rows(waves, CLASSES), {"batch_tfms": list(batch_tfms)})


RECORDINGS = {
    "sounds padded": sounds(),
    "sounds in windows": sounds(b.Gain(), b.AddNoise(), duration=0.01),
    "spectrograms": sounds(b.MelSpectrogram(6, 64, 32), b.SpecAugment(max_time=0.3), duration=0.04),
    "clips": Case(
        (b.VideoBlock((4, 5), frames=3, fps=10), b.CategoryBlock),
        rows([film(picture(16, 20, n + step) for step in range(7)) for n in range(6)], CLASSES),
        {"batch_tfms": b.Flip()},
    ),
}

CASES = IMAGES | TARGETS | COLUMNS | ORDERS | RECORDINGS


def as_record(tensor, level):
    """Pixels are kept as whole levels, in which they take little room."""
    values = (tensor / level).round().long() if is_pixels(tensor) else tensor
    kept = [round(value, 6) for value in values.flatten().tolist()]
    return {"dtype": str(tensor.dtype), "shape": list(tensor.shape), "values": kept}


def read_record(name):
    with np.load(RECORDS) as records:
        return json.loads(records[name].tobytes())


def record_new_cases():
    with np.load(RECORDS) as kept:
        records = {name: kept[name] for name in kept if name in CASES}
    for name, case in CASES.items():
        if name not in records:
            record = {place: as_record(each, case.level) for place, each in case.tensors_by_place().items()}
            records[name] = np.frombuffer(json.dumps(record, separators=(",", ":")).encode(), np.uint8)
            print(f"recorded {name}")
    np.savez_compressed(RECORDS, **records)


if __name__ == "__main__":
    record_new_cases()
