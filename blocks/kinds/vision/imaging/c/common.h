#pragma once

#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __GNUC__
#define AVX2 __attribute__((target("avx2")))
#define INLINED __attribute__((always_inline)) inline
#define PRIVATE __attribute__((visibility("hidden")))
#define UNROLLED _Pragma("GCC unroll 8")
#else
#define AVX2
#define INLINED __forceinline
#define PRIVATE
#define UNROLLED
#endif

enum { RGB = 3, VECTOR = 32, CACHE_LINE = 64 };

/* The rows and columns of a picture that are wanted. */
typedef struct {
    ptrdiff_t top, bottom, left, right;
} Window;

static inline ptrdiff_t clamp(ptrdiff_t value, ptrdiff_t least, ptrdiff_t most) {
    return value < least ? least : value > most ? most : value;
}
static inline ptrdiff_t divide_up(ptrdiff_t count, ptrdiff_t unit) { return (count + unit - 1) / unit; }
static inline ptrdiff_t round_up(ptrdiff_t count, ptrdiff_t unit) { return divide_up(count, unit) * unit; }
AVX2 static inline __m256i load(const void *at) { return _mm256_loadu_si256((const __m256i *)at); }
AVX2 static inline __m256i twice(__m128i half) { return _mm256_broadcastsi128_si256(half); }

/* A cached picture comes from main memory, and a crop's rows are too short for the processor to foresee. */
enum { ROWS_AHEAD = 6 };
static inline void prefetch(const uint8_t *row, ptrdiff_t length) {
    for (ptrdiff_t at = 0; at < length; at += CACHE_LINE) _mm_prefetch((const char *)row + at, _MM_HINT_T0);
    _mm_prefetch((const char *)row + length - 1, _MM_HINT_T0);
}
