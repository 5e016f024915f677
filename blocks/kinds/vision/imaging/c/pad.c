/* The input of a warp, in one pass where OpenCV takes two. */
#include "pad.h"

enum { RGBA = RGB + 1, GROUP = 4, LOADED = 16 };

/* The place in a picture of `length` that shows at `at`, or -1 for the fill. */
static inline Py_ssize_t shown_at(Py_ssize_t at, Py_ssize_t length, Border border) {
    if (at >= 0 && at < length) return at;
    if (border != REFLECT) return border == CONSTANT ? -1 : clamp(at, 0, length - 1);
    while (at < 0 || at >= length) at = (at < 0 ? -1 : 2 * length - 1) - at;
    return at;
}

AVX2 static void add_alpha(const uint8_t *row, Py_ssize_t width, uint8_t *out) {
    const __m128i with_gaps = _mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1);
    const __m128i opaque = _mm_slli_epi32(_mm_set1_epi32(UINT8_MAX), 8 * RGB);
    Py_ssize_t x = 0;
    for (; x * RGB + LOADED <= width * RGB; x += GROUP) {
        const __m128i pixels = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)(row + x * RGB)), with_gaps);
        _mm_storeu_si128((__m128i *)(out + x * RGBA), _mm_or_si128(pixels, opaque));
    }
    for (; x < width; x++) {
        memcpy(out + x * RGBA, row + x * RGB, RGB);
        out[x * RGBA + RGB] = UINT8_MAX;
    }
}

static inline void fill_margin(uint8_t *row, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t width, Border border,
                               const uint8_t fill[RGBA]) {
    for (Py_ssize_t x = start; x < stop; x++)
        memcpy(row + x * RGBA, border == CONSTANT ? fill : row + shown_at(x, width, border) * RGBA, RGBA);
}

void pad_as_rgba(const Py_buffer *in, const Py_buffer *out, Py_ssize_t top, Py_ssize_t left, Border border,
                 const uint8_t fill[RGBA]) {
    const Py_ssize_t height = in->shape[0], width = in->shape[1], line = out->shape[1] * RGBA;
    const uint8_t *const pixels = in->buf;
    uint8_t *const first_row = (uint8_t *)out->buf + top * line;
    for (Py_ssize_t y = 0; y < height; y++) {
        if (y + ROWS_AHEAD < height) prefetch(pixels + (y + ROWS_AHEAD) * in->strides[0], width * RGB);
        uint8_t *row = first_row + y * line + left * RGBA;
        add_alpha(pixels + y * in->strides[0], width, row);
        fill_margin(row, -left, 0, width, border, fill);
        fill_margin(row, width, out->shape[1] - left, width, border, fill);
    }
    for (Py_ssize_t y = -top; y < out->shape[0] - top; y++) {
        const Py_ssize_t shown = shown_at(y, height, border);
        if (shown < 0)
            fill_margin(first_row + y * line, 0, out->shape[1], 0, CONSTANT, fill);
        else if (shown != y)
            memcpy(first_row + y * line, first_row + shown * line, line);
    }
}
