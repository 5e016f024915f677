"""Pixels on the CPU: headers, decoding, resampling and the cache."""
