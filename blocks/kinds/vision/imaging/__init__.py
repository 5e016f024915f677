"""Pixels on the CPU: headers, decoding and resampling."""
