"""From a sound's file or array to float32 samples, at the rate and with the channels that are wanted.

libsndfile reads what it can measure and seek in exactly, and FFmpeg reads the rest.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate, chain
from numbers import Real
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Self

import numpy as np

from blocks.api.numbers import as_numpy
from blocks.core.errors import DataError, excerpt
from blocks.core.types import Array, is_list
from blocks.io.blob import Blob
from blocks.io.media import (
    UNSTATED_SIZE,
    VIDEO_DEMUXERS,
    cut_short,
    fault,
    open_container,
    require_whole_file,
    take_track,
)

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream, Packet
    from av.container import InputContainer
    from soundfile import SoundFile

MOST_RATE = 768_000
_DEMUXERS = f"{VIDEO_DEMUXERS},mp3,aac,flac,wav,amr,aiff,au,caf,ac3,eac3,wv,ape"
_UNKNOWN_LENGTH = 2**62
# After a seek, libsndfile lands beside the sample in Vorbis, and prints false alarms in MP3.
_READ_WHOLE = ("MP3", "VORBIS")
_XING = re.compile(rb"\xff.{3,37}?(?:Xing|Info)...[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)
# The tags that may follow an MP3's last frame.
_MOST_TRAILING_BYTES = 1024
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_LONGEST_OGG_PAGE = 65_307
_LAST_OGG_PAGE = re.compile(rb"OggS\0[\x04\x05].{8}(.{4})", re.DOTALL)
# A lossy decoder needs what comes before a sample. MP3 reaches furthest, by up to 511 bytes at 8 kbit/s.
_LEAD_IN_SECONDS = 0.7
_FRAMES_COMPARED = 16
# In these a frame has a time of its own, so a recorder that drops sound leaves a gap, up to so many seconds. Past
# that, FFmpeg takes a jump in an MPEG stream for a new clock.
_LONGEST_GAPS = dict.fromkeys(("mov", "matroska", "flv", "asf"), math.inf) | {"mpeg": 10, "mpegts": 10}
# Times that are off by less, in seconds or in samples, come from rounding or from a codec's overlap.
_LEAST_GAP_SECONDS, _LEAST_GAP_SAMPLES = 0.1, 2048
# The resampler's filter reaches no further than this many samples of the lower rate.
_FILTER_REACH = 256
_SHORTFALL = re.compile(r"(?:data|SSND|Riff size|riff) : (\d+) \(should be (\d+)\)")
# Some writers count their header among the data.
_MISCOUNTED_BYTES = 64
# Floats this loud are integer samples that were never scaled.
_LOUDEST_FLOAT = 32.0
_SAMPLES_TRIED = 4096
_MOST_CHANNELS = 64


class SoundHeader(NamedTuple):
    rate: int
    channels: int
    samples: int
    format: str
    needs_ffmpeg: bool = False
    origin: float = 0.0
    """The second at which it starts on its file's clock. A film's sound may set in before or after its picture."""

    @property
    def seconds(self) -> float:
        return self.samples / self.rate

    def length_at(self, rate: int) -> int:
        return max(1, (2 * self.samples * rate + self.rate) // (2 * self.rate))


@dataclass(frozen=True)
class Samples:
    """A sound that was given as an array."""

    values: Array
    """`[T, C]`, in its own dtype."""
    rate: int


def as_samples(value: object) -> Samples:
    """From `(array, rate)` in either order, or Hugging Face's `{"array", "sampling_rate"}`."""
    if isinstance(value, Mapping) and {"array", "sampling_rate"} <= value.keys():
        value = value["array"], value["sampling_rate"]
    rates = [each for each in value if isinstance(each, Real)] if is_list(value) and len(value) == 2 else []
    if not is_list(value) or len(rates) != 1:
        if is_list(value) or hasattr(value, "shape"):
            raise DataError(
                "An array does not say at what rate it was sampled. Give each sound as (array, rate), or as "
                '{"array": array, "sampling_rate": rate}.'
            )
        raise DataError(f"{excerpt(value)} is not a path, bytes, or an array with its rate.")
    if not float(rate := float(rates[0])).is_integer() or not 1 <= rate <= MOST_RATE:
        raise DataError(f"A rate is a whole number of samples a second, up to {MOST_RATE:,}, not {rates[0]}.")
    values = np.asarray(as_numpy(value[value[0] is rates[0]]))
    if values.dtype.kind != "f" and values.dtype.name not in ("uint8", "int8", "int16", "int32"):
        raise DataError(
            f"Samples of {values.dtype} have no known full scale. Give floats from -1 to 1, int16 or int32."
        )
    if (
        values.ndim not in (1, 2)
        or not values.size
        or (values.ndim == 2 and min(values.shape) > _MOST_CHANNELS)
    ):
        raise DataError(f"An array of shape {values.shape} is no sound, which is [T], [T, C] or [C, T].")
    values = values.reshape(len(values), -1)
    return Samples(values if len(values) >= values.shape[1] else values.T, int(rate))


def read_header(source: Blob | Samples) -> SoundHeader:
    if isinstance(source, Samples):
        if source.values.dtype.kind == "f":
            _require_scaled(source, source.values)
        return SoundHeader(source.rate, source.values.shape[1], len(source.values), "array")
    header = _sndfile_header(source) or _ffmpeg_header(source)
    if header.samples < 1:
        raise fault(source, "has no samples.")
    if header.rate > MOST_RATE:
        raise fault(source, f"has a rate of {header.rate:,} Hz, over the limit of {MOST_RATE:,}.")
    return header


def decode(
    source: Blob | Samples, header: SoundHeader, rate: int, channels: int, start: int, stop: int
) -> Array:
    """`[channels, stop - start]`, where both count samples at `rate`. It follows from its arguments alone."""
    if rate == header.rate:
        return np.ascontiguousarray(_mixed(stored(source, header, start, stop), channels).T)
    import soxr

    # A part starts where a sample of both rates lies, so that it is resampled as within the whole.
    per_second = math.gcd(rate, header.rate)
    old, new = header.rate // per_second, rate // per_second
    reach = -(-_FILTER_REACH // min(old, new))
    first, last = max(start // new - reach, 0), -(-stop // new) + reach
    samples = _mixed(stored(source, header, first * old, min(last * old, header.samples)), channels)
    resampled = soxr.resample(samples, header.rate, rate)[start - first * new :]
    return np.ascontiguousarray(_exactly(resampled, stop - start).T)


def stored(source: Blob | Samples, header: SoundHeader, start: int, stop: int) -> Array:
    """`[stop - start, C]` as float32, at the sound's own rate."""
    if isinstance(source, Samples):
        return _as_float(source.values[start:stop])
    if header.needs_ffmpeg or (header.format in _READ_WHOLE and stop - start < header.samples):
        samples = _ffmpeg_samples(source, header, start, stop)
    else:
        lead_in = min(start, round(_LEAD_IN_SECONDS * header.rate) if header.format == "OPUS" else 0)
        with _sound_file(source) as file:
            if start > lead_in:
                file.seek(start - lead_in)
            samples = file.read(stop - start + lead_in, "float32", always_2d=True)[lead_in:]
        if len(samples) < stop - start:
            raise EOFError(
                f"it ends after {(start + len(samples)) / header.rate:.2f} of {header.seconds:.2f} s"
            )
    _require_scaled(source, samples)
    return samples


def _require_scaled(source: Blob | Samples, samples: Array) -> None:
    if (peak := np.maximum(samples.max(initial=0), -samples.min(initial=0))) <= _LOUDEST_FLOAT:
        return
    name = getattr(source, "name", "") or "It"
    if not np.isfinite(peak):
        raise DataError(f"{name} holds NaN or infinity. Replace or remove it.")
    raise DataError(
        f"{name} has samples that reach {peak:g}, but floats run from -1 to 1. Divide them by their full scale, "
        "such as 32768."
    )


def _mixed(samples: Array, channels: int) -> Array:
    """Each channel keeps its place, and all share those that have none, so that their mean stays as it is."""
    own = samples.shape[1]
    if own <= channels:
        return samples if own == channels else samples[:, np.arange(channels) % own]
    # NumPy is slow to sum along a short last axis.
    rest = sum(samples[:, channel : channel + 1] for channel in range(channels, own))
    mixed: Array = (samples[:, :channels] * channels + rest) / own
    return mixed


def _exactly(samples: Array, count: int) -> Array:
    return samples[:count] if len(samples) >= count else np.pad(samples, ((0, count - len(samples)), (0, 0)))


def _as_float(samples: Array) -> Array:
    floats = samples.astype(np.float32, order="C")
    if samples.dtype.kind != "f":
        floats /= 2 ** (8 * samples.itemsize - 1)
        floats -= samples.dtype.kind == "u"
    return floats


@contextmanager
def _sound_file(blob: Blob) -> Iterator["SoundFile"]:
    from soundfile import SoundFile

    # By its path a file is read without the interpreter lock, but soundfile cannot spell every path.
    if (path := blob.local_path) and path.isascii():
        with SoundFile(path) as file:
            yield file
    else:
        with blob.open() as stream, _Faults(stream) as kept, SoundFile(kept) as file:
            yield file


class _Faults:
    """A stream that raises its first fault on leaving. soundfile would print it, and take it for the file's end."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell
        self._fault: Exception | None = None

    def read(self, size: int) -> bytes:
        try:
            return b"" if self._fault else self._stream.read(size)
        except Exception as error:
            self._fault = error
            return b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        if self._fault:
            raise self._fault


def _sndfile_header(blob: Blob) -> SoundHeader | None:
    """`None` for a file that libsndfile cannot open, or whose length it could only guess."""
    from soundfile import LibsndfileError

    head, tags = blob.read(0, 64), 0
    if head[:3] == b"ID3" and len(head) > 10:
        tags = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))
        head = blob.read(tags, tags + 64)
    # An MP3 states its frames and its bytes in its first frame, or not at all.
    if xing := _XING.match(head):
        if (size := blob.size()) + _MISCOUNTED_BYTES + tags < (stated := tags + int.from_bytes(xing[1])):
            raise cut_short(blob, size, stated)
        if size > stated + _MOST_TRAILING_BYTES:
            return None
    elif not (head[:4].isalpha() or head[:3] in (b"RF6", b".sn")):
        return None
    is_open = False
    try:
        with _sound_file(blob) as file:
            is_open = True
            # A recorder that was stopped short leaves a length of 0.
            if not 0 < file.frames < _UNKNOWN_LENGTH or (file.subtype.startswith("MPEG") and not xing):
                return None
            _require_all_samples(blob, file)
            if not file.seekable():
                return None
            if file.subtype in ("FLOAT", "DOUBLE"):
                file.seek(file.frames // 2)
                _require_scaled(blob, file.read(_SAMPLES_TRIED))
            return SoundHeader(
                file.samplerate,
                file.channels,
                file.frames,
                file.subtype if file.format == "OGG" else file.format,
            )
    except LibsndfileError:
        if is_open:
            raise EOFError("its last samples are missing") from None
        return None


def _require_all_samples(blob: Blob, file: "SoundFile") -> None:
    """Only libsndfile's log tells that it has shortened a sound to fit its file."""
    log = file.extra_info
    for stated, found in (map(int, sizes) for sizes in _SHORTFALL.findall(log)):
        if found + _MISCOUNTED_BYTES < stated < UNSTATED_SIZE:
            raise cut_short(blob, blob.size(), blob.size() + stated - found)
    is_cut = "lacks an end-of-stream bit" in log and "Junk after the last page" in log
    if file.format == "OGG":
        # Each page has the number of its stream, and libsndfile stops at the end of the first.
        tail = blob.read(max(blob.size() - _LONGEST_OGG_PAGE, 0))
        if (last := _LAST_OGG_PAGE.findall(tail)) and last[-1] != blob.read(14, 18):
            raise fault(blob, "holds several Ogg streams, as joined files do. Split it, or encode it again.")
    if file.format == "FLAC":
        file.seek(file.frames - 1)
        is_cut = not len(file.read(1))
    if is_cut:
        raise EOFError("its last samples are missing")


@contextmanager
def _ffmpeg_file(blob: Blob) -> Iterator["InputContainer"]:
    with open_container(
        blob, _DEMUXERS, "sound in a known format such as WAV, FLAC, MP3, Ogg or M4A"
    ) as container:
        if not container.streams.audio:
            raise fault(blob, "has no sound track.")
        take_track(blob, stream := _track(container), "FLAC")
        if (container.format.name, stream.codec_context.codec.name) == ("caf", "alac"):
            # Its last frame holds no padding, but FFmpeg would take off as much as the header names.
            stream.codec_context.options = {"flags2": "+skip_manual"}
        yield container


def _track(container: "InputContainer") -> "AudioStream":
    """The one that a player takes, of a film's languages or a screen recording's sources."""
    return min(
        container.streams.audio,
        key=lambda each: (each.codec_context is None, not each.disposition & each.disposition.default),
    )


def _ffmpeg_header(blob: Blob) -> SoundHeader:
    require_whole_file(blob)
    with _ffmpeg_file(blob) as container:
        return _measured(blob, container)


def _measured(blob: Blob, container: "InputContainer") -> SoundHeader:
    stream = _track(container)
    if not (frames := _next_frames(container, 2)):
        raise fault(blob, "has no samples.")
    if frames[0].format.name.startswith("s64"):
        raise fault(
            blob, "has samples of int64, which have no known full scale. Save them as int16 or floats."
        )
    rate, samples = frames[0].sample_rate, sum(frame.samples for frame in frames)
    tick, origin = float(stream.time_base or 0) * rate, _start_of(frames)
    # Only MP4 states a length that is no estimate.
    if "mp4" in container.format.name and stream.duration:
        samples = round(stream.duration * tick)
    elif _has_exact_times(container):
        ends = [
            round((each.pts + (each.duration or 0)) * tick) for each in container.demux(stream) if each.pts
        ]
        samples = max(ends) - origin if ends else samples
    else:
        with suppress(EOFError):
            for at, frame in _placed(container, _frames(container), origin, samples):
                samples = at + frame.samples
    name = stream.codec_context.codec.canonical_name.upper()
    return SoundHeader(rate, frames[0].layout.nb_channels, samples, name, True, origin / rate)


def _has_exact_times(container: "InputContainer") -> bool:
    """Others count in milliseconds, which are whole only for Opus, and so are decoded from their start."""
    codec, name = (
        _track(container).codec_context.codec.canonical_name,
        container.format.name.partition(",")[0],
    )
    # After a seek in Ogg, FFmpeg gives the frames of FLAC the wrong times.
    return codec == "opus" or (name, codec) == ("ogg", "vorbis") or name in ("mov", "mp3", "flac")


def _next_frames(container: "InputContainer", count: int) -> list["AudioFrame"]:
    packets, frames = container.demux(_track(container)), list["AudioFrame"]()
    while len(frames) < count and (packet := next(packets, None)) is not None:
        frames += _decoded(packet)
    return frames


def _frames(container: "InputContainer") -> Iterator["AudioFrame"]:
    return chain.from_iterable(map(_decoded, container.demux(_track(container))))


def _decoded(packet: "Packet[AudioStream]") -> list["AudioFrame"]:
    import av

    try:
        return packet.decode()
    except av.InvalidDataError:
        if not (data := bytes(packet).lstrip(b"\0")).startswith(_TAGS) and data:
            raise
    # Where MP3 files were joined, their tags take the place of a frame.
    codec = packet.stream.codec_context
    silence = np.zeros((codec.layout.nb_channels, codec.frame_size), np.float32)
    frame = av.AudioFrame.from_ndarray(silence, "fltp", codec.layout.name)
    frame.sample_rate, frame.pts, frame.time_base = codec.sample_rate, packet.pts, packet.time_base
    return [frame]


def _start_of(frames: list["AudioFrame"]) -> int:
    """The time of the first of some frames, in samples, as most of them have it.

    A frame that has lost the encoder's lead-in, or whose neighbour in Vorbis has another length, is a little off.
    Those after a gap are far off, and in an MPEG stream only some have a time.
    """
    passed = accumulate((each.samples for each in frames), initial=0)
    starts = [_time_of(each) - at for each, at in zip(frames, passed, strict=False) if each.pts is not None]
    near = [each for each in starts if not _is_gap(each - starts[0], frames[0].sample_rate)]
    return Counter(near[::-1] or [0]).most_common(1)[0][0]


def _time_of(frame: "AudioFrame") -> int:
    return round((frame.pts or 0) * (frame.time_base or 0) * frame.sample_rate)


def _is_gap(samples: int, rate: int) -> bool:
    return samples > max(_LEAST_GAP_SECONDS * rate, _LEAST_GAP_SAMPLES)


def _placed(
    container: "InputContainer", frames: Iterable["AudioFrame"], origin: int, at: int
) -> Iterator[tuple[int, "AudioFrame"]]:
    """Each frame after the sample at which a player starts it. The first is due `at` samples after `origin`."""
    longest = _LONGEST_GAPS.get(container.format.name.partition(",")[0], 0)
    for frame in frames:
        late = 0 if frame.pts is None else _time_of(frame) - origin - at
        if _is_gap(late, frame.sample_rate) and late <= longest * frame.sample_rate:
            at += late
        yield at, frame
        at += frame.samples


def _ffmpeg_samples(blob: Blob, header: SoundHeader, start: int, stop: int, *, seeks: bool = True) -> Array:
    samples = np.zeros((stop - start, header.channels), np.float32)
    origin, at = round(header.origin * header.rate), 0
    with _ffmpeg_file(blob) as container:
        stream, frames = _track(container), []
        if seeks and (lead_in := start - _LEAD_IN_SECONDS * header.rate) > 0 and _has_exact_times(container):
            origin = _start_of(_next_frames(container, _FRAMES_COMPARED))
            container.seek(int((origin + lead_in) / header.rate / (stream.time_base or 1)), stream=stream)
            frames = _next_frames(container, _FRAMES_COMPARED)
            if not frames or (at := _start_of(frames) - origin) > start:
                # A seek into a gap may land after it.
                return _ffmpeg_samples(blob, header, start, stop, seeks=False)
        # A decoder that has been drained raises it.
        with suppress(EOFError):
            for first, frame in _placed(container, chain(frames, _frames(container)), origin, at):
                if (frame.sample_rate, frame.layout.nb_channels) != (header.rate, header.channels):
                    raise fault(blob, "changes its rate or its channels midway. Encode it again.")
                at = first + frame.samples
                if (low := max(first, start)) < (high := min(at, stop)):
                    values = frame.to_ndarray()
                    values = values.T if frame.format.is_planar else values.reshape(-1, header.channels)
                    samples[low - start : high - start] = _as_float(values[low - first : high - first])
                if at >= stop:
                    break
    # A stated length counts the encoder's padding, which the decoder may drop.
    if stop - at > _LEAD_IN_SECONDS * header.rate:
        raise EOFError(f"it ends after {at / header.rate:.2f} of {header.seconds:.2f} s")
    return samples
