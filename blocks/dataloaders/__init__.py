"""The objects that users get. They only delegate: to `pipeline` for samples, and to `loader` for epochs."""

from blocks.dataloaders.dataloaders import DataLoaders

__all__ = ["DataLoaders"]
