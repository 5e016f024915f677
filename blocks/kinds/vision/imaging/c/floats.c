#include "floats.h"

enum { GROUP = 8, LEAST_STREAMED_PIXELS = 128 * 128 };

AVX2 static INLINED __m256 look_up_group(const float *table, const uint8_t *level, ptrdiff_t step) {
#define AT(x) _mm256_broadcast_ss(table + level[(x) * step])
    const __m256 left =
        _mm256_blend_ps(_mm256_blend_ps(AT(0), AT(1), 0x02), _mm256_blend_ps(AT(2), AT(3), 0x08), 0x0c);
    const __m256 right =
        _mm256_blend_ps(_mm256_blend_ps(AT(4), AT(5), 0x20), _mm256_blend_ps(AT(6), AT(7), 0x80), 0xc0);
#undef AT
    return _mm256_blend_ps(left, right, 0xf0);
}

AVX2 static INLINED void write_row(const float *table, const uint8_t *row, ptrdiff_t step, ptrdiff_t width,
                                   int streams, float *out) {
    ptrdiff_t x = 0;
    for (; x + GROUP <= width; x += GROUP) {
        const __m256 group = look_up_group(table, row + x * step, step);
        if (streams)
            _mm256_stream_ps(out + x, group);
        else
            _mm256_storeu_ps(out + x, group);
    }
    for (; x < width; x++) out[x] = table[row[x * step]];
}

AVX2 void write_floats(const Floats *floats, ptrdiff_t y, const uint8_t *row, ptrdiff_t step,
                       ptrdiff_t channel_step) {
    const ptrdiff_t width = floats->width, area = floats->height * width;
    /* A batch of such pictures is larger than the cache, which would first read every line that is written.
     */
    const int streams =
        area >= LEAST_STREAMED_PIXELS && width % GROUP == 0 && (uintptr_t)floats->out % VECTOR == 0;
    for (ptrdiff_t channel = 0; channel < floats->channels; channel++) {
        const float *table = floats->tables + channel * LEVELS;
        const uint8_t *own = row + channel * channel_step;
        float *out = floats->out + channel * area + y * width;
        /* With a constant step, the usual cases need no arithmetic for their addresses. */
        if (step == RGB)
            write_row(table, own, RGB, width, streams, out);
        else if (step == RGB + 1)
            write_row(table, own, RGB + 1, width, streams, out);
        else
            write_row(table, own, step, width, streams, out);
    }
}
