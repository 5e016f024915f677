/* An antialiased resize of RGB bytes, in torch's integer arithmetic. It reads a crop in place. */
#include "resize.h"

#include <math.h>

enum { TAP_GROUP = 4, PIXEL_GROUP = 4, MOST_PRECISION = 22 };

AVX2 static inline __m256i two_weights(const int16_t *weights) {
    int32_t both;
    memcpy(&both, weights, sizeof both);
    return _mm256_set1_epi32(both);
}

AVX2 static inline __m256i add_products(__m256i sums, __m256i pairs, __m256i weights) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, weights));
}

/* A filter on one axis: output `i` is the sum of `weights[i * taps + t] * input[first[i] + t]`. */
typedef struct {
    Py_ssize_t taps, *first, *count;
    int16_t *weights;
    int precision; /* The weights are whole multiples of 2 ** -precision. */
} Filter;

static void free_filter(Filter *filter) {
    free(filter->first);
    free(filter->count);
    free(filter->weights);
}

/* A triangle, or Keys' cubic with a = -1/2. */
static double weight_at(double distance, int is_cubic) {
    if (!is_cubic) return Py_MAX(1 - distance, 0);
    if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
    return distance < 2 ? ((-0.5 * distance + 2.5) * distance - 4) * distance + 2 : 0;
}

/* Returns 0 when out of memory. */
static int make_filter(Filter *filter, Py_ssize_t inputs, Axis axis, int is_cubic) {
    const double stretch = axis.step > 1 ? axis.step : 1, radius = is_cubic ? 2 * stretch : stretch;
    const double slope = 1 / stretch;
    /* No output has more inputs. */
    const Py_ssize_t room = (Py_ssize_t)Py_MIN(2 * radius + 2, inputs);
    const Py_ssize_t padded = round_up(axis.count, PIXEL_GROUP);
    filter->first = calloc(padded, sizeof *filter->first);
    filter->count = calloc(padded, sizeof *filter->count);
    /* The last row is for the outputs that are not wanted, whose weights still bear on the precision. */
    double *exact = malloc((axis.count + 1) * room * sizeof *exact), largest = 0;
    Py_ssize_t taps = 1;
    for (Py_ssize_t i = 0; i < axis.outputs && filter->first && filter->count && exact; i++) {
        const double centre = axis.step * (i + 0.5);
        const Py_ssize_t first = (Py_ssize_t)Py_MIN(Py_MAX(centre - radius + 0.5, 0), inputs - 1);
        const Py_ssize_t count = clamp((Py_ssize_t)Py_MIN(centre + radius + 0.5, inputs) - first, 1, room);
        const Py_ssize_t place = axis.is_reversed ? axis.start + axis.count - 1 - i : i - axis.start;
        const int is_wanted = place >= 0 && place < axis.count;
        double *own = exact + (is_wanted ? place : axis.count) * room, total = 0;
        for (Py_ssize_t t = 0; t < count; t++)
            total += own[t] = weight_at(fabs((first + t - centre + 0.5) * slope), is_cubic);
        for (Py_ssize_t t = 0; t < count && total > 0; t++) {
            own[t] /= total;
            largest = Py_MAX(largest, own[t]);
        }
        if (is_wanted) filter->first[place] = first, filter->count[place] = count, taps = Py_MAX(taps, count);
    }
    filter->taps = taps = round_up(taps, 2);
    filter->weights = calloc(padded * taps, sizeof *filter->weights);
    const int is_made = filter->first && filter->count && exact && filter->weights;
    /* As in Pillow and torch: the finest scale at which every weight fits 16 bits. */
    int precision = 1;
    while (precision < MOST_PRECISION && (int)(0.5 + largest * (2 << precision)) <= INT16_MAX) precision++;
    for (Py_ssize_t i = 0; i < axis.count && is_made; i++)
        for (Py_ssize_t t = 0; t < filter->count[i]; t++) {
            const double weight = exact[i * room + t];
            filter->weights[i * taps + t] = (int16_t)(copysign(0.5, weight) + weight * (1 << precision));
        }
    filter->precision = precision;
    free(exact);
    return is_made;
}

/* The sums for output pixel `x`, as red, green, blue and 0, of two rows: one in each half of the vector. */
AVX2 static INLINED __m256i sum_across(const uint8_t *rows[2], const Filter *filter, Py_ssize_t x,
                                       Py_ssize_t taps) {
    /* Each colour of two neighbouring pixels, side by side and widened to 16 bits. */
    const __m256i first_two = twice(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const __m256i last_two = twice(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
    __m256i sum = _mm256_set1_epi32(1 << (filter->precision - 1));
    for (Py_ssize_t t = 0; t < taps; t += TAP_GROUP) {
        const Py_ssize_t at = (filter->first[x] + t) * RGB;
        const __m256i pixels =
            _mm256_loadu2_m128i((const __m128i *)(rows[1] + at), (const __m128i *)(rows[0] + at));
        const int16_t *weights = filter->weights + x * taps + t;
        sum = add_products(sum, _mm256_shuffle_epi8(pixels, first_two), two_weights(weights));
        if (t + 2 < taps)
            sum = add_products(sum, _mm256_shuffle_epi8(pixels, last_two), two_weights(weights + 2));
    }
    return _mm256_srav_epi32(sum, _mm256_set1_epi32(filter->precision));
}

/* `filter` is a copy, so that the compiler knows that the stores leave it unchanged. */
AVX2 static INLINED void filter_across(const uint8_t *rows[2], Filter filter, Py_ssize_t taps,
                                       Py_ssize_t width, uint8_t *upper, uint8_t *lower) {
    const __m256i without_gaps = twice(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    const uint8_t *own[2] = {rows[0], rows[1]};
    for (Py_ssize_t x = 0; x < width; x += PIXEL_GROUP) {
        const __m256i left =
            _mm256_packs_epi32(sum_across(own, &filter, x, taps), sum_across(own, &filter, x + 1, taps));
        const __m256i right =
            _mm256_packs_epi32(sum_across(own, &filter, x + 2, taps), sum_across(own, &filter, x + 3, taps));
        const __m256i bytes = _mm256_shuffle_epi8(_mm256_packus_epi16(left, right), without_gaps);
        _mm256_storeu2_m128i((__m128i *)(lower + x * RGB), (__m128i *)(upper + x * RGB), bytes);
    }
}

/* With a constant count of taps, the compiler unrolls the usual cases. */
AVX2 static void filter_pair(const uint8_t *rows[2], const Filter *filter, Py_ssize_t width,
                             uint8_t *out[2]) {
    switch (filter->taps) {
        case 2: filter_across(rows, *filter, 2, width, out[0], out[1]); break;
        case 4: filter_across(rows, *filter, 4, width, out[0], out[1]); break;
        case 6: filter_across(rows, *filter, 6, width, out[0], out[1]); break;
        case 8: filter_across(rows, *filter, 8, width, out[0], out[1]); break;
        default: filter_across(rows, *filter, filter->taps, width, out[0], out[1]);
    }
}

/* Output row `y`, from `rows`, which hold its inputs and one row more. */
AVX2 static INLINED void filter_down(const uint8_t *const *restrict rows, const Filter *filter, Py_ssize_t y,
                                     Py_ssize_t count, Py_ssize_t length, uint8_t *restrict out) {
    const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(1 << (filter->precision - 1));
    const __m256i precision = _mm256_set1_epi32(filter->precision);
    const int16_t *weights = filter->weights + y * filter->taps;
    for (Py_ssize_t at = 0; at < length; at += VECTOR) {
        __m256i a = half, b = half, c = half, d = half;
        for (Py_ssize_t t = 0; t < count; t += 2) {
            const __m256i pair = two_weights(weights + t);
            const __m256i upper = load(rows[t] + at), lower = load(rows[t + 1] + at);
            const __m256i low = _mm256_unpacklo_epi8(upper, lower), high = _mm256_unpackhi_epi8(upper, lower);
            a = add_products(a, _mm256_unpacklo_epi8(low, zero), pair);
            b = add_products(b, _mm256_unpackhi_epi8(low, zero), pair);
            c = add_products(c, _mm256_unpacklo_epi8(high, zero), pair);
            d = add_products(d, _mm256_unpackhi_epi8(high, zero), pair);
        }
        const __m256i left =
            _mm256_packs_epi32(_mm256_srav_epi32(a, precision), _mm256_srav_epi32(b, precision));
        const __m256i right =
            _mm256_packs_epi32(_mm256_srav_epi32(c, precision), _mm256_srav_epi32(d, precision));
        _mm256_storeu_si256((__m256i *)(out + at), _mm256_packus_epi16(left, right));
    }
}

AVX2 static void filter_row(const uint8_t **rows, const Filter *filter, Py_ssize_t y, Py_ssize_t length,
                            uint8_t *out) {
    switch (round_up(filter->count[y], 2)) {
        case 2: filter_down(rows, filter, y, 2, length, out); break;
        case 4: filter_down(rows, filter, y, 4, length, out); break;
        case 6: filter_down(rows, filter, y, 6, length, out); break;
        default: filter_down(rows, filter, y, filter->count[y], length, out);
    }
}

/* Rows are filtered across as they are needed, into a ring that is small enough to stay in the cache.
 * Vectors reach past the end of a row, so they touch only padded copies and never the caller's memory. */
AVX2 static int filter_both(const Py_buffer *in, const Filter *down, const Filter *across, Py_ssize_t height,
                            Py_ssize_t width, uint8_t *out, const Floats *floats) {
    const Py_ssize_t in_bytes = in->shape[1] * RGB;
    const Py_ssize_t in_line = round_up(in_bytes + across->taps * RGB + VECTOR, VECTOR);
    const Py_ssize_t out_bytes = width * RGB;
    const Py_ssize_t out_line = round_up(out_bytes + VECTOR, VECTOR);
    const Py_ssize_t slots = down->taps + 2;
    uint8_t *copies = calloc(2 * in_line + (slots + 1) * out_line, 1);
    /* The ring's rows twice over, so that any run of them can be read without wrapping round. */
    uint8_t **ring = malloc(2 * slots * sizeof *ring);
    if (!copies || !ring) {
        free(copies);
        free(ring);
        return 0;
    }
    uint8_t *result = copies + 2 * in_line;
    const uint8_t *sources[2] = {copies, copies + in_line};
    for (Py_ssize_t slot = 0; slot < slots; slot++)
        ring[slot] = ring[slots + slot] = result + (slot + 1) * out_line;

    const uint8_t *const pixels = in->buf;
    for (Py_ssize_t y = 0, ready = down->first[0]; y < height; y++) {
        for (; ready < down->first[y] + down->count[y]; ready += 2) {
            for (Py_ssize_t row = ready; row < ready + 2 && row < in->shape[0]; row++) {
                if (row + ROWS_AHEAD < in->shape[0])
                    prefetch(pixels + (row + ROWS_AHEAD) * in->strides[0], in_bytes);
                memcpy(copies + (row - ready) * in_line, pixels + row * in->strides[0], in_bytes);
            }
            filter_pair(sources, across, width, ring + ready % slots);
        }
        filter_row((const uint8_t **)ring + down->first[y] % slots, down, y, out_bytes, result);
        if (floats)
            write_floats(floats, y, result, RGB, 1);
        else
            memcpy(out + y * out_bytes, result, out_bytes);
    }
    finish_floats();
    free(copies);
    free(ring);
    return 1;
}

int resize_rgb(const Py_buffer *in, Axis down, Axis across, int is_cubic, uint8_t *out,
               const Floats *floats) {
    Filter rows = {0}, columns = {0};
    const int done = make_filter(&rows, in->shape[0], down, is_cubic) &&
                     make_filter(&columns, in->shape[1], across, is_cubic) &&
                     filter_both(in, &rows, &columns, down.count, across.count, out, floats);
    free_filter(&rows);
    free_filter(&columns);
    return done;
}
