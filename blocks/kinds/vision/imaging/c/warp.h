#pragma once

#include <Python.h>

#include "floats.h"

enum { WARP_GROUP = 8 };

/* OpenCV's numbers. */
typedef enum { CONSTANT, REPLICATE, REFLECT } Border;

typedef struct {
    int top, bottom, left, right;
    Border border;
    uint8_t fill[RGB + 1];
} Padding;

/* `matrix` takes `(column, row, 1)` of an output pixel to the same in the padded input. The width of `floats`
 * is whole groups. Returns 0 to decline: where a pixel lies beyond the padding, or when out of memory. */
PRIVATE int warp_rgb(const Py_buffer *in, const Padding *padding, const float matrix[3][3],
                     const Floats *floats);
