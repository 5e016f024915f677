/* From rows of YCbCr to a row of RGB, with libjpeg's rounding. The rows are padded by a vector each side. */
#include "jpeg.h"

AVX2 static inline __m256i widened(const uint8_t *at) {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)at));
}

AVX2 static inline __m256i three_to_one(__m256i major, __m256i minor) {
    return _mm256_add_epi16(_mm256_add_epi16(major, major), _mm256_add_epi16(major, minor));
}

/* Doubles the width. Along each axis, a pixel is three parts its own sample and one part the next nearest. */
AVX2 void widen_chroma(uint8_t *nearer, uint8_t *farther, ptrdiff_t width, Widening how, uint8_t *out) {
    nearer[-1] = nearer[0], nearer[width] = nearer[width - 1];
    farther[-1] = farther[0], farther[width] = farther[width - 1];
    for (ptrdiff_t x = 0; x < width; x += VECTOR / 2) {
        const __m256i own = three_to_one(widened(nearer + x), widened(farther + x));
        const __m256i before =
            three_to_one(widened(nearer + x - how.reach), widened(farther + x - how.reach));
        const __m256i after = three_to_one(widened(nearer + x + how.reach), widened(farther + x + how.reach));
        const __m256i left = _mm256_add_epi16(three_to_one(own, before), _mm256_set1_epi16(how.left_bias));
        const __m256i right = _mm256_add_epi16(three_to_one(own, after), _mm256_set1_epi16(how.right_bias));
        const __m256i both =
            _mm256_or_si256(_mm256_srli_epi16(left, 4), _mm256_slli_epi16(_mm256_srli_epi16(right, 4), 8));
        _mm256_storeu_si256((__m256i *)(out + 2 * x), both);
    }
}

typedef struct {
    __m256i red, green, blue;
} Colours;

/* JFIF's equations. Each factor is split into a whole number and a fraction that fits 16 bits. */
AVX2 static INLINED Colours colours_of(__m256i luma, __m256i blueness, __m256i redness) {
    const __m256i cb = _mm256_sub_epi16(blueness, _mm256_set1_epi16(128));
    const __m256i cr = _mm256_sub_epi16(redness, _mm256_set1_epi16(128));
    /* G = Y - 0.34414 Cb + 0.28586 Cr - Cr, in 65536ths. */
    const __m256i factors = _mm256_set1_epi32(18734 << 16 | (uint16_t)-22554),
                  half = _mm256_set1_epi32(1 << 15);
    const __m256i low = _mm256_add_epi32(_mm256_madd_epi16(_mm256_unpacklo_epi16(cb, cr), factors), half);
    const __m256i high = _mm256_add_epi32(_mm256_madd_epi16(_mm256_unpackhi_epi16(cb, cr), factors), half);
    const __m256i green = _mm256_packs_epi32(_mm256_srai_epi32(low, 16), _mm256_srai_epi32(high, 16));
    /* R = Y + 0.402 Cr + Cr and B = Y - 0.228 Cb + 2 Cb, in 32768ths. */
    const __m256i red = _mm256_mulhrs_epi16(cr, _mm256_set1_epi16(13173));
    const __m256i blue = _mm256_mulhrs_epi16(cb, _mm256_set1_epi16(-7471));
    return (Colours){_mm256_add_epi16(luma, _mm256_add_epi16(red, cr)),
                     _mm256_add_epi16(luma, _mm256_sub_epi16(green, cr)),
                     _mm256_add_epi16(luma, _mm256_add_epi16(blue, _mm256_add_epi16(cb, cb)))};
}

/* Sixteen pixels of each colour make three runs of sixteen bytes. Each colour is shuffled once, so that its
 * byte `i` is the one that belongs at place `i` of whichever run has that colour there. */
AVX2 static INLINED void store_interleaved(Colours bytes, uint8_t *out) {
    const __m256i colours[RGB] = {
        _mm256_shuffle_epi8(bytes.red,
                            twice(_mm_setr_epi8(0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5))),
        _mm256_shuffle_epi8(bytes.green,
                            twice(_mm_setr_epi8(5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10))),
        _mm256_shuffle_epi8(bytes.blue,
                            twice(_mm_setr_epi8(10, 5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15)))};
    const __m256i seconds = twice(_mm_setr_epi8(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0));
    const __m256i thirds = twice(_mm_setr_epi8(0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0));
    UNROLLED for (int run = 0; run < RGB; run++) {
        const __m256i two = _mm256_blendv_epi8(colours[run], colours[(run + 1) % RGB], seconds);
        _mm256_storeu2_m128i((__m128i *)out + RGB + run, (__m128i *)out + run,
                             _mm256_blendv_epi8(two, colours[(run + 2) % RGB], thirds));
    }
}

AVX2 static INLINED void convert_vector(const uint8_t *const rows[COMPONENTS], ptrdiff_t x, uint8_t *out) {
    const __m256i zero = _mm256_setzero_si256(), y = load(rows[0] + x), cb = load(rows[1] + x),
                  cr = load(rows[2] + x);
    const Colours low = colours_of(_mm256_unpacklo_epi8(y, zero), _mm256_unpacklo_epi8(cb, zero),
                                   _mm256_unpacklo_epi8(cr, zero));
    const Colours high = colours_of(_mm256_unpackhi_epi8(y, zero), _mm256_unpackhi_epi8(cb, zero),
                                    _mm256_unpackhi_epi8(cr, zero));
    store_interleaved(
        (Colours){_mm256_packus_epi16(low.red, high.red), _mm256_packus_epi16(low.green, high.green),
                  _mm256_packus_epi16(low.blue, high.blue)},
        out);
}

/* `width` is at least a vector. The last vector overlaps the one before, so nothing is written beyond it. */
AVX2 void convert_to_rgb(const uint8_t *const rows[COMPONENTS], ptrdiff_t width, uint8_t *out) {
    const uint8_t *const own[COMPONENTS] = {rows[0], rows[1], rows[2]};
    for (ptrdiff_t x = 0; x < width - VECTOR; x += VECTOR) convert_vector(own, x, out + x * RGB);
    convert_vector(own, width - VECTOR, out + (width - VECTOR) * RGB);
}
