/* A shear, in which each row only slides. It sums in floats, in the order that NumPy does. */
#include "warp.h"

enum { GROUP = 8 };

AVX2 static INLINED __m256i weigh_group(const uint8_t *at, const __m256 weights[SLIDE_TAPS]) {
    __m256 sum = _mm256_setzero_ps();
    UNROLLED for (int tap = 0; tap < SLIDE_TAPS; tap++) {
        const __m256i levels = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(at + tap * RGB)));
        sum = _mm256_add_ps(sum, _mm256_mul_ps(weights[tap], _mm256_cvtepi32_ps(levels)));
    }
    return _mm256_cvtps_epi32(sum);
}

/* Vectors reach past the end of a row, so they touch only padded copies. */
AVX2 int slide_rgb(const Py_buffer *in, const int32_t *starts, const float *weights, const uint8_t fill[RGB],
                   uint8_t *out) {
    const Py_ssize_t width = in->shape[1], length = width * RGB;
    /* A row that slides further than this margin shows only the fill, as it does there. */
    const Py_ssize_t margin = width + SLIDE_TAPS, padded = 2 * margin + width + VECTOR;
    uint8_t *copy = malloc(padded * RGB + length + VECTOR);
    if (!copy) return 0;
    uint8_t *const row = copy + margin * RGB, *const result = copy + padded * RGB;
    for (Py_ssize_t x = 0; x < padded; x++) memcpy(copy + x * RGB, fill, RGB);
    for (Py_ssize_t y = 0; y < in->shape[0]; y++) {
        memcpy(row, (const uint8_t *)in->buf + y * in->strides[0], length);
        const uint8_t *first = row + clamp(starts[y], -margin, width) * RGB;
        __m256 own[SLIDE_TAPS];
        for (int tap = 0; tap < SLIDE_TAPS; tap++) own[tap] = _mm256_set1_ps(weights[y * SLIDE_TAPS + tap]);
        for (Py_ssize_t at = 0; at < length; at += 2 * GROUP) {
            const __m256i mixed =
                _mm256_packs_epi32(weigh_group(first + at, own), weigh_group(first + at + GROUP, own));
            const __m256i words = _mm256_permute4x64_epi64(mixed, _MM_SHUFFLE(3, 1, 2, 0));
            _mm_storeu_si128((__m128i *)(result + at), _mm_packus_epi16(_mm256_castsi256_si128(words),
                                                                        _mm256_extracti128_si256(words, 1)));
        }
        memcpy(out + y * length, result, length);
    }
    free(copy);
    return 1;
}
