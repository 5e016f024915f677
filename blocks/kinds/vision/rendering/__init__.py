"""Turns transforms and their draws into pixels, in the workers or on a device."""
