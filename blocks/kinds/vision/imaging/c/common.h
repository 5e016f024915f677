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

enum { RGB = 3, VECTOR = 32 };

static inline ptrdiff_t divide_up(ptrdiff_t count, ptrdiff_t unit) { return (count + unit - 1) / unit; }
static inline ptrdiff_t round_up(ptrdiff_t count, ptrdiff_t unit) { return divide_up(count, unit) * unit; }
AVX2 static inline __m256i load(const void *at) { return _mm256_loadu_si256((const __m256i *)at); }
AVX2 static inline __m256i twice(__m128i half) { return _mm256_broadcastsi128_si256(half); }
