"""Showing people what their data holds."""
