"""The renderer of sounds: a window of each, the transforms, and a model's features."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from blocks.api.encoder import Column
from blocks.api.mix import BatchMix
from blocks.api.normalize import Normalize
from blocks.api.recordings import WINDOWS, ClipTimes, RecordingColumn, each_row
from blocks.api.renderer import Backend, Layout, Part, Renderer, RenderOptions
from blocks.api.transform import (
    FIRST_BATCH_PURPOSE,
    FIRST_ITEM_PURPOSE,
    Function,
    Step,
    Transform,
    steps_of,
    unwrapped,
)
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import Spec
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints, Member, Run
from blocks.io.blob import Blob
from blocks.kinds.audio.column import AudioColumn, Sound, SoundForm
from blocks.kinds.audio.features import MASK
from blocks.kinds.audio.transforms import (
    AUDIO,
    SPECTROGRAM,
    AddNoise,
    AudioTransform,
    Gain,
    MelSpectrogram,
    Sounds,
)

# A track that was taken out of a film ends a little before or after its picture.
_MOST_SECONDS_APART = 1
_OWN = WINDOWS + 1
"""The stream of draws for transforms, apart from those of a video beside the sound."""


@saved_as("sound options")
@dataclass(frozen=True)
class AudioOptions(RenderOptions):
    form: SoundForm

    @property
    def renderer(self) -> "type[AudioRenderer]":
        return AudioRenderer


@dataclass(frozen=True)
class PendingSounds:
    tensors: dict[str, Tensor]
    """The first has the waveforms or the features."""
    lengths: Ints
    is_finished: bool = False

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, tensors={key: function(each) for key, each in self.tensors.items()})


class AudioRenderer(Renderer[PendingSounds]):
    kind = AUDIO
    takes_windows = True

    def __init__(self, layout: Layout, *, training: bool) -> None:
        blocks = [
            _Block.of(part, own, layout, training)
            for part in layout.parts
            if isinstance(own := layout.options[part.block], AudioOptions)
        ]
        self._blocks = [each for each in blocks if each.part.block < layout.present]
        self._layout = layout
        self.blocks = frozenset(each.part.block for each in self._blocks)
        self.steps = {each.part.slot: (*each.on_sounds, *each.on_batches) for each in self._blocks}

    def stage(
        self, columns: Sequence[Column], rows: Ints, draws: Draws, backend: Backend, run: Run
    ) -> list[PendingSounds]:
        own = [cast(AudioColumn, columns[block.part.block]) for block in self._blocks]
        sounds = [column.open_all(rows, run) for column in own]
        slacks = [
            np.array([column.slack(sound.header) for sound in opened])
            for column, opened in zip(own, sounds, strict=True)
        ]
        places = draws.fork(WINDOWS).uniform()
        clips = [
            _clip_starts(block.form, opened, columns, rows, places, run)
            for block, opened in zip(self._blocks, sounds, strict=True)
        ]
        drawn = [each // 2 if draws.is_centred else (places * (each + 1)).astype(np.int64) for each in slacks]
        return [
            block.stage(column, opened, starts.tolist(), rows, draws.fork(_OWN), backend, run)
            for block, column, opened, starts in zip(
                self._blocks, own, sounds, self._starts(drawn, slacks, clips), strict=True
            )
        ]

    def _starts(self, starts: list[Ints], slacks: Sequence[Ints], clips: Sequence[Floats]) -> list[Ints]:
        """Where each block's windows start. A target's starts with its input's, at a time that both sounds allow."""
        together: dict[float | None, list[int]] = {}
        for index, block in enumerate(self._blocks):
            if block.form.duration not in together or block.part.block >= self._layout.n_inp:
                together.setdefault(block.form.duration, []).append(index)
        rates = [block.form.rate for block in self._blocks]
        for first, *targets in together.values():
            seconds = np.min(
                [starts[first] / rates[first], *(slacks[each] / rates[each] for each in targets)], 0
            )
            clip = np.fmin.reduce([clips[each] for each in (first, *targets)])
            for each in (first, *targets):
                own = np.rint(seconds * rates[each]).clip(0, slacks[each])
                starts[each] = np.where(np.isnan(clip), own, np.rint(clip * rates[each])).astype(np.int64)
        return starts

    def finish(self, pending: Sequence[PendingSounds], members: list[Member], draws: Draws) -> None:
        for block, sounds in zip(self._blocks, pending, strict=True):
            tensors = (sounds if sounds.is_finished else block.transformed(sounds, draws.fork(_OWN))).tensors
            members[block.part.slot] = tensors if block.form.keys else tensors[""]

    def channels_first(self, member: Tensor) -> Tensor:
        return member[:, None] if member.ndim == 2 else member

    def item_stages(self, look: Function) -> Iterator[tuple[str, Layout]]:
        for block in self._blocks:
            place, options = block.part.block, list(self._layout.options)
            own, transforms = cast(AudioOptions, options[place]), block.item_tfms
            for count, name in enumerate(["decode", *(unwrapped(each)._name for each in transforms)]):
                options[place] = replace(own, item_tfms=(*transforms[:count], look))
                yield name, replace(self._layout, options=list(options))


def _clip_starts(
    form: SoundForm, sounds: Sequence[Sound], columns: Sequence[Column], rows: Ints, places: Floats, run: Run
) -> Floats:
    """The second of each sound at which its row's clip starts, or NaN if there is no clip as long as the window."""
    seconds = np.full(len(rows), np.nan)
    others = [
        each for each in columns if isinstance(each, RecordingColumn) and not isinstance(each, AudioColumn)
    ]

    def find(index: int) -> None:
        found = (column.clip_times(int(rows[index]), places[index], duration) for column in others)
        if clips := [each for each in found if each is not None]:
            seconds[index] = _start_with(clips, sounds[index])

    if others and form.crops and (duration := form.duration or 0):
        each_row(find, rows, run)
    return seconds


def _start_with(clips: Sequence[ClipTimes], sound: Sound) -> float:
    """The tracks of one file share its clock. A sound of its own can only be taken to start with the picture."""
    for clip in clips:
        if isinstance(sound.source, Blob) and clip.file == sound.source.key:
            return clip.start - sound.header.origin
    clip = min(clips, key=lambda each: abs(each.whole - sound.header.seconds))
    if abs(clip.whole - sound.header.seconds) > _MOST_SECONDS_APART:
        raise DataError(
            f"The sound lasts {sound.header.seconds:.6g} s, and its video {clip.whole:.6g} s, so it is not known which "
            "part goes with a clip. Cut both to the same scene. For a window that need not match the clip, give the "
            "AudioBlock another `duration` than frames / fps."
        )
    return clip.elapsed


@dataclass(frozen=True)
class _Block:
    """The way of one block's sounds to their member of the batch."""

    part: Part
    form: SoundForm
    item_tfms: tuple[Transform, ...]
    on_sounds: tuple[Step, ...]
    """What the workers do to each sound: item functions, and whatever has to come before a model's features."""
    on_batches: tuple[Step, ...]

    @classmethod
    def of(cls, part: Part, options: AudioOptions, layout: Layout, training: bool) -> Self:
        form, (item_tfms, batch_tfms) = options.form, layout.lists_of(part.block)
        # A target keeps its values, unless no input is a sound and the lists can only be meant for it.
        if part.block >= layout.n_inp and any(layout.options[: layout.n_inp]):
            item_tfms, batch_tfms = options.item_tfms or (), options.batch_tfms or ()
        for transform in map(unwrapped, batch_tfms):
            _require_usable(transform, form)
        waveform = Spec(AUDIO, "float32", (None,))
        on_sounds = steps_of(item_tfms, waveform, training, FIRST_ITEM_PURPOSE)
        if form.extractor is None:
            on_batches = steps_of(batch_tfms, part.spec, training, FIRST_BATCH_PURPOSE)
            return cls(part, form, item_tfms, tuple(on_sounds), tuple(on_batches))
        early = [each for each in batch_tfms if isinstance(unwrapped(each), Gain | AddNoise)]
        late = [each for each in batch_tfms if not isinstance(unwrapped(each), Gain | AddNoise)]
        on_sounds += steps_of(early, waveform, training, FIRST_BATCH_PURPOSE)
        features = replace(part.spec, kind=SPECTROGRAM)
        on_batches = steps_of(late, features, training, FIRST_BATCH_PURPOSE + len(early))
        return cls(part, form, item_tfms, tuple(on_sounds), tuple(on_batches))

    def stage(
        self,
        column: AudioColumn,
        sounds: Sequence[Sound],
        starts: Sequence[int],
        rows: Ints,
        draws: Draws,
        backend: Backend,
        run: Run,
    ) -> PendingSounds:
        extractor = self.form.extractor

        def load(index: int) -> tuple[Array, int]:
            """`[rows, T]`, and how many samples that stands for."""
            sound, start = sounds[index], starts[index]
            if extractor and extractor.is_own and not self.on_sounds:
                return column.features(sound, start, extractor), column.length(sound.header, start)
            samples = column.samples(sound, start)
            if self.on_sounds:
                samples = self._changed(samples, draws[index : index + 1])
            return extractor.of_sound(
                samples[0]
            ) if extractor and extractor.is_own else samples, samples.shape[1]

        arrays, lengths = zip(*each_row(load, rows, run), strict=True)
        if extractor and not extractor.is_own:
            tensors = extractor.of_batch([each[0] for each in arrays])
            pending = PendingSounds({key: tensors[key] for key in extractor.keys}, np.array(lengths))
        else:
            pending = self._padded(arrays, lengths, backend, run)
        # The user's functions run on the calling thread, as they do for every kind.
        if backend.in_workers and not any(isinstance(step.transform, Function) for step in self.on_batches):
            return self.transformed(pending, draws)
        return pending

    def transformed(self, pending: PendingSounds, draws: Draws) -> PendingSounds:
        extractor, tensors = self.form.extractor, dict(pending.tensors)
        key, lengths = next(iter(tensors)), pending.lengths
        values = tensors[key].mT if self._is_time_first else tensors[key]
        if extractor and not extractor.is_own:
            frames = values.shape[-1]
            lengths = (
                np.ceil(lengths / (extractor.longest or lengths.max()) * frames)
                .astype(np.int64)
                .clip(1, frames)
            )
        sounds = Sounds(values, lengths, self.form.rate)
        for step in self.on_batches:
            sounds = self._after(step, sounds, draws.fork(step.purpose))
        tensors[key] = sounds.values.mT.contiguous() if self._is_time_first else sounds.values
        if MASK in self.form.keys and MASK not in tensors:
            tensors[MASK] = sounds.mask().to(torch.int32 if extractor else torch.int64)
        return PendingSounds(tensors, sounds.lengths, is_finished=True)

    @cached_property
    def _is_time_first(self) -> bool:
        extractor = self.form.extractor
        return bool(extractor and extractor.is_spectrogram and not extractor.is_whisper)

    def _after(self, step: Step, sounds: Sounds, draws: Draws) -> Sounds:
        transform, values = step.transform, sounds.values
        if isinstance(transform, AudioTransform):
            return transform._apply(sounds, draws)
        if isinstance(transform, Normalize):
            transform._require_fitting(values.shape)
            return replace(sounds, values=transform._after(None).apply(values))
        if not isinstance(transform, Function):
            return sounds
        # It gets the features as the model would.
        is_turned = self._is_time_first
        result = transform.on_batch(values.mT, draws).mT if is_turned else transform.on_batch(values, draws)
        return Sounds(result, -(-sounds.lengths * result.shape[-1] // values.shape[-1]), sounds.rate)

    def _changed(self, samples: Array, draws: Draws) -> Array:
        is_mono = self.form.channels == 1
        sound = torch.tensor(samples[0] if is_mono else samples)
        for step in self.on_sounds:
            own = draws.fork(step.purpose)
            if isinstance(step.transform, Function):
                sound = step.transform.on_sample(sound, own, "T" if is_mono else "CT")
                if not 0 < sound.shape[-1] <= (self.form.window or sound.shape[-1]):
                    raise DataError(
                        f"The item transform {step.transform._name} returned {sound.shape[-1]} samples, where "
                        f"from 1 to {self.form.window or 'any number'} fit. Cut its result."
                    )
            else:
                sound = self._after(
                    step, Sounds(sound[None], np.array(sound.shape[-1:]), self.form.rate), own
                ).values[0]
        return sound.float().numpy(force=True).reshape(self.form.channels, -1)

    def _padded(
        self, arrays: Sequence[Array], lengths: Sequence[int], backend: Backend, run: Run
    ) -> PendingSounds:
        form, extractor = self.form, self.form.extractor
        is_whisper, width = bool(extractor and extractor.is_whisper), form.length or max(lengths)
        if extractor and is_whisper:
            width, lengths = (
                extractor.frames_in(extractor.longest or 0),
                list(map(extractor.frames_in, lengths)),
            )
        batch = backend.empty((len(arrays), len(arrays[0]), width), "float32")
        places = batch.numpy()

        def write(index: int) -> None:
            array = arrays[index]
            places[index, :, : array.shape[1]] = array
            places[index, :, array.shape[1] :] = array[0, -1] if is_whisper else 0

        run(write, len(arrays))
        key = form.keys[0] if form.keys else ""
        return PendingSounds({key: batch[:, 0] if batch.shape[1] == 1 else batch}, np.array(lengths))


def _require_usable(transform: object, form: SoundForm) -> None:
    name, extractor = type(transform).__name__, form.extractor
    if extractor and isinstance(transform, MelSpectrogram | Normalize):
        raise DataError(f"`like` gives the features just as the model takes them, so leave {name} out.")
    if extractor and getattr(transform, "_takes", None) == SPECTROGRAM and not extractor.is_spectrogram:
        raise DataError(f"{name} works on spectrograms, but this model takes waveforms. Leave it out.")
    if form.keys and isinstance(transform, Normalize | BatchMix):
        fix = "Leave it out." if extractor else "Give the AudioBlock a `duration`."
        raise DataError(f"{name} needs sounds that are one tensor of a fixed length, and not a dict. {fix}")
    if isinstance(transform, MelSpectrogram):
        transform._bands(form.rate)
