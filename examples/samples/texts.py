"""Texts with their labels."""

from pathlib import Path


def write_reviews(file: Path) -> None:
    rows = [
        "The soup was cold,O B-Negative I-Negative I-Negative",
        "Lovely staff here,B-Positive I-Positive O",
    ]
    file.write_text("\n".join(["content,label", *rows * 10]), encoding="utf-8")


SETS = {"reviews.csv": write_reviews}
