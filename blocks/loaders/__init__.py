"""The public loaders, which only delegate to the layers below."""
