/* A bilinear warp of RGB bytes into floats, in the arithmetic of OpenCV 5's vector code. */
#include "warp.h"

#ifdef __GNUC__
/* torch reports AVX2 only for a processor that also has these. */
#define FUSED __attribute__((target("avx2,fma")))
#else
#define FUSED
#endif

enum { RGBA = RGB + 1, GROUP = 4, LOADED = 16 };

/* A padded copy of the input, whose pixels take four bytes. Its offsets fit 32 bits. */
typedef struct {
    uint8_t *pixels;
    int height, width;
} Canvas;

/* The place in a picture of `length` that shows at `at`, or -1 for the fill. */
static inline Py_ssize_t shown_at(Py_ssize_t at, Py_ssize_t length, Border border) {
    if (at >= 0 && at < length) return at;
    if (border != REFLECT) return border == CONSTANT ? -1 : clamp(at, 0, length - 1);
    while (at < 0 || at >= length) at = (at < 0 ? -1 : 2 * length - 1) - at;
    return at;
}

AVX2 static void add_gaps(const uint8_t *row, Py_ssize_t width, uint8_t *out) {
    const __m128i with_gaps = _mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1);
    Py_ssize_t x = 0;
    for (; x * RGB + LOADED <= width * RGB; x += GROUP)
        _mm_storeu_si128((__m128i *)(out + x * RGBA),
                         _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)(row + x * RGB)), with_gaps));
    for (; x < width; x++) memcpy(out + x * RGBA, row + x * RGB, RGB);
}

static inline void fill_margin(uint8_t *row, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t width,
                               const Padding *padding) {
    for (Py_ssize_t x = start; x < stop; x++) {
        const Py_ssize_t shown = shown_at(x, width, padding->border);
        memcpy(row + x * RGBA, shown < 0 ? padding->fill : row + shown * RGBA, RGBA);
    }
}

static void fill_canvas(const Py_buffer *in, Padding padding, const Canvas *canvas) {
    const Py_ssize_t height = in->shape[0], width = in->shape[1], line = canvas->width * RGBA;
    const uint8_t *const pixels = in->buf;
    uint8_t *const first_row = canvas->pixels + padding.top * line;
    for (Py_ssize_t y = 0; y < height; y++) {
        if (y + ROWS_AHEAD < height) prefetch(pixels + (y + ROWS_AHEAD) * in->strides[0], width * RGB);
        uint8_t *row = first_row + y * line + padding.left * RGBA;
        add_gaps(pixels + y * in->strides[0], width, row);
        fill_margin(row, -padding.left, 0, width, &padding);
        fill_margin(row, width, width + padding.right, width, &padding);
    }
    for (Py_ssize_t y = -padding.top; y < height + padding.bottom; y++) {
        const Py_ssize_t shown = shown_at(y, height, padding.border);
        if (shown < 0)
            fill_margin(first_row + y * line, 0, canvas->width, 0, &padding);
        else if (shown != y)
            memcpy(first_row + y * line, first_row + shown * line, line);
    }
}

/* For each pixel of a group: its upper left neighbour in the canvas, and how far it lies from that. */
typedef struct {
    int32_t indices[WARP_GROUP];
    float across[WARP_GROUP], down[WARP_GROUP];
} Places;

/* Returns whether all four neighbours of every pixel in row `y` are in the canvas. */
FUSED static int find_places(Canvas canvas, const float matrix[3][3], Py_ssize_t y, Py_ssize_t groups,
                             Places *out) {
    __m256 slopes[3], starts[3], columns = _mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7);
    for (int axis = 0; axis < 3; axis++) {
        /* OpenCV rounds this product, so the compiler must not fuse it with the sum. */
        const volatile float product = y * matrix[axis][1];
        slopes[axis] = _mm256_set1_ps(matrix[axis][0]);
        starts[axis] = _mm256_set1_ps(product + matrix[axis][2]);
    }
    /* Without a sign, a place that is negative or no number is beyond these too. */
    const __m256i last_left = _mm256_set1_epi32(canvas.width - 2),
                  last_top = _mm256_set1_epi32(canvas.height - 2);
    __m256i most_left = last_left, most_top = last_top;
    for (Places *places = out; places < out + groups; places++) {
        const __m256 depth = _mm256_fmadd_ps(slopes[2], columns, starts[2]);
        const __m256 across = _mm256_div_ps(_mm256_fmadd_ps(slopes[0], columns, starts[0]), depth);
        const __m256 down = _mm256_div_ps(_mm256_fmadd_ps(slopes[1], columns, starts[1]), depth);
        const __m256 whole_across = _mm256_floor_ps(across), whole_down = _mm256_floor_ps(down);
        const __m256i left = _mm256_cvttps_epi32(whole_across), top = _mm256_cvttps_epi32(whole_down);
        most_left = _mm256_max_epu32(most_left, left), most_top = _mm256_max_epu32(most_top, top);
        _mm256_storeu_si256((__m256i *)places->indices,
                            _mm256_add_epi32(_mm256_mullo_epi32(top, _mm256_set1_epi32(canvas.width)), left));
        _mm256_storeu_ps(places->across, _mm256_sub_ps(across, whole_across));
        _mm256_storeu_ps(places->down, _mm256_sub_ps(down, whole_down));
        columns = _mm256_add_ps(columns, _mm256_set1_ps(WARP_GROUP));
    }
    const __m256i beyond =
        _mm256_or_si256(_mm256_xor_si256(most_left, last_left), _mm256_xor_si256(most_top, last_top));
    return _mm256_testz_si256(beyond, beyond);
}

typedef struct {
    __m256i left, right;
} Neighbours;

/* Two pixels at each of `indices` 0, 1, 4 and 5. */
AVX2 static INLINED __m256 four_pairs(const uint8_t *pixels, const int32_t *indices) {
    __m256i pairs[4];
    UNROLLED for (int each = 0; each < 4; each++) {
        const ptrdiff_t index = indices[each / 2 * 4 + each % 2];
        pairs[each] = _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)(pixels + index * RGBA)));
    }
    return _mm256_castsi256_ps(_mm256_blend_epi32(_mm256_blend_epi32(pairs[0], pairs[1], 0x0c),
                                                  _mm256_blend_epi32(pairs[2], pairs[3], 0xc0), 0xf0));
}

AVX2 static INLINED Neighbours neighbours_at(const uint8_t *pixels, const int32_t indices[WARP_GROUP]) {
    const __m256 some = four_pairs(pixels, indices), others = four_pairs(pixels, indices + 2);
    return (Neighbours){_mm256_castps_si256(_mm256_shuffle_ps(some, others, _MM_SHUFFLE(2, 0, 2, 0))),
                        _mm256_castps_si256(_mm256_shuffle_ps(some, others, _MM_SHUFFLE(3, 1, 3, 1)))};
}

FUSED static INLINED __m256 between(__m256 first, __m256 second, const float *shares) {
    return _mm256_fmadd_ps(_mm256_loadu_ps(shares), _mm256_sub_ps(second, first), first);
}

AVX2 static INLINED __m256 channel_of(__m256i pixels, int channel) {
    const __m128i bytes = _mm_or_si128(_mm_setr_epi32(0, 4, 8, 12), _mm_set1_epi32(channel - 256));
    return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(pixels, twice(bytes)));
}

FUSED static void sample_row(Canvas canvas, const Places *restrict places, Py_ssize_t groups,
                             uint8_t *restrict out) {
    for (const Places *end = places + groups; places < end; places++, out += VECTOR) {
        const Neighbours upper = neighbours_at(canvas.pixels, places->indices);
        const Neighbours lower = neighbours_at(canvas.pixels + canvas.width * RGBA, places->indices);
        __m256i pixels = _mm256_setzero_si256();
        UNROLLED for (int c = 0; c < RGB; c++) {
            const __m256 above =
                between(channel_of(upper.left, c), channel_of(upper.right, c), places->across);
            const __m256 below =
                between(channel_of(lower.left, c), channel_of(lower.right, c), places->across);
            const __m256i levels = _mm256_cvtps_epi32(between(above, below, places->down));
            pixels = _mm256_or_si256(pixels, _mm256_slli_epi32(levels, 8 * c));
        }
        _mm256_storeu_si256((__m256i *)out, pixels);
    }
}

int warp_rgb(const Py_buffer *in, const Padding *padding, const float matrix[3][3], const Floats *floats) {
    const int64_t height = (int64_t)in->shape[0] + padding->top + padding->bottom;
    const int64_t width = (int64_t)in->shape[1] + padding->left + padding->right;
    if (height < 2 || width < 2 || height > INT32_MAX / RGBA / width) return 0;
    const Py_ssize_t groups = floats->width / WARP_GROUP;
    const Canvas canvas = {malloc(height * width * RGBA), (int)height, (int)width};
    Places *places = malloc(groups * sizeof *places);
    uint8_t *row = malloc(groups * VECTOR);
    int done = canvas.pixels && places && row;
    if (done) fill_canvas(in, *padding, &canvas);
    for (Py_ssize_t y = 0; y < floats->height && done; y++) {
        if (!(done = find_places(canvas, matrix, y, groups, places))) break;
        sample_row(canvas, places, groups, row);
        write_floats(floats, y, row, RGBA, 1);
    }
    finish_floats();
    free(canvas.pixels);
    free(places);
    free(row);
    return done;
}
