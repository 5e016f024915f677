/* From coefficients to pixels, two blocks at a time, at full size or at a half, a quarter or an eighth.
 *
 * libjpeg's accurate transforms round only at the end of each of their two passes. So a pass is a product
 * with a matrix of integers, and any way of computing that product gives libjpeg's pixels.
 */
#include "jpeg.h"

enum { HALF = SIDE / 2, WEIGHT_BITS = 13, KEPT_BITS = 2, MID_GREY = 128 };
/* No picture reaches this between the passes. Beyond it, libjpeg-turbo's own sums may wrap round. */
enum { BEYOND_ANY_PICTURE = 1 << 13 };

/* The weights of the eight frequencies in the first half of the pixels. In the mirrored half, the odd
 * frequencies change sign. */
typedef struct {
    int side, extra_bits;
    int weights[HALF][SIDE];
    int8_t order[2 * SIDE]; /* Puts both blocks' first and mirrored halves into one run of pixels. */
} Basis;

static const Basis WHOLE = {.side = 8,
                            .weights = {{8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
                                        {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
                                        {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
                                        {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363}},
                            .order = {0, 1, 2, 3, 7, 6, 5, 4, 8, 9, 10, 11, 15, 14, 13, 12}};
static const Basis HALVED = {.side = 4,
                             .extra_bits = 1,
                             .weights = {{16384, 20995, 15137, 7373, 0, -4926, -6270, -4176},
                                         {16384, 8697, -15137, -17799, 0, 11893, 6270, -1730}},
                             .order = {0, 1, 5, 4, 8, 9, 13, 12}};
static const Basis QUARTERED = {.side = 2,
                                .extra_bits = 2,
                                .weights = {{32768, 29692, 0, -10426, 0, 6967, 0, -5906}},
                                .order = {0, 4, 8, 12}};

/* The products are taken for two frequencies at once: 0 and 4, 1 and 5, 2 and 6, 3 and 7. The even ones'
 * weights are negated, because 16 bits hold -32768 but not 32768. */
static INLINED int32_t two_weights(const Basis *basis, int pixel, int frequency) {
    const int sign = frequency % 2 ? 1 : -1, *weights = basis->weights[pixel] + frequency;
    return (int32_t)((uint16_t)(sign * weights[0]) | (uint32_t)(uint16_t)(sign * weights[HALF]) << 16);
}

typedef struct {
    __m256i first, mirrored;
} Halves;

AVX2 static INLINED Halves weigh(const __m256i inputs[HALF], const __m256i weights[HALF], int shift,
                                 int offset) {
    const __m256i negated =
        _mm256_add_epi32(_mm256_madd_epi16(inputs[0], weights[0]), _mm256_madd_epi16(inputs[2], weights[2]));
    const __m256i odd =
        _mm256_add_epi32(_mm256_madd_epi16(inputs[1], weights[1]), _mm256_madd_epi16(inputs[3], weights[3]));
    const __m256i even = _mm256_sub_epi32(_mm256_set1_epi32((2 * offset + 1) << (shift - 1)), negated);
    return (Halves){_mm256_srai_epi32(_mm256_add_epi32(even, odd), shift),
                    _mm256_srai_epi32(_mm256_sub_epi32(even, odd), shift)};
}

/* The first pass, down the columns, for row `y` and its mirror image. */
AVX2 static INLINED Halves pass_down(const Basis *basis, const __m256i left[HALF], const __m256i right[HALF],
                                     int y) {
    const int shift = WEIGHT_BITS - KEPT_BITS + basis->extra_bits;
    __m256i weights[HALF];
    UNROLLED for (int f = 0; f < HALF; f++)
        weights[f] = _mm256_set1_epi32(two_weights(basis, y, f));
    const Halves a = weigh(left, weights, shift, 0), b = weigh(right, weights, shift, 0);
    return (Halves){_mm256_packs_epi32(a.first, b.first), _mm256_packs_epi32(a.mirrored, b.mirrored)};
}

/* The second pass, along one row. */
AVX2 static INLINED __m256i pass_across(const Basis *basis, __m256i row) {
    __m256i inputs[HALF], weights[HALF];
    UNROLLED for (int f = 0; f < HALF; f++) {
        /* The bytes of frequencies `f` and `f + 4`, over and over. */
        inputs[f] = _mm256_shuffle_epi8(row, _mm256_set1_epi32(0x09080100 + 0x02020202 * f));
        weights[f] = twice(_mm_setr_epi32(two_weights(basis, 0, f), two_weights(basis, 1, f),
                                          two_weights(basis, 2, f), two_weights(basis, 3, f)));
    }
    const Halves pixels = weigh(inputs, weights, WEIGHT_BITS + KEPT_BITS + 3 + basis->extra_bits, MID_GREY);
    return _mm256_packs_epi32(pixels.first, pixels.mirrored);
}

/* Row `y` of both blocks, one in each half of the vector, times its quantisation steps. Leaves zeros. */
AVX2 static INLINED __m256i take_row(Block pair[2], const Plane *plane, int y) {
    __m128i *first = (__m128i *)pair[0].values + y, *second = (__m128i *)pair[1].values + y;
    const __m256i row = _mm256_loadu2_m128i(second, first);
    _mm256_storeu2_m128i(second, first, _mm256_setzero_si256());
    return _mm256_mullo_epi16(row, twice(_mm_loadu_si128((const __m128i *)plane->steps + y)));
}

/* Returns the bits of all the magnitudes between the passes. */
AVX2 static INLINED __m256i transform_pair(const Basis *basis, Block pair[2], const Plane *plane,
                                           uint8_t *out, ptrdiff_t stride) {
    __m256i left[HALF], right[HALF], magnitudes = _mm256_setzero_si256();
    UNROLLED for (int f = 0; f < HALF; f++) {
        const __m256i low = take_row(pair, plane, f), high = take_row(pair, plane, f + HALF);
        left[f] = _mm256_unpacklo_epi16(low, high);
        right[f] = _mm256_unpackhi_epi16(low, high);
    }
    UNROLLED for (int y = 0; 2 * y < basis->side; y++) {
        const Halves rows = pass_down(basis, left, right, y);
        magnitudes = _mm256_or_si256(
            magnitudes, _mm256_or_si256(_mm256_abs_epi16(rows.first), _mm256_abs_epi16(rows.mirrored)));
        const __m256i by_block =
            _mm256_packus_epi16(pass_across(basis, rows.first), pass_across(basis, rows.mirrored));
        const __m256i by_row = _mm256_permute4x64_epi64(by_block, _MM_SHUFFLE(3, 1, 2, 0));
        _mm256_storeu2_m128i(
            (__m128i *)(out + (basis->side - 1 - y) * stride), (__m128i *)(out + y * stride),
            _mm256_shuffle_epi8(by_row, twice(_mm_loadu_si128((const __m128i *)basis->order))));
    }
    return magnitudes;
}

AVX2 static INLINED int transform_with(const Basis *basis, const Plane *plane, ptrdiff_t unit_row) {
    const ptrdiff_t count = plane->row_blocks, stride = plane->stride;
    __m256i magnitudes = _mm256_setzero_si256();
    for (int down = 0; down < plane->blocks_down; down++) {
        uint8_t *out = plane_row(plane, (unit_row * plane->blocks_down + down) * basis->side);
        Block *blocks = plane->blocks + down * count;
        for (ptrdiff_t x = 0; x < count; x += 2, out += 2 * basis->side)
            magnitudes = _mm256_or_si256(magnitudes, transform_pair(basis, blocks + x, plane, out, stride));
    }
    return _mm256_testz_si256(magnitudes, _mm256_set1_epi16(-BEYOND_ANY_PICTURE));
}

/* One pixel per block. Only the first coefficient counts, so the others were not read. */
static int take_means(const Plane *plane, ptrdiff_t unit_row) {
    const ptrdiff_t count = plane->row_blocks;
    const int step = plane->steps[0];
    for (int down = 0; down < plane->blocks_down; down++) {
        uint8_t *out = plane_row(plane, unit_row * plane->blocks_down + down);
        const Block *blocks = plane->blocks + down * count;
        for (ptrdiff_t x = 0; x < count; x++) {
            const int eightfold = blocks[x].values[0] * step, mean = MID_GREY + ((eightfold + 4) >> 3);
            if (abs(eightfold) >= BEYOND_ANY_PICTURE >> KEPT_BITS) return 0;
            out[x] = mean < 0 ? 0 : mean > UINT8_MAX ? UINT8_MAX : mean;
        }
    }
    return 1;
}

/* Each case is compiled for its own constant weights. */
AVX2 int transform_blocks(const Plane *plane, ptrdiff_t unit_row) {
    switch (plane->side) {
        case 8: return transform_with(&WHOLE, plane, unit_row);
        case 4: return transform_with(&HALVED, plane, unit_row);
        case 2: return transform_with(&QUARTERED, plane, unit_row);
        default: return take_means(plane, unit_row);
    }
}
