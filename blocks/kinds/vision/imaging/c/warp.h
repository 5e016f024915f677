#pragma once

#include <Python.h>

#include "floats.h"

enum { WARP_GROUP = 8, SLIDE_TAPS = 4 };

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

/* Output pixel `x` of a row is the sum of four `weights` times those from `x + start` on, with `fill` beyond
 * the row. Each row has its own start and weights. Returns 0 when out of memory. */
PRIVATE int slide_rgb(const Py_buffer *in, const int32_t *starts, const float *weights,
                      const uint8_t fill[RGB], uint8_t *out);
