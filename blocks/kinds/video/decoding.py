"""A video file's header, the times of its frames, and the frames themselves: upright, in RGB, at a wanted size.

A stamp is a frame's time in the file's own ticks. Frames are found by their stamps and never by counting, since
phones vary their rate.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, dropwhile, groupby, islice
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from blocks.core.types import Array, Ints, Size
from blocks.io.blob import Blob
from blocks.io.media import VIDEO_DEMUXERS, fault, open_container, require_whole_file, take_track
from blocks.kinds.vision.imaging.kernels import orient

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.container import InputContainer
    from av.packet import PacketSideData
    from av.video.reformatter import VideoReformatter
    from av.video.stream import VideoStream

# No codec stores a frame further than this many packets from its place in time.
_REORDERED = 32
_FAR_SECONDS = 10**7
# These state how long each frame lasts.
_MPEG_CODECS = ("mpeg1video", "mpeg2video")
_REPACK = "Repack it, which loses nothing: ffmpeg -i FILE -c copy FILE.mkv"
# FFmpeg's own limit, past which it takes a gap in a transport stream for a new clock.
_LONGEST_GAP_SECONDS = 10
# FFmpeg's numbers for the two curves of high dynamic range, and for a P-frame.
_PQ, _HLG = 16, 18
_PREDICTED = 2
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
# ITU-R BT.2408 shows plain white at this many cd/m² in such a video.
_WHITE = 203


class VideoHeader(NamedTuple):
    size: Size
    """As it is shown: upright, and with square pixels."""
    tick: float
    """In seconds."""
    first: int
    last: int
    step: float
    """The usual ticks from one frame to the next."""
    codec: str
    turn: tuple[int, int, int] = (0, 0, 0)
    """Whether the axes swap, and then whether the rows and the columns are reversed."""
    is_counted: bool = False
    """Whether the stamps go by the order in which frames are stored, as in AVI, though they are shown in another."""
    origin: float = 0.0
    """The second on its file's clock from which the stamps count."""

    @property
    def seconds(self) -> float:
        return (self.last + self.step - self.first) * self.tick


class VideoFile:
    """An open file's main video track. It serves one thread."""

    def __init__(self, blob: Blob, container: "InputContainer") -> None:
        tracks = [
            each for each in container.streams.video if not each.disposition & each.disposition.attached_pic
        ]
        if not tracks:
            raise fault(blob, "has no video track.")
        self._blob, self._container, self._stream = blob, container, min(tracks, key=_unlikeliness)
        take_track(blob, self._stream, "H.264")
        self._codec = self._stream.codec_context
        # The loader's workers share out the cores.
        self._codec.thread_count = 1
        self._tick = float(self._stream.time_base or 1)
        self._palette: PacketSideData | None = None
        self._is_avi, self._is_mpeg, self._is_transport = (
            container.format.name == name for name in ("avi", "mpeg", "mpegts")
        )
        if self._is_mpeg and self._codec.name not in _MPEG_CODECS:
            raise fault(blob, f"is an MPEG stream whose frames cannot be found by time. {_REPACK}")

    def header(self, max_pixels: int) -> VideoHeader:
        require_pixels(self._blob, (self._codec.height, self._codec.width), max_pixels)
        head = list(islice(self._packets(), 2 * _REORDERED))
        frames = (frame for packet in (*head, None) for frame in self._codec.decode(packet))
        if (frame := next(frames, None)) is None:
            raise fault(self._blob, "has no frames.")
        require_pixels(self._blob, (frame.height, frame.width), max_pixels)
        is_counted = self._is_mpeg or (self._is_avi and bool(self._codec.has_b_frames))
        first = min(_shown(head)) if is_counted else frame.pts or 0
        stamps = np.unique([each for each in _shown(head) if each >= first] or [first])
        last, far = int(stamps[-1]), first + int(_FAR_SECONDS / self._tick)
        if self._is_transport:
            last = self._last_of_stream()
        elif len(head) == 2 * _REORDERED:
            last = max(_shown(self._from(far)), default=None) or max(_shown(self._from(first)))
        step = float(np.median(np.diff(stamps))) if len(stamps) > 1 else float(head[0].duration or 1)
        turn = _turn_of(frame)
        aspect = self._stream.sample_aspect_ratio or self._codec.sample_aspect_ratio or 1
        height, width = frame.height, max(round(frame.width * aspect), 1)
        size = (width, height) if turn[0] else (height, width)
        require_pixels(self._blob, size, max_pixels)
        origin = (self._stream.start_time or 0) * self._tick if self._is_mpeg else 0.0
        return VideoHeader(
            size, self._tick, first, last, step, self._codec.codec.canonical_name, turn, is_counted, origin
        )

    def _last_of_stream(self) -> int:
        """A transport stream has no index, and its clock may start anew wherever two recordings were joined."""
        stamps = np.array([(each.dts or 0, each.pts or 0) for each in self._from_start()])
        gaps = np.diff(stamps[:, 0]) * self._tick
        if ((gaps < 0) | (gaps > _LONGEST_GAP_SECONDS)).any():
            raise fault(
                self._blob, f"is an MPEG stream whose clock jumps, as in joined recordings. {_REPACK}"
            )
        return int(stamps[:, 1].max())

    def timeline(self, header: VideoHeader, start: float, stop: float) -> Ints:
        """`[N, 2]`: the stamp of every frame that shows from `start` to `stop`, and of the key frame it needs."""
        stamps, keys, beyond = [header.first], [], 0
        for packet in self._from(int(start)):
            stamp = packet.pts or 0
            keys += [stamp] * packet.is_keyframe
            if stamp <= stop:
                stamps += [stamp] * (stamp > header.first and not packet.is_discard)
            elif (beyond := beyond + 1) > _REORDERED:
                break
        shown, starts = (
            np.unique(stamps),
            np.unique([header.first] if header.is_counted or not keys else keys),
        )
        return np.stack([shown, starts[(np.searchsorted(starts, shown, "right") - 1).clip(min=0)]], axis=1)

    def frames(self, header: VideoHeader, wanted: Collection[tuple[int, int]], size: Size) -> Iterator[Array]:
        """`[H, W, 3]` for each of some rows of the `timeline`, in the order of their stamps."""
        from av.video.reformatter import VideoReformatter

        reformatter = VideoReformatter()
        # In HEVC a frame that is marked as needed by no other may still serve another temporal layer.
        # A camcorder's stream has a packet for each field, of which every other gives a frame.
        skips = header.codec == "h264" and not (header.is_counted or self._is_transport)
        for key, group in groupby(sorted(wanted), itemgetter(1)):
            pending = deque(stamp for stamp, _ in group)
            earlier: VideoFrame | None = None
            decoded = self._decoded(header, key, set(pending) if skips else None)
            head = list(islice(decoded, 1))
            # Live encoders mark frames as keys that only begin to refresh the picture, and lean on earlier ones.
            if key > header.first and not (head and head[0][0] <= key and head[0][1].pict_type != _PREDICTED):
                rest = [(stamp, header.first) for stamp, _ in wanted if stamp >= pending[0]]
                yield from self.frames(header, rest, size)
                return
            for stamp, frame in chain(head, decoded, [(pending[-1] + 1, None)]):
                while pending and pending[0] <= stamp:
                    # Older codecs have packets that give no frame, and stand for the one before.
                    if (shown := frame if pending[0] == stamp else None if skips else earlier) is None:
                        raise EOFError(
                            f"the frame at {(pending[0] - header.first) * header.tick:.2f} s is missing"
                        )
                    pending.popleft()
                    yield _pixels(shown, header, size, reformatter)
                if not pending:
                    break
                earlier = frame

    def count_frames(self, header: VideoHeader) -> int:
        """By decoding them all, which raises for any damage."""
        return sum(1 for _ in self._decoded(header, header.first, None))

    def _decoded(
        self, header: VideoHeader, key: int, only: set[int] | None
    ) -> Iterator[tuple[int, "VideoFrame"]]:
        """Frames and their stamps, from a key frame on. Outside `only`, those that no other needs are skipped."""
        stored: deque[int] = deque()
        for packet in chain(self._from(key), [None]):
            if packet is not None:
                stored += [packet.pts or 0] * header.is_counted
                if only is not None:
                    self._codec.skip_frame = "DEFAULT" if packet.pts in only else "NONREF"
            for frame in self._codec.decode(packet):
                # FFmpeg paints over damage.
                if frame.is_corrupt:
                    raise ValueError("a frame cannot be decoded")
                yield stored.popleft() if stored else frame.pts or 0, frame

    def _packets(self) -> Iterator["Packet[VideoStream]"]:
        time, packets = 0, self._container.demux(self._stream)
        # A transport stream may start anywhere, and so may a seek in it.
        for packet in dropwhile(lambda each: self._is_transport and not each.is_keyframe, packets):
            if self._is_avi:
                packet.pts = packet.dts
            elif self._is_mpeg:
                # Only some of its frames have a time, and FFmpeg's guess at the others depends on where it starts.
                packet.pts, time = time, time + (packet.duration or 0)
            # Segments that were joined only break a transport stream's count. Its true damage shows in decoding.
            if packet.is_corrupt and not self._is_transport:
                raise EOFError("a frame is not whole")
            if packet.size and packet.pts is not None:
                yield self._with_palette(packet)

    def _with_palette(self, packet: "Packet[VideoStream]") -> "Packet[VideoStream]":
        """A container's palette comes only with the first packet that is read, which may never be decoded."""
        if packet.has_sidedata("palette"):
            earlier, self._palette = self._palette, packet.get_sidedata("palette")
            if earlier is not None and bytes(earlier) != bytes(self._palette):
                raise fault(self._blob, "changes its palette midway. Encode it again, such as in H.264.")
        elif self._palette is not None:
            packet.set_sidedata(self._palette)
        return packet

    def _from_start(self) -> Iterator["Packet[VideoStream]"]:
        """For MPEG streams, whose start a seek by time may miss."""
        self._container.seek(0, unsupported_byte_offset=True)
        self._codec.flush_buffers()
        return self._packets()

    def _from(self, stamp: int) -> Iterator["Packet[VideoStream]"]:
        """The packets from a key frame that shows no later than `stamp`, or else from the first."""
        import av

        # A seek would drop the packet that holds the palette. QuickTime adds 32 to the depth of greys.
        if self._palette is None and 0 < self._codec.bits_per_coded_sample % 32 <= 8:
            next(self._packets(), None)
        back, earliest = 0, min(self._stream.start_time or 0, stamp)
        while True:
            if self._is_mpeg or (self._is_transport and stamp - back <= earliest):
                return self._from_start()
            # A seek goes by when frames are decoded, so it may land on one that is shown too late.
            with suppress(av.FFmpegError):
                self._container.seek(max(stamp - back, earliest), stream=self._stream)
            self._codec.flush_buffers()
            packets = self._packets()
            first = next(packets, None)
            if (first is not None and (first.pts or 0) <= stamp) or stamp - back <= earliest:
                return chain([first] if first is not None else [], packets)
            back = 4 * back or max(round(0.1 / self._tick), 1)


@contextmanager
def open_video(blob: Blob) -> Iterator[VideoFile]:
    wanted = "video in a known format such as MP4, MOV, WebM, MKV or AVI"
    with open_container(blob, VIDEO_DEMUXERS, wanted) as container:
        yield VideoFile(blob, container)


def read_header(blob: Blob, max_pixels: int) -> VideoHeader:
    require_whole_file(blob)
    with open_video(blob) as file:
        return file.header(max_pixels)


def require_pixels(blob: Blob, size: Size, max_pixels: int) -> None:
    if (count := size[0] * size[1]) > max_pixels:
        raise fault(
            blob,
            f"has frames of {size[1]} x {size[0]} pixels, over the limit of {max_pixels:,}. If that is right, pass "
            f"max_pixels={count}.",
        )


def _unlikeliness(track: "VideoStream") -> tuple[bool, bool, bool]:
    """A thumbnail may come first, and not be marked as one. Only some containers count a track's frames."""
    is_pictures = getattr(track.codec_context, "name", None) in ("mjpeg", "png")
    return track.frames == 1, is_pictures, not track.disposition & track.disposition.default


def _shown(packets: Iterable["Packet[VideoStream]"]) -> Iterator[int]:
    """An edit may hide frames that others need."""
    return (packet.pts or 0 for packet in packets if not packet.is_discard)


def _turn_of(frame: "VideoFrame") -> tuple[int, int, int]:
    if (stated := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 0, 0, 0
    # A stored (x, y) shows at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(stated), np.int32)[:5].tolist()
    return (1, int(b < 0), int(c < 0)) if abs(b) > abs(a) else (0, int(d < 0), int(a < 0))


def _pixels(frame: "VideoFrame", header: VideoHeader, size: Size, reformatter: "VideoReformatter") -> Array:
    height, width = size[::-1] if header.turn[0] else size
    is_hdr = frame.color_trc in (_PQ, _HLG)
    # The frame says which matrix and range its colours are in.
    pixels = reformatter.reformat(
        frame, width, height, "rgb48le" if is_hdr else "rgb24", threads=1
    ).to_ndarray()
    return orient(
        _tone_mapped(pixels, frame.color_trc) if is_hdr else np.ascontiguousarray(pixels), *header.turn
    )


def _tone_mapped(pixels: Array, curve: int) -> Array:
    """High dynamic range as an ordinary screen shows it. FFmpeg's own way takes seconds to set up for each clip."""
    light = (_light(curve)[pixels] @ _BT2020_TO_BT709.T).clip(min=0)
    rolled_off = np.where(light < 0.5, light, 0.5 + np.tanh(2 * light - 1) / 2)
    levels: Array = np.rint(255 * rolled_off ** (1 / 2.4)).astype(np.uint8)
    return levels


@cache
def _light(curve: int) -> Array:
    """For each value of 16 bits, the light that ITU-R BT.2100 gives it, where white is 1."""
    signal = np.linspace(0, 1, 1 << 16)
    if curve == _HLG:
        scene = np.where(
            signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
        nits = 1000 * scene**1.2
    else:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * ((root - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * root)) ** (
            1 / 0.1593017578125
        )
    light: Array = (nits / _WHITE).astype(np.float32)
    return light
