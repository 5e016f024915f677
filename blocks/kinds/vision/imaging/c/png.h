#pragma once

#include "common.h"

/* `filtered` has `height` rows, each a filter's number and `length` bytes. A pixel has 1 to 4 `channels`.
 * Returns 0 for an unknown filter, or when out of memory. */
PRIVATE int unfilter_rows(const uint8_t *filtered, ptrdiff_t height, ptrdiff_t length, int channels,
                          uint8_t *out);
