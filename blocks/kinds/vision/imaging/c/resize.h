#pragma once

#include <Python.h>

#include "floats.h"

/* What is done along the rows or the columns. */
typedef struct {
    double step;             /* The input pixels per output pixel. */
    Py_ssize_t outputs;      /* Of the whole picture. */
    Py_ssize_t start, count; /* Those that are wanted. */
    int is_reversed;         /* Only columns can be. */
} Axis;

/* The result goes to `floats` if they are given, and else to `out`. Returns 0 when out of memory. */
PRIVATE int resize_rgb(const Py_buffer *in, Axis down, Axis across, int is_cubic, uint8_t *out,
                       const Floats *floats);
