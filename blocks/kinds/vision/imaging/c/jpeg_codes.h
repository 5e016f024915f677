/* A Huffman table, laid out so that one look at the next bits gives up to two finished coefficients. */
#pragma once

#include "jpeg.h"

enum { AC_LOOK = 11, DC_LOOK = 10, SKIP_LOOK = 12 };
/* The end of a block is a step so long that no run of zeros can be mistaken for it. */
enum { END_OF_BLOCK = 128 };

/* A skip passes over all the codes in a look, and the value of the last. It is `step << SKIP_BITS | bits`. */
enum { SKIP_BITS = 6, SKIP_TO_END = 512, LARGEST_SKIPPED_SIZE = 10 };

/* How far a look advances: in the stream, and along the zigzag. */
typedef struct {
    uint8_t bits, step;
} Move;

/* A lone coefficient is its own second. */
typedef struct {
    Move first_move;
    int16_t first, second;
    uint16_t code_bits; /* The length of the first code, or 0 if it is longer than the look. */
} Values;

typedef struct {
    /* All by the next bits, and `bits` is 0 where those are too few. The whole move stands apart from the
     * values, to stay in the nearest cache: each look has to wait for the move before it. */
    uint8_t bits[1 << AC_LOOK], steps[1 << AC_LOOK];
    Values values[1 << AC_LOOK];
    /* By length: what the codes of that length stay under, as 16 bits, and how to index `symbols` by one. */
    int32_t limits[LONGEST_CODE + 1], offsets[LONGEST_CODE + 1];
    const uint8_t *symbols;
    /* Those for a look of `n` bits start at `1 << n`. The shorter looks only serve to build the longest. */
    uint16_t skips[2 << SKIP_LOOK];
} Codes;

/* `counts` is the number of codes of each length, and their symbols follow it. */
PRIVATE int build_codes(Codes *codes, const uint8_t *counts, int is_ac);
/* For AC codes that `build_codes` has taken. */
PRIVATE void build_skips(Codes *codes, const uint8_t *counts);

/* A symbol's upper half is a run of zeros, and its lower half the size of the value that follows its code. */
static inline int size_of(int symbol) { return symbol & 15; }

static inline int step_of(int symbol) {
    const int sixteen_zeros = 0xf0;
    return size_of(symbol) || symbol == sixteen_zeros ? (symbol >> 4) + 1 : END_OF_BLOCK;
}

static inline int value_of(int bits, int size) {
    return bits < (1 << size) / 2 ? bits + 1 - (1 << size) : bits;
}
