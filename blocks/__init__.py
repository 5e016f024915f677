"""Files, tables and arrays to PyTorch batches, from one declaration."""

from blocks.api.batches import WholeBatch
from blocks.api.block import Block, TransformBlock
from blocks.api.mix import BatchMix
from blocks.api.normalize import Normalize, cifar_stats, imagenet_stats, mnist_stats
from blocks.api.transform import TrainOnly, ValidOnly
from blocks.core.errors import BlocksError, DataError, DataWarning
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.dataloaders.dataloaders import _unpickle as _unpickle
from blocks.dataloaders.dataloaders import load
from blocks.factories.arrays import ArrayDataLoaders
from blocks.factories.audio import AudioDataLoaders
from blocks.factories.databunch import ImageDataBunch, get_transforms
from blocks.factories.detection import DetectionDataLoaders
from blocks.factories.images import ImageDataLoaders
from blocks.factories.language import ChatDataLoaders, LMDataLoaders, PreferenceDataLoaders
from blocks.factories.segmentation import SegmentationDataLoaders
from blocks.factories.tabular import CollabDataLoaders, SeriesDataLoaders, TabularDataLoaders
from blocks.factories.tags import TagDataLoaders
from blocks.factories.text import TextDataLoaders
from blocks.factories.text_pairs import QADataLoaders, Seq2SeqDataLoaders
from blocks.factories.video import VideoDataLoaders
from blocks.formats.coco import get_annotations
from blocks.formats.tables import read_table
from blocks.io.files import get_audio_files, get_files, get_image_files, get_text_files, get_video_files
from blocks.kinds.array.block import ArrayBlock
from blocks.kinds.audio.block import AudioBlock
from blocks.kinds.audio.transforms import AddNoise, Gain, MelSpectrogram, SpecAugment
from blocks.kinds.labels import CategoryBlock, MultiCategoryBlock, RegressionBlock
from blocks.kinds.tabular import Categorify, FillMissing, FillStrategy, TabularBlock
from blocks.kinds.tabular.timeline import TimeSplitter
from blocks.kinds.text.block import TextBlock
from blocks.kinds.text.predictions import tag_spans
from blocks.kinds.text.questions import SpanBlock
from blocks.kinds.text.tags import TagBlock
from blocks.kinds.text.target import TextTargetBlock
from blocks.kinds.video.block import VideoBlock
from blocks.kinds.vision.boxes import BBoxBlock, BBoxLblBlock
from blocks.kinds.vision.dense import DenseBlock
from blocks.kinds.vision.detections import to_detr, to_torchvision
from blocks.kinds.vision.image import ImageBlock
from blocks.kinds.vision.instances import InstanceMaskBlock, InstancePointBlock
from blocks.kinds.vision.mask import MaskBlock
from blocks.kinds.vision.points import PointBlock
from blocks.kinds.vision.transforms.base import PadMode
from blocks.kinds.vision.transforms.colour import Brightness, Contrast, Hue, RandomErasing, Saturation
from blocks.kinds.vision.transforms.crops import (
    CropPad,
    DihedralItem,
    FlipItem,
    RandomCrop,
    RandomResizedCrop,
    RandomResizedCropGPU,
    Resize,
    ResizeMethod,
)
from blocks.kinds.vision.transforms.geometry import Dihedral, Flip, GeometricTransform, Rotate, Warp, Zoom
from blocks.kinds.vision.transforms.mosaic import Mosaic
from blocks.kinds.vision.transforms.presets import aug_transforms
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

__all__ = [
    "AddNoise",
    "ArrayBlock",
    "ArrayDataLoaders",
    "AttrGetter",
    "AudioBlock",
    "AudioDataLoaders",
    "BBoxBlock",
    "BBoxLblBlock",
    "BatchMix",
    "Block",
    "BlocksError",
    "Brightness",
    "Categorify",
    "CategoryBlock",
    "ChatDataLoaders",
    "ColReader",
    "ColSplitter",
    "CollabDataLoaders",
    "Contrast",
    "CropPad",
    "DataBlock",
    "DataError",
    "DataLoaders",
    "DataWarning",
    "DenseBlock",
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
    "Gain",
    "GeometricTransform",
    "GrandparentSplitter",
    "GroupSplitter",
    "Hue",
    "ImageBlock",
    "ImageDataBunch",
    "ImageDataLoaders",
    "IndexSplitter",
    "InstanceMaskBlock",
    "InstancePointBlock",
    "ItemGetter",
    "KFoldSplitter",
    "LMDataLoaders",
    "MaskBlock",
    "MaskSplitter",
    "MelSpectrogram",
    "Mosaic",
    "MultiCategoryBlock",
    "Normalize",
    "PadMode",
    "PointBlock",
    "PreferenceDataLoaders",
    "QADataLoaders",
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
    "Seq2SeqDataLoaders",
    "SeriesDataLoaders",
    "SpanBlock",
    "SpecAugment",
    "StratifiedSplitter",
    "TabularBlock",
    "TabularDataLoaders",
    "TagBlock",
    "TagDataLoaders",
    "TextBlock",
    "TextDataLoaders",
    "TextTargetBlock",
    "TimeSplitter",
    "TrainOnly",
    "TransformBlock",
    "ValidOnly",
    "VideoBlock",
    "VideoDataLoaders",
    "Warp",
    "WholeBatch",
    "Zoom",
    "aug_transforms",
    "cifar_stats",
    "get_annotations",
    "get_audio_files",
    "get_files",
    "get_image_files",
    "get_text_files",
    "get_transforms",
    "get_video_files",
    "imagenet_stats",
    "load",
    "mnist_stats",
    "parent_label",
    "read_table",
    "tag_spans",
    "to_detr",
    "to_torchvision",
    "using_attr",
]
