"""Made-up sounds, and videos whose frames show their own number."""

from fractions import Fraction

import av
import numpy as np
import soundfile

from blocks import DataBlock, IndexSplitter

BITS = 10
_FFMPEG_SOUNDS = {".m4a": "aac", ".webm": "libopus", ".aac": "aac"}


def alone(block, items, *, train=False, item_tfms=None, batch_tfms=None, **options):
    """A loader that gives `items` in order and in one batch: as for validation, or with training's draws."""
    declared = DataBlock(block, splitter=IndexSplitter([]), item_tfms=item_tfms, batch_tfms=batch_tfms)
    defaults = {"bs": len(items), "shuffle": False, "seed": 0, "device": "cpu", "num_workers": 0}
    dls = declared.dataloaders(items, **defaults | options)
    return dls.train if train else dls.test_dl(items)


def tone(hz, rate, seconds=0.5, level=0.5):
    return (level * np.sin(2 * np.pi * hz * np.arange(round(rate * seconds)) / rate)).astype(np.float32)


def write_sound(file, samples, rate, subtype=None, *, codec=None, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    if (codec := codec or _FFMPEG_SOUNDS.get(file.suffix)) is None:
        soundfile.write(file, samples, rate, subtype)
        return file
    with av.open(file, "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        stream.bit_rate = 64_000
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return file


def numbered(number, height=48, width=80):
    """Its bits as bars in the top half, lowest on the left. Below them, red on the left and blue on the right."""
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[: height // 2] = (255 * (number >> (np.arange(width) * BITS // width) & 1))[:, None]
    pixels[height // 2 :, : width // 2], pixels[height // 2 :, width // 2 :] = (200, 40, 40), (40, 40, 200)
    return pixels


def numbers_in(clips):
    """The number of each frame of `[..., C, H, W]`."""
    height, width = clips.shape[-2:]
    bars = clips[..., 1, height // 4, ((np.arange(BITS) + 0.5) * width / BITS).astype(int)] > 0.5
    return (bars.numpy() << np.arange(BITS)).sum(axis=-1).tolist()


def write_video(file, frames, rate=10, codec="libx264", *, times=None, prepare=None, muxer=None, **options):
    """`frames` is their count, or their pixels. `times` has each one's milliseconds."""
    frames = list(map(numbered, range(frames))) if isinstance(frames, int) else frames
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(file, "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, rate=rate, options={"g": "12"} | options)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.thread_count = "yuvj420p" if codec == "mjpeg" else "yuv420p", 1
        if times:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        colours = {
            "dst_color_range": stream.color_range,
            "dst_colorspace": {1: "ITU709", 9: "BT2020"}.get(stream.colorspace),
        }
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24").reformat(
                format=stream.pix_fmt, threads=1, **colours
            )
            frame.pts = times[number] if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file


def cut(file, share=0.6):
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])
    return file
