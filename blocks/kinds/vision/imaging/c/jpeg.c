/* Takes each row of units through all the stages, so that its blocks and pixels stay in the cache. */
#include "jpeg.h"

typedef struct {
    Frame frame;
    Plane planes[COMPONENTS];
    ptrdiff_t units_down, units_across, height, width;
    int unit_height, unit_width; /* In pixels of the output. */
    Window window, units;        /* The units that are kept are those that the window needs. */
    int is_chroma_narrow, is_chroma_low;
    uint8_t *wide_chroma;
} Picture;

static int open_plane(Picture *picture, int component, int factor) {
    const Frame *frame = &picture->frame;
    Plane *plane = picture->planes + component;
    plane->blocks_down = component ? 1 : frame->blocks_down;
    plane->blocks_across = component ? 1 : frame->blocks_across;
    /* Like libjpeg, reduce 4:2:0 chroma less than luma, where the other way is to reduce it and widen it. */
    plane->side = SIDE / factor * (component && factor > 1 ? frame->blocks_down : 1);
    for (int at = 0; at < COEFFICIENTS; at++) plane->steps[ZIGZAG[at]] = frame->steps[component][at];
    const int ring_rows = 2 * plane->blocks_down * plane->side;
    plane->row_blocks = round_up((picture->units.right - picture->units.left) * plane->blocks_across, 2);
    plane->stride = round_up(plane->row_blocks * plane->side, VECTOR) + 2 * VECTOR;
    plane->row_mask = ring_rows - 1;
    plane->blocks = calloc(plane->blocks_down * plane->row_blocks, sizeof *plane->blocks);
    plane->ring = calloc(ring_rows, plane->stride);
    return plane->blocks && plane->ring;
}

static void write_row(const Picture *picture, ptrdiff_t y, uint8_t *out) {
    const ptrdiff_t left = picture->units.left * picture->unit_width;
    const ptrdiff_t width = clamp(picture->units.right * picture->unit_width, 0, picture->width) - left;
    const Plane *luma = picture->planes;
    const uint8_t *rows[COMPONENTS] = {plane_row(luma, y)};
    ptrdiff_t nearer = y, farther = y;
    /* libjpeg rounds neighbours in different ways, and at an eighth of the size it only repeats samples. */
    Widening how = {.reach = luma->side > 1, .left_bias = 4, .right_bias = 8};
    if (picture->is_chroma_low) {
        nearer = y / 2;
        farther = y % 2 ? nearer + (y + 1 < picture->height) : nearer - (y > 0);
        how = (Widening){.reach = 1, .left_bias = 8, .right_bias = 7};
    }
    for (int c = 1; c < COMPONENTS; c++) {
        const Plane *plane = picture->planes + c;
        uint8_t *own = plane_row(plane, nearer), *wide = picture->wide_chroma + (c - 1) * luma->stride;
        if (picture->is_chroma_narrow)
            widen_chroma(own, plane_row(plane, farther), divide_up(width, 2), how, wide);
        rows[c] = picture->is_chroma_narrow ? wide : own;
    }
    convert_to_rgb(rows, width, out + (y * picture->width + left) * RGB);
}

static int decode_rows(const Picture *picture, Scan *scan, uint8_t *out) {
    const Plane *planes = picture->planes;
    const Window units = picture->units;
    if (!read_units(scan, planes, units.top * picture->units_across, 0)) return 0;
    for (ptrdiff_t unit_row = units.top, y = picture->window.top; unit_row < units.bottom; unit_row++) {
        if (!read_units(scan, planes, units.left, 0) ||
            !read_units(scan, planes, units.right - units.left, 1) ||
            !read_units(scan, planes, picture->units_across - units.right, 0))
            return 0;
        for (int c = 0; c < COMPONENTS; c++)
            if (!transform_blocks(planes + c, unit_row)) return 0;
        const ptrdiff_t decoded = (unit_row + 1) * picture->unit_height;
        /* The last row may need chroma from the next units. */
        const ptrdiff_t ready =
            decoded < picture->height ? decoded - picture->is_chroma_low : picture->height;
        for (; y < ready && y < picture->window.bottom; y++) write_row(picture, y, out);
    }
    return read_units(scan, planes, (picture->units_down - units.bottom) * picture->units_across, 0) &&
           ends_with(scan, END_OF_IMAGE);
}

/* Widened chroma takes in the pixel next to the window, and a row is converted in whole vectors. */
static Window units_for(const Picture *picture) {
    const Window window = picture->window;
    const int above = picture->is_chroma_low, beside = picture->is_chroma_narrow;
    const ptrdiff_t left = clamp(window.left - beside, 0, picture->width - VECTOR);
    const ptrdiff_t right = clamp(window.right + beside, left + VECTOR, picture->width);
    return (Window){clamp(window.top - above, 0, picture->height) / picture->unit_height,
                    divide_up(clamp(window.bottom + above, 0, picture->height), picture->unit_height),
                    left / picture->unit_width, divide_up(right, picture->unit_width)};
}

int decode_jpeg_rgb(const uint8_t *data, size_t length, int factor, uint8_t *out, ptrdiff_t height,
                    ptrdiff_t width, Window window) {
    Picture picture = {.height = height, .width = width, .window = window};
    const Frame *frame = &picture.frame;
    if (width < VECTOR || !read_frame(&picture.frame, data, length)) return 0;
    if (height != divide_up(frame->height, factor) || width != divide_up(frame->width, factor)) return 0;
    picture.unit_height = SIDE / factor * frame->blocks_down;
    picture.unit_width = SIDE / factor * frame->blocks_across;
    picture.units_down = divide_up(height, picture.unit_height);
    picture.units_across = divide_up(width, picture.unit_width);
    picture.is_chroma_low = frame->blocks_down == 2 && factor == 1;
    picture.is_chroma_narrow = frame->blocks_across > frame->blocks_down || picture.is_chroma_low;
    picture.units = units_for(&picture);

    const int is_whole = window.bottom - window.top == height && window.right - window.left == width;
    Scan *scan = open_scan(frame, !is_whole || factor == SIDE);
    int done = scan != NULL;
    for (int c = 0; c < COMPONENTS; c++) done = done && open_plane(&picture, c, factor);
    done = done && (picture.wide_chroma = calloc(2, picture.planes[0].stride)) &&
           decode_rows(&picture, scan, out);
    for (int c = 0; c < COMPONENTS; c++) {
        free(picture.planes[c].blocks);
        free(picture.planes[c].ring);
    }
    free(picture.wide_chroma);
    free(scan);
    return done;
}
