"""Frozen declarations of what happens to images and to the targets that move with them."""
