"""Writes the data sets that the manual's examples load."""

import argparse
from pathlib import Path

from examples.samples import SETS

parser = argparse.ArgumentParser(prog="python -m examples.samples", description=__doc__)
parser.add_argument("names", nargs="+", choices=SETS, metavar="NAME", help=", ".join(SETS))
parser.add_argument(
    "--into", type=Path, default=Path(), help="the folder to write them in (default: this one)"
)
arguments = parser.parse_args()
paths = {name: arguments.into / name for name in arguments.names}
if taken := [str(path) for path in paths.values() if path.exists()]:
    parser.error(f"{', '.join(taken)} would be overwritten. Name another folder with --into.")
arguments.into.mkdir(parents=True, exist_ok=True)
for name, path in paths.items():
    SETS[name](path)
    print(f"Wrote {path}")
