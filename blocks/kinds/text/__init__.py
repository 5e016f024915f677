"""Texts, their tokens and their tags."""
