/* The entry point of `make fuzz`. The output has its exact size, so that a write beyond it is caught. */
#include "jpeg.h"

enum { MOST_PIXELS = 1 << 22 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length) {
    Frame frame;
    if (!read_frame(&frame, data, length) || (int64_t)frame.height * frame.width > MOST_PIXELS) return 0;
    for (int factor = 1; factor <= SIDE; factor *= 2) {
        const ptrdiff_t height = divide_up(frame.height, factor), width = divide_up(frame.width, factor);
        uint8_t *out = malloc(height * width * RGB);
        const Window whole = {0, height, 0, width},
                     part = {height / 3, height - height / 3, width / 2, width - width / 4};
        if (height && width) {
            decode_jpeg_rgb(data, length, factor, out, height, width, whole);
            decode_jpeg_rgb(data, length, factor, out, height, width, part);
        }
        free(out);
    }
    return 0;
}
