"""The renderer of videos. It hands every frame to the renderer of images, with the draws of its clip."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import cast

import numpy as np
from torch import Tensor

from blocks.api.encoder import Column, RowError
from blocks.api.normalize import Normalize
from blocks.api.recordings import WINDOWS
from blocks.api.renderer import Backend, Layout, Renderer, RenderOptions
from blocks.api.transform import FIRST_BATCH_PURPOSE, Function, Step, Transform, steps_of, unwrapped
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import IMAGE, Spec
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints, Member, Run, Size
from blocks.kinds.video.column import Video, VideoColumn
from blocks.kinds.vision.columns import Frames, PixelColumn
from blocks.kinds.vision.rendering.painting import PendingImages
from blocks.kinds.vision.rendering.renderer import ImageOptions, ImageRenderer
from blocks.kinds.vision.transforms.crops import Resize

VIDEO = "video"
_CHANNEL_AXIS = 2


@saved_as("video options")
@dataclass(frozen=True)
class VideoOptions(RenderOptions):
    size: Size | None
    frames: int

    @property
    def renderer(self) -> "type[VideoRenderer]":
        return VideoRenderer


class VideoRenderer(Renderer[PendingImages]):
    kind = VIDEO
    also_takes = (IMAGE,)
    takes_windows = True

    def __init__(self, layout: Layout, *, training: bool) -> None:
        options = {block: own for block, own in enumerate(layout.options) if isinstance(own, VideoOptions)}
        self._parts = [part for part in layout.parts if part.block in options]
        self._frames = {block: own.frames for block, own in options.items()}
        self._images: dict[int, ImageRenderer] = {}
        self._on_clips: dict[int, list[Step]] = {}
        self.blocks = frozenset(part.block for part in self._parts)
        self.steps, self._layout = {}, layout
        for part in self._parts:
            if part.block >= layout.n_inp:
                raise DataError(
                    "A VideoBlock can only be an input. Raise `n_inp`, and make the target with WholeBatch."
                )
            item_tfms, batch_tfms = layout.lists_of(part.block)
            on_frames = tuple(takewhile(lambda each: not _is_plain_function(each), batch_tfms))
            self._images[part.block] = images = _image_renderer(
                options[part.block], item_tfms, on_frames, training
            )
            later = steps_of(
                _on_clips(batch_tfms[len(on_frames) :]),
                Spec(VIDEO),
                training,
                FIRST_BATCH_PURPOSE + len(on_frames),
            )
            self._on_clips[part.block] = later = list(map(_along_channels, later))
            self.steps[part.slot] = [*map(_along_channels, images.steps[0]), *later]

    def stage(
        self, columns: Sequence[Column], rows: Ints, draws: Draws, backend: Backend, run: Run
    ) -> list[PendingImages]:
        places = draws.fork(WINDOWS).uniform()
        return [
            pending
            for block in self._images
            for pending in self._stage(
                block, cast(VideoColumn, columns[block]), rows, places, draws, backend, run
            )
        ]

    def _stage(
        self,
        block: int,
        column: VideoColumn,
        rows: Ints,
        places: Floats,
        draws: Draws,
        backend: Backend,
        run: Run,
    ) -> Sequence[PendingImages]:
        count = self._frames[block]
        frames = _ClipFrames(column, column.open_all(rows, run), places)

        def by_clip(task: Callable[[int], None], tasks: int) -> None:
            """One worker takes all the frames of a clip, in order, since they are decoded together."""

            def whole_clip(clip: int) -> None:
                for index in range(clip * count, (clip + 1) * count):
                    task(index)

            run(*((whole_clip, len(rows)) if tasks == count * len(rows) else (task, tasks)))

        try:
            return self._images[block].stage(
                [frames], np.arange(count * len(rows)), _per_frame(draws, count), backend, by_clip
            )
        except RowError as failure:
            raise RowError(int(rows[failure.row // count])) from failure.__cause__

    def finish(self, pending: Sequence[PendingImages], members: list[Member], draws: Draws) -> None:
        for part, frames in zip(self._parts, pending, strict=True):
            count, images = self._frames[part.block], [cast(Member, None)]
            self._images[part.block].finish([frames], images, _per_frame(draws, count))
            clips = images[0].unflatten(0, (-1, count))
            for step in self._on_clips[part.block]:
                if isinstance(step.transform, Normalize):
                    step.transform._require_fitting(clips.shape)
                    clips = step.transform._after(None).apply(clips)
                elif isinstance(step.transform, Function):
                    clips = step.transform.on_batch(clips, draws.fork(step.purpose))
            members[part.slot] = clips

    def channels_first(self, member: Tensor) -> Tensor:
        return member.transpose(1, _CHANNEL_AXIS)

    def item_stages(self, look: Function) -> Iterator[tuple[str, Layout]]:
        for block, images in self._images.items():
            for name, of_frames in images.item_stages(look):
                options = list(self._layout.options)
                seen, own = cast(ImageOptions, of_frames.options[0]), cast(VideoOptions, options[block])
                sizing = () if seen.size is None else (Resize(seen.size),)
                options[block] = replace(own, size=None, item_tfms=(*sizing, *(seen.item_tfms or ())))
                yield name, replace(self._layout, options=options)


def _image_renderer(
    options: VideoOptions, item_tfms: tuple[Transform, ...], batch_tfms: tuple[Transform, ...], training: bool
) -> ImageRenderer:
    layout = Layout(
        [[Spec(IMAGE, "float32", (3, None, None))]],
        [ImageOptions(options.size, role="input")],
        1,
        item_tfms,
        batch_tfms,
        1,
    )
    try:
        renderer = ImageRenderer(layout, training=training)
    except DataError as error:
        raise DataError(
            str(error).replace("ImageBlock", "VideoBlock").replace("the images", "the frames")
        ) from None
    if renderer.partners:
        raise DataError("Mosaic works on images, and not on videos. Leave it out.")
    return renderer


def _is_plain_function(transform: Transform) -> bool:
    return type(unwrapped(transform)) is Function


def _on_clips(transforms: Sequence[Transform]) -> Sequence[Transform]:
    """A plain function gets whole clips, and may return them in any layout."""
    for each in map(unwrapped, transforms):
        if not (_is_plain_function(each) or isinstance(each, Normalize) or each._changes_targets):
            raise DataError(
                f"{each._name} works on single frames, but comes after {unwrapped(transforms[0])._name}, which gets "
                "whole clips. Put it before that function."
            )
    return transforms


def _along_channels(step: Step) -> Step:
    if isinstance(step.transform, Normalize) and step.transform.axis is None:
        return replace(step, transform=replace(step.transform, axis=_CHANNEL_AXIS))
    return step


def _per_frame(draws: Draws, count: int) -> Draws:
    return draws[np.repeat(np.arange(len(draws)), count)]


class _ClipFrames(PixelColumn):
    """The frames of one batch's clips, as a column of images that are numbered through."""

    def __init__(self, column: VideoColumn, videos: Sequence[Video], places: Floats) -> None:
        self._column, self._videos, self._places, self._count = column, videos, places, column.form.frames
        self._sizes = np.repeat([video.header.size for video in videos], self._count, axis=0)
        self._begun: dict[tuple[int, Size], Generator[Array, None, None]] = {}
        """The rest of each clip, by the number and the size of its next frame."""

    def open(self, rows: Ints, run: Run) -> Frames:
        return _Frames(self._sizes[rows], lambda index, size: self._read(int(rows[index]), size))

    def _read(self, number: int, size: Size) -> Array:
        clip, frame = divmod(number, self._count)
        size, passed = (int(size[0]), int(size[1])), 0
        if (rest := self._begun.pop((number, size), None)) is None:
            rest, passed = self._column.clip(self._videos[clip], float(self._places[clip]), size), frame
        try:
            pixels = next(islice(rest, passed, None))
        except Exception as error:
            raise RowError(number) from error
        if frame == self._count - 1:
            rest.close()
        else:
            self._begun[number + 1, size] = rest
        return pixels


@dataclass
class _Frames(Frames):
    sizes: Ints
    reader: Callable[[int, Size], Array]
    deep = False

    def read(self, index: int, size: Size) -> Array:
        return self.reader(index, size)
