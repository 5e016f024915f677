/* Builds the tables of jpeg_codes.h from a file's code lengths (C.2). */
#include "jpeg_codes.h"

/* Fills the entries from `index` that start with one code, after which `spare` bits are seen. */
static void add_first(Codes *codes, int index, int symbol, int code_bits, int spare) {
    const int size = size_of(symbol);
    const Move move = {size <= spare ? code_bits + size : 0, step_of(symbol)};
    for (int seen = 0; seen < 1 << spare; seen++) {
        const int16_t value = value_of(seen << size >> spare, size);
        codes->bits[index + seen] = move.bits;
        codes->steps[index + seen] = move.step;
        codes->values[index + seen] = (Values){move, value, value, code_bits};
    }
}

/* The bits that a first coefficient leaves of the look may hold a whole second one. */
static void add_seconds(Codes *codes) {
    for (int index = 0; index < 1 << AC_LOOK; index++) {
        const Move first = codes->values[index].first_move;
        if (!first.bits || first.step == END_OF_BLOCK) continue;
        const Values *next = codes->values + (index << first.bits) % (1 << AC_LOOK);
        const Move second = next->first_move;
        if (!second.bits || first.bits + second.bits > AC_LOOK) continue;
        codes->bits[index] += second.bits;
        codes->steps[index] += second.step;
        codes->values[index].second = next->first;
    }
}

int build_codes(Codes *codes, const uint8_t *counts, int is_ac) {
    const int look = is_ac ? AC_LOOK : DC_LOOK;
    const uint8_t *symbol = codes->symbols = counts + LONGEST_CODE;
    memset(codes->bits, 0, sizeof *codes->bits << look);
    memset(codes->values, 0, sizeof *codes->values << look);
    for (int bits = 1, code = 0; bits <= LONGEST_CODE; bits++, code *= 2) {
        const int end = code + counts[bits - 1];
        /* No code may be all ones. */
        if (end >= 1 << bits) return 0;
        codes->offsets[bits] = (int)(symbol - codes->symbols) - code;
        codes->limits[bits] = end << (LONGEST_CODE - bits);
        for (; code < end; code++, symbol++) {
            if (!is_ac && *symbol != size_of(*symbol)) return 0;
            if (bits <= look) add_first(codes, code << (look - bits), *symbol, bits, look - bits);
        }
    }
    if (is_ac) add_seconds(codes);
    return 1;
}

/* Fills the `1 << spare` skips that start with one code. What its value leaves is a shorter look. */
AVX2 static INLINED void add_skips(const Codes *codes, uint16_t *restrict skips, int symbol, int code_bits,
                                   int spare) {
    const int size = size_of(symbol), is_end = step_of(symbol) == END_OF_BLOCK;
    const int own = (is_end ? SKIP_TO_END : step_of(symbol)) << SKIP_BITS | (code_bits + size);
    if (is_end || size >= spare) {
        for (int seen = 0; seen < 1 << spare; seen++) skips[seen] = own;
        return;
    }
    const int count = 1 << (spare - size);
    for (int value = 0; value < 1 << size; value++, skips += count)
        for (int rest = 0; rest < count; rest++) skips[rest] = own + codes->skips[count + rest];
}

AVX2 void build_skips(Codes *codes, const uint8_t *counts) {
    for (int look = 1; look <= SKIP_LOOK; look++) {
        uint16_t *skips = codes->skips + (1 << look);
        /* A whole look that starts with no short code overruns the block, and so is not taken. */
        const uint16_t none = look == SKIP_LOOK ? COEFFICIENTS << SKIP_BITS : 0;
        for (int index = 0; index < 1 << look; index++) skips[index] = none;
        const uint8_t *symbol = codes->symbols;
        for (int bits = 1; bits <= look; bits++)
            for (int left = counts[bits - 1]; left; left--, symbol++, skips += 1 << (look - bits))
                if (size_of(*symbol) <= LARGEST_SKIPPED_SIZE)
                    add_skips(codes, skips, *symbol, bits, look - bits);
    }
}
