"""Sounds and videos in a folder for each class."""

import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

RATE = 22050
BALLS = ("#e4572e", "#f3a712", "#7b4fc9", "#1f6feb")


def _sound(label: str, take: int) -> NDArray[np.float64]:
    seconds = np.arange(round(RATE * (0.9 + take / 10))) / RATE
    angles, since_beat = 2 * np.pi * (1 + take / 20) * seconds, seconds % (0.25 + take / 50)
    if label == "bell":
        overtones = [np.sin(600 * each * angles) * np.exp(-2 * each * seconds) for each in (1, 2, 2.8, 5.4)]
        return np.asarray(np.mean(overtones, axis=0))
    if label == "bird":
        loudness = np.sin(np.pi * np.minimum(since_beat / 0.15, 1)) ** 2
        return np.asarray(0.4 * loudness * np.sin(2 * np.pi * (1800 + 9000 * since_beat) * since_beat))
    noise = np.random.default_rng(take).uniform(-0.3, 0.3, len(seconds))
    return np.asarray((0.6 * np.sin(90 * angles) + noise) * np.exp(-25 * since_beat))


def write_sounds(folder: Path) -> None:
    """Bells, birds and drums of unequal length, and a table of their transcripts."""
    rows = ["file,text"]
    for label, verb in (("bell", "rings"), ("bird", "sings"), ("drum", "beats")):
        (folder / label).mkdir(parents=True)
        for take in range(5):
            with wave.open(str(folder / label / f"{take}.wav"), "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes((_sound(label, take) * 32767).astype("<i2").tobytes())
            rows.append(f"{label}/{take}.wav,A {label} {verb}.")
    (folder / "transcripts.csv").write_text("\n".join(rows), encoding="utf-8")


def _frame(x: float, height: float, take: int) -> Image.Image:
    frame = Image.new("RGB", (96, 96), (150 + 12 * take, 200 + 7 * take, 245))
    draw, bottom = ImageDraw.Draw(frame), 82 - height
    draw.ellipse((10 + 18 * take, 8, 24 + 18 * take, 22), "#fff6c2")
    draw.rectangle((0, 74, 96, 96), "#6aa84f")
    draw.ellipse((x - 8, 80, x + 8, 85), "#4c7d38")
    draw.ellipse((x - 9, bottom - 18, x + 9, bottom), BALLS[take])
    return frame


def write_videos(folder: Path) -> None:
    """Two seconds each of a ball that bounces or rolls across a lawn."""
    import av

    for label, leap in (("bounces", 50), ("rolls", 0)):
        (folder / label).mkdir(parents=True)
        for take in range(len(BALLS)):
            places = np.linspace(10, 86, 20)[:: (-1) ** take]
            with av.open(folder / label / f"{take}.mp4", "w") as container:
                stream = container.add_stream("libx264", rate=10, width=96, height=96, options={"crf": "12"})
                for step, x in enumerate(places):
                    frame = _frame(x, leap * abs(np.cos(step / 3 + take)), take)
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), "rgb24")))
                container.mux(stream.encode())


SETS = {"sounds": write_sounds, "videos": write_videos}
