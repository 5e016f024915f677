/* The segments before the scan (B.2). */
#include "jpeg.h"

enum { BASELINE = 0xc0, EXTENDED = 0xc1, CODES = 0xc4, START_OF_IMAGE = 0xd8, START_OF_SCAN = 0xda };
enum {
    STEPS = 0xdb,
    RESTART_INTERVAL = 0xdd,
    FIRST_APP = 0xe0,
    ADOBE = 0xee,
    LAST_APP = 0xef,
    COMMENT = 0xfe
};
enum { LONGEST_SIDE = 65500, ADOBE_TRANSFORM_AT = 11, ADOBE_YCBCR = 1, ONE_BLOCK = 0x11 };

typedef struct {
    const uint8_t *components; /* For each: its id, its sampling and the slot of its steps. */
    const uint8_t *steps[TABLE_SLOTS], *codes[2][TABLE_SLOTS];
} Seen;

static int two_bytes(const uint8_t *at) { return at[0] << 8 | at[1]; }

static int read_size(Frame *frame, Seen *seen, const uint8_t *body, int length) {
    if (seen->components || length != 6 + 3 * COMPONENTS || body[0] != 8 || body[5] != COMPONENTS) return 0;
    const uint8_t *luma = seen->components = body + 6, *blue = luma + 3, *red = luma + 6;
    frame->height = two_bytes(body + 1);
    frame->width = two_bytes(body + 3);
    frame->blocks_across = luma[1] >> 4;
    frame->blocks_down = luma[1] & 15;
    const int is_usual_sampling = (luma[1] == ONE_BLOCK || luma[1] == 0x21 || luma[1] == 0x22) &&
                                  blue[1] == ONE_BLOCK && red[1] == ONE_BLOCK;
    /* Components that are named R, G and B are not YCbCr. */
    const int has_usual_ids = luma[0] != 'R' && luma[0] < blue[0] && blue[0] < red[0];
    return is_usual_sampling && has_usual_ids && frame->height <= LONGEST_SIDE &&
           frame->width <= LONGEST_SIDE;
}

static int read_steps(Seen *seen, const uint8_t *body, int length) {
    for (; length > COEFFICIENTS; body += 1 + COEFFICIENTS, length -= 1 + COEFFICIENTS) {
        /* The upper half of this byte is set for steps of 16 bits. */
        if (body[0] >= TABLE_SLOTS) return 0;
        seen->steps[body[0]] = body + 1;
    }
    return length == 0;
}

static int read_codes(Seen *seen, const uint8_t *body, int length) {
    while (length > LONGEST_CODE) {
        const int is_ac = body[0] >> 4, slot = body[0] & 15;
        int symbols = 0;
        for (int bits = 1; bits <= LONGEST_CODE; bits++) symbols += body[bits];
        const int used = 1 + LONGEST_CODE + symbols;
        if (is_ac > 1 || slot >= TABLE_SLOTS || symbols > 256 || used > length) return 0;
        seen->codes[is_ac][slot] = body + 1;
        body += used;
        length -= used;
    }
    return length == 0;
}

static int read_scan_header(Frame *frame, const Seen *seen, const uint8_t *body, int length) {
    if (!seen->components || length != 4 + 2 * COMPONENTS || body[0] != COMPONENTS) return 0;
    for (int c = 0; c < COMPONENTS; c++) {
        const uint8_t *own = body + 1 + 2 * c, *declared = seen->components + 3 * c;
        const int dc = own[1] >> 4, ac = own[1] & 15, steps = declared[2];
        if (own[0] != declared[0] || dc >= TABLE_SLOTS || ac >= TABLE_SLOTS || steps >= TABLE_SLOTS) return 0;
        frame->steps[c] = seen->steps[steps];
        frame->dc_codes[c] = seen->codes[0][dc];
        frame->ac_codes[c] = seen->codes[1][ac];
        if (!frame->steps[c] || !frame->dc_codes[c] || !frame->ac_codes[c]) return 0;
    }
    frame->scan = body + length;
    static const uint8_t every_coefficient[] = {0, COEFFICIENTS - 1, 0};
    return memcmp(body + 1 + 2 * COMPONENTS, every_coefficient, sizeof every_coefficient) == 0;
}

static int read_segment(Frame *frame, Seen *seen, int kind, const uint8_t *body, int length) {
    switch (kind) {
        case BASELINE:
        case EXTENDED: return read_size(frame, seen, body, length);
        case STEPS: return read_steps(seen, body, length);
        case CODES: return read_codes(seen, body, length);
        case START_OF_SCAN: return read_scan_header(frame, seen, body, length);
        case ADOBE: return length > ADOBE_TRANSFORM_AT && body[ADOBE_TRANSFORM_AT] == ADOBE_YCBCR;
        case RESTART_INTERVAL:
            if (length == 2) frame->restart_interval = two_bytes(body);
            return length == 2;
        default: return kind == COMMENT || (kind >= FIRST_APP && kind <= LAST_APP);
    }
}

int read_frame(Frame *frame, const uint8_t *data, size_t length) {
    Seen seen = {0};
    *frame = (Frame){.end = data + length};
    if (length < 2 || data[0] != MARKER || data[1] != START_OF_IMAGE) return 0;
    for (const uint8_t *at = data + 2; !frame->scan; at += 2 + two_bytes(at + 2)) {
        if (frame->end - at < 4 || at[0] != MARKER) return 0;
        const int body_length = two_bytes(at + 2) - 2;
        if (body_length < 0 || body_length > frame->end - at - 4) return 0;
        if (!read_segment(frame, &seen, at[1], at + 4, body_length)) return 0;
    }
    return 1;
}
