#pragma once

#include <Python.h>

#include "common.h"

/* OpenCV's numbers. */
typedef enum { CONSTANT, REPLICATE, REFLECT } Border;

/* Puts RGB pixels into `out` at `top` and `left`, as opaque RGBA, and fills the rest. */
PRIVATE void pad_as_rgba(const Py_buffer *in, const Py_buffer *out, Py_ssize_t top, Py_ssize_t left, Border border,
                         const uint8_t fill[RGB + 1]);
