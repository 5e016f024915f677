/* Undoes the row filters of an 8-bit PNG (section 9 of its standard), a whole pixel at a time. */
#include "png.h"

enum { NONE, SUB, UP, AVERAGE, PAETH };

/* Four channels, widened to 16 bits. Those that a pixel lacks are the next one's, and are written again. */
AVX2 static INLINED __m128i pixel_at(const uint8_t *at) {
    int32_t bytes;
    memcpy(&bytes, at, sizeof bytes);
    return _mm_cvtepu8_epi16(_mm_cvtsi32_si128(bytes));
}

/* Paeth's predictor is the neighbour nearest to `left + above - corner`. That is the lower of `left` and
 * `above` if `corner` lies high between them, the higher if it lies low, and else `corner`. Put this way, few
 * steps wait for `left`. */
AVX2 static INLINED __m128i paeth(__m128i left, __m128i above, __m128i corner) {
    const __m128i thrice = _mm_add_epi16(corner, _mm_add_epi16(corner, corner));
    const __m128i pivot = _mm_sub_epi16(_mm_sub_epi16(thrice, above), left);
    const __m128i low = _mm_min_epi16(left, above), high = _mm_max_epi16(left, above);
    return _mm_blendv_epi8(high, _mm_blendv_epi8(low, corner, _mm_cmpgt_epi16(high, pivot)),
                           _mm_cmpgt_epi16(pivot, low));
}

AVX2 static INLINED void add_predictions(int filter, const uint8_t *in, const uint8_t *before,
                                         ptrdiff_t length, int channels, uint8_t *out) {
    __m128i left = _mm_setzero_si128(), corner = left;
    for (ptrdiff_t at = 0; at < length; at += channels) {
        const __m128i above = pixel_at(before + at);
        const __m128i predicted = filter == SUB       ? left
                                  : filter == AVERAGE ? _mm_srli_epi16(_mm_add_epi16(left, above), 1)
                                                      : paeth(left, above, corner);
        /* A sum of bytes wraps round, and leaves the upper halves zero. */
        left = _mm_add_epi8(predicted, pixel_at(in + at));
        corner = above;
        const int32_t bytes = _mm_cvtsi128_si32(_mm_packus_epi16(left, left));
        memcpy(out + at, &bytes, sizeof bytes);
    }
}

/* A pixel's four bytes reach past the end of a row, so they touch only padded copies. */
AVX2 int unfilter_rows(const uint8_t *filtered, ptrdiff_t height, ptrdiff_t length, int channels,
                       uint8_t *out) {
    const ptrdiff_t line = round_up(length + sizeof(int32_t), VECTOR);
    uint8_t *in = calloc(3, line);
    int is_known = in != NULL;
    for (ptrdiff_t y = 0; y < height && is_known; y++, filtered += length + 1) {
        uint8_t *own = in + (1 + y % 2) * line, *before = in + (2 - y % 2) * line;
        memcpy(*filtered == NONE ? own : in, filtered + 1, length);
        switch (*filtered) {
            case NONE: break;
            case UP:
                for (ptrdiff_t at = 0; at < length; at += VECTOR)
                    _mm256_storeu_si256((__m256i *)(own + at),
                                        _mm256_add_epi8(load(in + at), load(before + at)));
                break;
            case SUB: add_predictions(SUB, in, before, length, channels, own); break;
            case AVERAGE: add_predictions(AVERAGE, in, before, length, channels, own); break;
            case PAETH: add_predictions(PAETH, in, before, length, channels, own); break;
            default: is_known = 0;
        }
        memcpy(out + y * length, own, length);
    }
    free(in);
    return is_known;
}
