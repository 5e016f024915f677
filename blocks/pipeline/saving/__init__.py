"""A fitted pipeline as one JSON file, and back. docs/saving.md describes the format."""
