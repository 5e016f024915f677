/* From bytes to planes of floats, each channel through a table of its own. */
#pragma once

#include "common.h"

enum { LEVELS = 256 };

typedef struct {
    const float *tables;
    float *out;
    ptrdiff_t channels, height, width;
} Floats;

/* `step` and `channel_step` are the strides of `row`. Call `finish_floats` after the last row. */
PRIVATE void write_floats(const Floats *floats, ptrdiff_t y, const uint8_t *row, ptrdiff_t step,
                          ptrdiff_t channel_step);

/* Other threads may not see the stores that went past the cache until this is done. */
static inline void finish_floats(void) { _mm_sfence(); }
