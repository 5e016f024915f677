"""Sounds and videos in a folder for each class."""

import wave
from pathlib import Path

import numpy as np

RATE = 22050


def write_sounds(folder: Path) -> None:
    """Two classes of fading tones of unequal length, and a table of their transcripts."""
    rows = ["file,text"]
    for label, hz in (("bell", 700), ("drum", 40)):
        (folder / label).mkdir(parents=True)
        for number in range(6):
            seconds = np.arange(round(RATE * (0.7 + number / 10))) / RATE
            sound = np.sin(2 * np.pi * (hz + number) * seconds) * np.geomspace(0.5, hz / 6000, len(seconds))
            with wave.open(str(folder / label / f"{number}.wav"), "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes((sound * 32767).astype("<i2").tobytes())
            rows.append(f"{label}/{number}.wav,A {label} sounds.")
    (folder / "transcripts.csv").write_text("\n".join(rows), encoding="utf-8")


def write_videos(folder: Path) -> None:
    """Two classes of videos of a square that moves up or down."""
    import av

    for label, direction in (("falls", 1), ("rises", -1)):
        (folder / label).mkdir(parents=True)
        for number in range(4):
            frames = np.full((20, 64, 64, 3), (30, 60 + 40 * number, 140), np.uint8)
            for step, frame in enumerate(frames):
                frame[6 + 2 * step : 18 + 2 * step, 10 + 10 * number : 22 + 10 * number] = 255
            with av.open(folder / label / f"{number}.mp4", "w") as container:
                stream = container.add_stream("libx264", rate=10, width=64, height=64)
                for frame in frames[::direction]:
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
                container.mux(stream.encode())


SETS = {"sounds": write_sounds, "videos": write_videos}
