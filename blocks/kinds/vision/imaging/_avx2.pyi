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
def pad(
    pixels: Array, out: Array, top: int, left: int, border: int, fill: tuple[int, int, int], /
) -> None: ...
def look_up(pixels: Array, tables: Array, out: Array, /) -> None: ...
