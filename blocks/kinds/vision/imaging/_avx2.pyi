from blocks.core.types import Array, Size

def decode_jpeg(
    file: bytes, factor: int, out: Array, top: int = 0, bottom: int = ..., left: int = 0, right: int = ..., /
) -> bool: ...
def unfilter_png(rows: bytes, out: Array, /) -> bool: ...
def resize(
    pixels: Array,
    out: Array,
    step_down: float,
    step_across: float,
    is_cubic: bool = False,
    is_mirrored: bool = False,
    tables: Array | None = None,
    whole_size: Size = ...,
    corner: tuple[int, int] = (0, 0),
    /,
) -> None: ...
def warp(
    pixels: Array,
    matrix: list[list[float]],
    margins: list[int],
    border: int,
    fill: tuple[int, ...],
    tables: Array,
    out: Array,
    /,
) -> bool: ...
def slide_rows(
    pixels: Array, starts: Array, weights: Array, fill: tuple[int, ...], out: Array, /
) -> None: ...
def look_up(pixels: Array, tables: Array, out: Array, /) -> None: ...
