/* A decoder for the usual JPEG only: flawless, 8-bit, sequential, YCbCr at 4:4:4, 4:2:2 or 4:2:0.
 *
 * It gives libjpeg-turbo's pixels exactly. It reports no errors: a function returns 0 to decline the file,
 * and libjpeg-turbo then decodes it or says what is wrong. Section numbers are those of ITU-T T.81.
 */
#pragma once

#include "common.h"

enum { COMPONENTS = 3, SIDE = 8, COEFFICIENTS = 64, LONGEST_CODE = 16, TABLE_SLOTS = 4 };
enum { MARKER = 0xff, FIRST_RESTART = 0xd0, RESTART_KINDS = 8, END_OF_IMAGE = 0xd9 };

/* What the segments before the scan say. The tables stay where they are in the file. */
typedef struct {
    int height, width, restart_interval;
    int blocks_down, blocks_across; /* The luma blocks of one unit (MCU), which has one of each chroma. */
    const uint8_t *steps[COMPONENTS], *dc_codes[COMPONENTS], *ac_codes[COMPONENTS];
    const uint8_t *scan, *end;
} Frame;

/* Coefficients in rows, and then room for what is written past the last. */
typedef struct {
    int16_t values[COEFFICIENTS + SIDE];
} Block;

/* One component, while a row of units is decoded. */
typedef struct {
    int blocks_down, blocks_across;
    ptrdiff_t row_blocks; /* Even, since blocks are transformed in pairs. */
    Block *blocks;
    int16_t steps[COEFFICIENTS];
    int side; /* The pixels that a block becomes, along each axis. */
    ptrdiff_t stride, row_mask;
    uint8_t *ring; /* The pixels of this row of units and the one before. */
} Plane;

static inline uint8_t *plane_row(const Plane *plane, ptrdiff_t y) {
    return plane->ring + (y & plane->row_mask) * plane->stride + VECTOR;
}

typedef struct Scan Scan;

/* Fills the `window` of `out` with that of the picture divided by `factor`, unless that has another height
 * and width. Every code of the file is read wherever the window lies, so that damage is found. */
PRIVATE int decode_jpeg_rgb(const uint8_t *data, size_t length, int factor, uint8_t *out, ptrdiff_t height,
                            ptrdiff_t width, Window window);

/* jpeg_markers.c */
PRIVATE int read_frame(Frame *frame, const uint8_t *data, size_t length);

/* jpeg_scan.c */
extern PRIVATE const uint8_t ZIGZAG[];
/* The caller frees it. */
PRIVATE Scan *open_scan(const Frame *frame, int will_skip);
PRIVATE int read_units(Scan *scan, const Plane planes[COMPONENTS], ptrdiff_t count, int keeps);
PRIVATE int ends_with(Scan *scan, int marker);

/* jpeg_idct.c */
PRIVATE int transform_blocks(const Plane *plane, ptrdiff_t unit_row);

/* jpeg_colour.c */
typedef struct {
    int reach;                 /* 1 to blend a sample with its neighbours, and 0 to repeat it. */
    int left_bias, right_bias; /* What is added before dividing by 16, for a sample's two pixels. */
} Widening;
PRIVATE void widen_chroma(uint8_t *nearer, uint8_t *farther, ptrdiff_t width, Widening how, uint8_t *out);
PRIVATE void convert_to_rgb(const uint8_t *const rows[COMPONENTS], ptrdiff_t width, uint8_t *out);
