"""Files, tables and arrays to PyTorch batches, from one declaration."""

from blocks.core.errors import BlocksError, DataError, DataWarning
from blocks.datablock import DataBlock
from blocks.factories.arrays import ArrayDataLoaders
from blocks.factories.databunch import ImageDataBunch, get_transforms
from blocks.factories.detection import DetectionDataLoaders
from blocks.factories.images import ImageDataLoaders
from blocks.factories.segmentation import SegmentationDataLoaders
from blocks.factories.tabular import TabularDataLoaders
from blocks.factories.tags import TagDataLoaders
from blocks.factories.text import TextDataLoaders
from blocks.fields.array import ArrayBlock
from blocks.fields.block import Block, TransformBlock
from blocks.fields.boxes import BBoxBlock, BBoxLblBlock
from blocks.fields.image import ImageBlock
from blocks.fields.labels import CategoryBlock, MultiCategoryBlock, RegressionBlock
from blocks.fields.mask import MaskBlock
from blocks.fields.points import PointBlock
from blocks.fields.tabular import Categorify, FillMissing, FillStrategy, TabularBlock
from blocks.fields.tags import TagBlock
from blocks.fields.text import TextBlock
from blocks.inspection.detection import to_torchvision
from blocks.inspection.spans import tag_spans
from blocks.loaders.dataloaders import DataLoaders
from blocks.loaders.saved import _unpickle as _unpickle
from blocks.loaders.saved import load
from blocks.sources.coco import get_annotations
from blocks.sources.files import get_files, get_image_files, get_text_files
from blocks.sources.getters import AttrGetter, ColReader, ItemGetter, RegexLabeller, parent_label, using_attr
from blocks.sources.splitters import (
    ColSplitter,
    EndSplitter,
    FileSplitter,
    FuncSplitter,
    GrandparentSplitter,
    GroupSplitter,
    IndexSplitter,
    KFoldSplitter,
    MaskSplitter,
    RandomSplitter,
    StratifiedSplitter,
)
from blocks.transforms.base import PadMode
from blocks.transforms.colour import Brightness, Contrast, Hue, Saturation
from blocks.transforms.crops import RandomResizedCrop, RandomResizedCropGPU
from blocks.transforms.erasing import RandomErasing
from blocks.transforms.functions import TrainOnly
from blocks.transforms.geometry import Dihedral, Flip, Rotate, Warp, Zoom
from blocks.transforms.item import CropPad, DihedralItem, FlipItem, RandomCrop, Resize, ResizeMethod
from blocks.transforms.mix import BatchMix
from blocks.transforms.normalize import Normalize, cifar_stats, imagenet_stats, mnist_stats
from blocks.transforms.own import GeometricTransform
from blocks.transforms.presets import aug_transforms

__all__ = [
    "ArrayBlock",
    "ArrayDataLoaders",
    "AttrGetter",
    "BBoxBlock",
    "BBoxLblBlock",
    "BatchMix",
    "Block",
    "BlocksError",
    "Brightness",
    "Categorify",
    "CategoryBlock",
    "ColReader",
    "ColSplitter",
    "Contrast",
    "CropPad",
    "DataBlock",
    "DataError",
    "DataLoaders",
    "DataWarning",
    "DetectionDataLoaders",
    "Dihedral",
    "DihedralItem",
    "EndSplitter",
    "FileSplitter",
    "FillMissing",
    "FillStrategy",
    "Flip",
    "FlipItem",
    "FuncSplitter",
    "GeometricTransform",
    "GrandparentSplitter",
    "GroupSplitter",
    "Hue",
    "ImageBlock",
    "ImageDataBunch",
    "ImageDataLoaders",
    "IndexSplitter",
    "ItemGetter",
    "KFoldSplitter",
    "MaskBlock",
    "MaskSplitter",
    "MultiCategoryBlock",
    "Normalize",
    "PadMode",
    "PointBlock",
    "RandomCrop",
    "RandomErasing",
    "RandomResizedCrop",
    "RandomResizedCropGPU",
    "RandomSplitter",
    "RegexLabeller",
    "RegressionBlock",
    "Resize",
    "ResizeMethod",
    "Rotate",
    "Saturation",
    "SegmentationDataLoaders",
    "StratifiedSplitter",
    "TabularBlock",
    "TabularDataLoaders",
    "TagBlock",
    "TagDataLoaders",
    "TextBlock",
    "TextDataLoaders",
    "TrainOnly",
    "TransformBlock",
    "Warp",
    "Zoom",
    "aug_transforms",
    "cifar_stats",
    "get_annotations",
    "get_files",
    "get_image_files",
    "get_text_files",
    "get_transforms",
    "imagenet_stats",
    "load",
    "mnist_stats",
    "parent_label",
    "tag_spans",
    "to_torchvision",
    "using_attr",
]
