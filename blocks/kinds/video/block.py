"""`VideoBlock`: clips from video files and from folders of frames."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder
from blocks.api.findings import BlockData, BlockReport
from blocks.api.transform import read_own_transforms
from blocks.core.checks import require_positive, require_size, require_whole
from blocks.core.errors import DataError
from blocks.core.extras import require_extra
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Member, Size
from blocks.kinds.video.column import MAX_DURATION, MAX_PIXELS, ClipForm, VideoColumn
from blocks.kinds.video.renderer import VIDEO, VideoOptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from PIL.Image import Image

_FRAMES_DRAWN = 8


@declaration
class VideoBlock(Block):
    """Clips, as float32 `[B, T, C, H, W]` from 0 to 1, from video files, their bytes, or folders of frames.

    A file may be MP4, MOV, WebM, MKV, AVI, FLV, WMV, OGV, MPG, MTS, MXF or GIF, in any codec that PyAV decodes. Its
    rotation is applied, and pixels that are not square are stretched. Colours follow the matrix and the range that
    it states, or BT.601 if it states none, and high dynamic range is mapped to ordinary colours. Interlaced frames
    are left as they are. The names of the frames in a folder must differ only in their numbers, which give their
    order. They count as evenly spaced.

    A clip is decoded from the key frame before it. MPG files, AVI files with B-frames and streams without true key
    frames are decoded from their start. The cache holds single frames before any crop, so cached clips stay random.

    A video can only be an input, and masks, boxes and points do not follow it.

    Args:
        size: An int or `(height, width)`, which stands for the item transform `Resize(size)`. It is required unless
            `item_tfms` fix the size.
        frames: The number of frames in a clip. A video that is too short repeats its last frame.
        fps: The frame rate of a clip, which starts at a random time in training and lies in the centre elsewhere.
            Without it, the frames are spread from the video's first to its last, in every split.
        folder_fps: The rate at which folders of frames were saved. `fps` needs it for them.
        max_pixels: Videos with more pixels in a frame are refused. The default is more than 8K has.
        max_duration: Videos of more seconds are refused.
        item_tfms: Transforms of single frames for this block alone, in place of the `DataBlock`'s. Those of images
            apply, with one draw for each clip. A function gets one frame at a time, and what it draws from torch is
            the same for all the frames of a clip.
        batch_tfms: The same for whole batches. A function gets the whole `[B, T, C, H, W]`, and
            `BatchMix(cutmix=0)` blends clips.
    """

    size: int | Size | None = None
    frames: int = 16
    fps: float | None = None
    _: KW_ONLY
    folder_fps: float | None = None
    max_pixels: int = MAX_PIXELS
    max_duration: float = MAX_DURATION
    item_tfms: object = None
    batch_tfms: object = None

    def __post_init__(self) -> None:
        settle(
            self,
            size=None if self.size is None else require_size("size", self.size),
            frames=require_whole("frames", self.frames),
            fps=None if self.fps is None else require_positive("fps", self.fps),
            folder_fps=None if self.folder_fps is None else require_positive("folder_fps", self.folder_fps),
            max_pixels=require_whole("max_pixels", self.max_pixels),
            max_duration=require_positive("max_duration", self.max_duration),
            item_tfms=read_own_transforms(self.item_tfms, "item"),
            batch_tfms=read_own_transforms(self.batch_tfms, "batch"),
        )
        require_extra("video", "av")

    def declared_specs(self) -> tuple[Spec, ...]:
        return _specs(self.frames)

    def render_options(self, is_input: bool) -> VideoOptions:
        return VideoOptions(
            None if self.size is None else require_size("size", self.size),
            self.frames,
            item_tfms=read_own_transforms(self.item_tfms, "item"),
            batch_tfms=read_own_transforms(self.batch_tfms, "batch"),
        )

    def make_encoder(self, cells: Cells) -> Encoder:
        return VideoEncoder(
            ClipForm(self.frames, self.fps, self.folder_fps, self.max_pixels, self.max_duration)
        )


@saved_as("video")
@dataclass(frozen=True)
class VideoEncoder(Encoder):
    form: ClipForm

    @property
    def specs(self) -> tuple[Spec, ...]:
        return _specs(self.form.frames)

    def encode(self, cells: Cells) -> Column:
        require_extra("video", "av")
        return VideoColumn(cells, self.form)

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.video.checks import survey_videos

        return survey_videos(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> "list[list[Image]]":
        from PIL.Image import fromarray

        clips = members[0]
        if clips.ndim != 5 or clips.shape[2] not in (1, 3):
            raise DataError(
                f"Clips are [B, T, C, H, W], but these are {list(clips.shape)}. Give a model's layout to the batch in "
                "WholeBatch, which show_batch() looks in front of."
            )
        levels = (clips.float().clamp(0, 1) * 255).round().byte().expand(-1, -1, 3, -1, -1)
        return [list(map(fromarray, clip)) for clip in levels.permute(0, 1, 3, 4, 2).contiguous().numpy()]

    def drawings(self, value: "Sequence[Image]") -> Sequence[Drawing]:
        count = min(len(value), _FRAMES_DRAWN)
        shown = [value[place] for place in np.linspace(0, len(value) - 1, count).round().astype(int)]
        return [
            Drawing(
                partial(_draw_strip, shown),
                size=(max(count / 3, 0.7), 0.12 + value[0].height / value[0].width / 3),
            )
        ]


def _specs(frames: int) -> tuple[Spec, ...]:
    return (Spec(VIDEO, "float32", (frames, 3, None, None)),)


def _draw_strip(frames: "Sequence[Image]", axes: "Axes") -> None:
    gap = ((0, 0), (0, 1 + frames[0].width // 40), (0, 0))
    axes.imshow(np.hstack([np.pad(np.asarray(frame), gap, constant_values=255) for frame in frames]))
    axes.set_axis_off()
