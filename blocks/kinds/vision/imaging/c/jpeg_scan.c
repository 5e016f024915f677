/* From the scan's Huffman codes to coefficients (F.2.2), which is most of the work of decoding a photo. */
#include "jpeg_codes.h"

#ifdef __GNUC__
/* BMI2 has quick shifts by a variable count. It came with AVX2, but a virtual machine may hide it. */
#define SHIFTS __attribute__((target("avx2,bmi2")))
#define HAS_SHIFTS __builtin_cpu_supports("bmi2")
#define big_endian __builtin_bswap64
#define rarely(condition) __builtin_expect(condition, 0)
#else
#define SHIFTS
#define HAS_SHIFTS 1
#define big_endian _byteswap_uint64
#define rarely(condition) (condition)
#endif

enum { LAST = COEFFICIENTS - 1, MOST_BLOCKS = 6 };
/* A coefficient takes under four bytes, and a word is read beyond the last. */
enum { LONGEST_UNIT = MOST_BLOCKS * COEFFICIENTS * 4 + 8, CHUNK = 8192 };
#define DAMAGED SIZE_MAX

/* Where each coefficient of the stream lies in its block, for any place that steps can reach. */
#define FOUR(x) x, x, x, x
#define WASTED FOUR(FOUR(FOUR(COEFFICIENTS)))
const uint8_t ZIGZAG[] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
    12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
    35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
    58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
    WASTED, WASTED, WASTED,
};

typedef struct {
    const Codes *dc, *ac;
    int level; /* The last DC coefficient, which the next is relative to. */
} Track;

struct Scan {
    Track tracks[COMPONENTS];
    int restart_interval, units_left, restarts;
    const uint8_t *next, *end;
    int is_at_marker;
    /* The data without its stuffed bytes. Whatever lies beyond `filled` may be read, but a unit that has used
     * it is declined. `position` counts bits. */
    size_t filled, position;
    uint8_t chunk[CHUNK + LONGEST_UNIT];
    Codes dc_codes[COMPONENTS], ac_codes[COMPONENTS];
};

Scan *open_scan(const Frame *frame, int will_skip) {
    Scan *scan = HAS_SHIFTS ? malloc(sizeof *scan) : NULL;
    if (!scan) return NULL;
    memset(scan, 0, offsetof(Scan, dc_codes));
    scan->restart_interval = scan->units_left = frame->restart_interval;
    scan->next = frame->scan;
    scan->end = frame->end;
    const uint8_t *const *dc = frame->dc_codes, *const *ac = frame->ac_codes;
    for (int c = 0; c < COMPONENTS; c++) {
        if (c > 0 && dc[c] == dc[c - 1] && ac[c] == ac[c - 1]) {
            scan->tracks[c] = scan->tracks[c - 1];
        } else if (build_codes(scan->dc_codes + c, dc[c], 0) && build_codes(scan->ac_codes + c, ac[c], 1)) {
            scan->tracks[c] = (Track){scan->dc_codes + c, scan->ac_codes + c, 0};
            if (will_skip) build_skips(scan->ac_codes + c, ac[c]);
        } else {
            free(scan);
            return NULL;
        }
    }
    return scan;
}

/* Moves the unread bytes to the front of the chunk, and fills it up from the file, as far as a marker. */
static void top_up(Scan *scan) {
    scan->filled -= scan->position / 8;
    memmove(scan->chunk, scan->chunk + scan->position / 8, scan->filled);
    scan->position %= 8;
    while (scan->filled < CHUNK && !scan->is_at_marker) {
        const size_t room = CHUNK - scan->filled, left = scan->end - scan->next;
        size_t count = room < left ? room : left;
        const uint8_t *escape = memchr(scan->next, MARKER, count);
        if (escape) count = escape - scan->next;
        memcpy(scan->chunk + scan->filled, scan->next, count);
        scan->filled += count;
        scan->next += count;
        if (escape && scan->end - escape > 1 && escape[1] == 0) {
            scan->chunk[scan->filled++] = MARKER;
            scan->next += 2;
        } else {
            scan->is_at_marker = escape || count == left;
        }
    }
}

/* Whether the data is used up to its last byte, and `marker` follows. Damage seldom leaves both true. */
int ends_with(Scan *scan, int marker) {
    top_up(scan);
    const int is_used_up = scan->filled * 8 - scan->position < 8;
    return is_used_up && scan->end - scan->next >= 2 && scan->next[1] == marker;
}

static int restart(Scan *scan) {
    if (!ends_with(scan, FIRST_RESTART + scan->restarts++ % RESTART_KINDS)) return 0;
    scan->next += 2;
    scan->filled = scan->position = scan->is_at_marker = 0;
    scan->units_left = scan->restart_interval;
    for (int c = 0; c < COMPONENTS; c++) scan->tracks[c].level = 0;
    return 1;
}

/* At least 57 bits, the next one highest. */
SHIFTS static INLINED uint64_t peek(const uint8_t *chunk, size_t position) {
    uint64_t word;
    memcpy(&word, chunk + position / 8, sizeof word);
    return big_endian(word) << position % 8;
}

/* A coefficient that a look is too short for. Bits that are no code take none, and overrun the block. */
SHIFTS static INLINED Values read_long(const Codes *codes, int look, size_t index, uint64_t window) {
    const int32_t start = (int32_t)(window >> (64 - LONGEST_CODE));
    int bits = codes->values[index].code_bits ? codes->values[index].code_bits : look + 1;
    while (start >= codes->limits[bits])
        if (++bits > LONGEST_CODE) return (Values){.first_move.step = COEFFICIENTS};
    const int symbol = codes->symbols[codes->offsets[bits] + (start >> (LONGEST_CODE - bits))];
    const int size = size_of(symbol);
    const int16_t value = value_of((int)(window << bits >> 1 >> (63 - size)), size);
    return (Values){{bits + size, step_of(symbol)}, value, value, bits};
}

/* The values of a move that is already in the position. */
static const Values NOTHING = {0};

static inline int is_overrun(size_t at) { return at > LAST && at < END_OF_BLOCK; }

typedef struct {
    size_t position;
    size_t bits; /* The last move, which is not yet added to `position` or taken from `window`. */
    uint64_t window;
    size_t at, first_at; /* Where the last move and its first coefficient ended, along the zigzag. */
    const Values *values;
} Cursor;

/* Reads one or two coefficients into `block`, and returns whether more follow. */
SHIFTS static INLINED int look(Cursor *cursor, int peeks, const uint8_t *chunk, const Codes *ac,
                               int16_t *block) {
    cursor->position += cursor->bits;
    cursor->window <<= cursor->bits;
    /* The look takes the old window, so that it need not wait for a new one. */
    const size_t index = cursor->window >> (64 - AC_LOOK);
    if (peeks) cursor->window = peek(chunk, cursor->position);
    cursor->bits = ac->bits[index];
    if (rarely(!cursor->bits)) {
        const Values lone = read_long(ac, AC_LOOK, index, peek(chunk, cursor->position));
        cursor->position += lone.first_move.bits;
        cursor->window = peek(chunk, cursor->position);
        cursor->first_at = cursor->at += lone.first_move.step;
        cursor->values = &NOTHING;
        block[ZIGZAG[cursor->at]] = lone.first;
    } else {
        const Values *values = cursor->values = ac->values + index;
        cursor->first_at = cursor->at + values->first_move.step;
        cursor->at += ac->steps[index];
        block[ZIGZAG[cursor->first_at]] = values->first;
        block[ZIGZAG[cursor->at]] = values->second;
    }
    return cursor->at < LAST;
}

/* Passes over the AC coefficients, and refuses just what reading them would. */
SHIFTS static INLINED size_t skip_rest(const uint8_t *chunk, Cursor cursor, const Codes *ac) {
    const uint16_t *skips = ac->skips + (1 << SKIP_LOOK);
    const size_t bits_mask = (1 << SKIP_BITS) - 1;
    size_t position = cursor.position + cursor.bits, at = 0, skip;
    uint64_t window = cursor.window << cursor.bits;
    for (;;) {
        skip = skips[window >> (64 - SKIP_LOOK)];
        window = peek(chunk, position);
        while (at + (skip >> SKIP_BITS) < LAST) {
            const size_t bits = skip & bits_mask;
            at += skip >> SKIP_BITS;
            skip = skips[window << bits >> (64 - SKIP_LOOK)];
            /* The bits of one peek last for two skips and the look after them, so no look waits for one. */
            window = peek(chunk, position) << bits;
            position += bits;
        }
        const size_t end = at + (skip >> SKIP_BITS);
        if ((end == LAST) | (end - SKIP_TO_END < LAST)) return position + (skip & bits_mask);
        /* The code is long, or the skip reaches into the next block. */
        window = peek(chunk, position);
        const Move lone = read_long(ac, AC_LOOK, window >> (64 - AC_LOOK), window).first_move;
        at += lone.step, position += lone.bits, window <<= lone.bits;
        if (at >= LAST) return is_overrun(at) ? DAMAGED : position;
    }
}

/* Returns the position after the block, or `DAMAGED`. Without `needs_all`, it writes only the first
 * coefficient. */
SHIFTS static INLINED size_t read_block(const uint8_t *chunk, size_t position, Track *track, int16_t *block,
                                        int needs_all) {
    Cursor cursor = {.position = position, .window = peek(chunk, position)};
    const size_t index = cursor.window >> (64 - DC_LOOK);
    int difference = track->dc->values[index].first;
    if (rarely(!(cursor.bits = track->dc->bits[index]))) {
        const Values dc = read_long(track->dc, DC_LOOK, index, cursor.window);
        if (!(cursor.bits = dc.first_move.bits)) return DAMAGED;
        difference = dc.first;
    }
    track->level += difference;
    if (track->level < INT16_MIN || track->level > INT16_MAX) return DAMAGED;
    block[0] = (int16_t)track->level;
    if (!needs_all) return skip_rest(chunk, cursor, track->ac);

    /* The bits of one peek last for four moves and the look after them. */
    const Codes *ac = track->ac;
    while (look(&cursor, 1, chunk, ac, block) && look(&cursor, 0, chunk, ac, block) &&
           look(&cursor, 0, chunk, ac, block) && look(&cursor, 0, chunk, ac, block)) {
    }
    /* A block may be full without an end code. A second coefficient was then the start of the next block. */
    if (rarely(cursor.first_at == LAST)) return cursor.position + cursor.values->first_move.bits;
    return is_overrun(cursor.first_at) | is_overrun(cursor.at) ? DAMAGED : cursor.position + cursor.bits;
}

/* One of the blocks of a unit, and how far on the next unit's is. */
typedef struct {
    Track *track;
    Block *block;
    ptrdiff_t stride;
    int needs_all;
} Slot;

SHIFTS static INLINED int read_slots(Scan *scan, const Slot *slots, const Slot *end, ptrdiff_t count,
                                     int may_skip) {
    for (ptrdiff_t unit = 0; unit < count; unit++) {
        if (scan->restart_interval) {
            if (!scan->units_left && !restart(scan)) return 0;
            scan->units_left--;
        }
        if (!scan->is_at_marker && scan->filled - scan->position / 8 < LONGEST_UNIT) top_up(scan);
        size_t position = scan->position;
        for (const Slot *slot = slots; slot < end; slot++) {
            int16_t *block = slot->block[unit * slot->stride].values;
            position = read_block(scan->chunk, position, slot->track, block, !may_skip || slot->needs_all);
            if (position > scan->filled * 8) return 0;
        }
        scan->position = position;
    }
    return 1;
}

/* If it `keeps` them, the units go into the planes' blocks, which hold zeros. */
SHIFTS int read_units(Scan *scan, const Plane planes[COMPONENTS], ptrdiff_t count, int keeps) {
    Slot slots[MOST_BLOCKS], *end = slots;
    Block unused;
    for (int c = 0; c < COMPONENTS; c++) {
        const Plane *plane = planes + c;
        for (int down = 0; down < plane->blocks_down; down++)
            for (int across = 0; across < plane->blocks_across; across++)
                *end++ = keeps ? (Slot){scan->tracks + c, plane->blocks + down * plane->row_blocks + across,
                                        plane->blocks_across, plane->side > 1}
                               : (Slot){scan->tracks + c, &unused, 0, 0};
    }
    /* No plane is reduced more than luma. Without skips, the loop is compiled apart, and is faster. */
    return slots->needs_all ? read_slots(scan, slots, end, count, 0) : read_slots(scan, slots, end, count, 1);
}
