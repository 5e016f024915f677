"""Sounds: files and arrays at any rate, as waveforms, spectrograms or the features of a trained model."""
