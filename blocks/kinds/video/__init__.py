"""Videos: clips from files and from folders of frames, under the transforms of images."""
