"""A pipeline bound to rows. It holds no position, thread or generator."""

from blocks.dataset.dataset import Dataset, Role
from blocks.dataset.staged import Staged
from blocks.dataset.table import Table

__all__ = ["Dataset", "Role", "Staged", "Table"]
