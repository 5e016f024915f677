"""Files, tables and arrays to PyTorch batches, from one declaration."""

from blocks.core.errors import BlocksError, DataError, DataWarning
from blocks.fields.block import Block

__all__ = [
    "Block",
    "BlocksError",
    "DataError",
    "DataWarning",
]
