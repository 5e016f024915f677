"""Bytes and files: listing, reading and caching them."""
