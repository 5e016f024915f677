"""Writers of tables, by the libraries that users write theirs with."""

import io
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(file, columns, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file, **options)
    return file


def write_tar(file, members):
    """`members` is a dict, or pairs, of names and their bytes or text."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w:gz" if file.name.endswith("gz") else "w") as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            data = data.encode() if isinstance(data, str) else data
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file


def png(level, side=8):
    from PIL import Image

    Image.new("RGB", (side, side), (level, level, level)).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def levels_of(batch):
    """The level of each picture that `png` made."""
    return (batch[:, 0, 0, 0] * 255).round().int().tolist()
