#pragma once

#include <Python.h>

#include "common.h"

/* A step is the input pixels per output pixel. Returns 0 when out of memory. */
PRIVATE int resize_rgb(const Py_buffer *in, const Py_buffer *out, double step_down, double step_across,
                       int is_cubic);
