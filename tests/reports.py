"""Data for checks, and ways to look into what they report."""

import json

import numpy as np
from PIL import Image

from blocks.cli import main


def save_noise(file, seed, size=(48, 32)):
    """A picture that no other seed gives."""
    file.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file)
    return file


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])


def as_dict(report):
    return json.loads(report.to_json())


def command(capsys, *arguments):
    """The exit status and the JSON of `blocks check`."""
    status = main(["check", *map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


def cases(report, severity, words):
    """The cases, as one text, of the findings that have `words` in their headline. There must be one."""
    found = [
        each for each in report["findings"] if each["severity"] == severity and words in each["headline"]
    ]
    assert found, report["findings"]
    return "\n".join(case for each in found for case in each["cases"])


def facts(report):
    return {name: value for section in report["sections"] for name, value in section["facts"].items()}


def chart(report, title):
    """From each label to its counts."""
    (found,) = (
        each for section in report["sections"] for each in section["charts"] if each["title"] == title
    )
    return dict(zip(found["labels"], zip(*found["series"].values(), strict=True), strict=True))


def run_code(report):
    """The names that the printed code defines."""
    names = {}
    exec(report["code"], names)
    return names
