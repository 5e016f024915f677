/* The loops that every RGB photo goes through, for x86 processors with AVX2, as Python calls them.
 *
 * The module is optional. Each loop gives exactly the result of the library call that stands in for it
 * elsewhere, and runs without the interpreter lock unless the picture is tiny.
 */
#include <Python.h>

#include "jpeg.h"
#include "png.h"
#include "resize.h"
#include "warp.h"

/* For less work than this, handing the interpreter lock to another thread and waiting for it costs more. */
enum { LEAST_UNLOCKED_BYTES = 1 << 15 };

static PyThreadState *unlock_for(Py_ssize_t bytes) {
    return bytes < LEAST_UNLOCKED_BYTES ? NULL : PyEval_SaveThread();
}

static void lock_again(PyThreadState *state) {
    if (state) PyEval_RestoreThread(state);
}

static int view(PyObject *array, Py_buffer *buffer, int flags, const char *format, int dimensions) {
    if (PyObject_GetBuffer(array, buffer, flags | PyBUF_FORMAT) < 0) return 0;
    if (buffer->ndim == dimensions && buffer->len > 0 && strcmp(buffer->format, format) == 0) return 1;
    PyErr_Format(PyExc_ValueError, "Expected a filled array of type %s with %d dimensions.", format,
                 dimensions);
    return 0;
}

static int require(int holds, const char *message) {
    if (!holds) PyErr_SetString(PyExc_ValueError, message);
    return holds;
}

static int view_rgb(PyObject *pixels, Py_buffer *in) {
    return view(pixels, in, PyBUF_STRIDES, "B", 3) &&
           require(in->shape[2] == RGB, "Expected three channels.") &&
           require(in->strides[2] == 1 && (in->strides[1] == RGB || in->shape[1] == 1),
                   "Expected rows without gaps.");
}

static int view_output(PyObject *target, Py_buffer *out, Py_ssize_t channels) {
    return view(target, out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE, "B", 3) &&
           require(!channels || out->shape[2] == channels, "Expected another number of channels.");
}

static int view_floats(PyObject *levels, Py_buffer *tables, PyObject *target, Py_buffer *out,
                       Py_ssize_t channels, Floats *floats) {
    if (!view(levels, tables, PyBUF_C_CONTIGUOUS, "f", 2) ||
        !view(target, out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE, "f", 3))
        return 0;
    *floats = (Floats){tables->buf, out->buf, channels, out->shape[1], out->shape[2]};
    return require(tables->shape[0] == channels && tables->shape[1] == LEVELS,
                   "Expected a table per channel.") &&
           require(out->shape[0] == channels, "Expected a plane per channel.");
}

static int is_within(Py_ssize_t start, Py_ssize_t count, Py_ssize_t length) {
    return require(start >= 0 && count <= length && start <= length - count,
                   "Expected a part of the picture.");
}

/* Without a count of outputs, those that are wanted are all. */
static int complete_axis(Axis *axis, Py_ssize_t inputs, Py_ssize_t count, int is_cubic) {
    axis->count = count;
    axis->outputs = axis->outputs ? axis->outputs : count;
    return is_within(axis->start, count, axis->outputs) &&
           require(axis->step > 0 && isfinite(2 * axis->step), "Expected positive steps.") &&
           /* Beyond the picture, a cubic's weights may add up to nearly nothing, and then overflow. */
           require(!is_cubic || axis->step == (double)inputs / axis->outputs,
                   "Expected steps that span the picture.");
}

static PyObject *resize(PyObject *module, PyObject *arguments) {
    PyObject *pixels, *target, *levels = Py_None;
    Axis down = {0}, across = {0};
    int is_cubic = 0;
    if (!PyArg_ParseTuple(arguments, "OOdd|ppO(nn)(nn)", &pixels, &target, &down.step, &across.step,
                          &is_cubic, &across.is_reversed, &levels, &down.outputs, &across.outputs,
                          &down.start, &across.start))
        return NULL;
    Py_buffer in = {0}, tables = {0}, out = {0};
    Floats floats;
    const int has_tables = levels != Py_None;
    int done = view_rgb(pixels, &in) &&
               (has_tables ? view_floats(levels, &tables, target, &out, RGB, &floats)
                           : view_output(target, &out, RGB)) &&
               complete_axis(&down, in.shape[0], out.shape[has_tables], is_cubic) &&
               complete_axis(&across, in.shape[1], out.shape[has_tables + 1], is_cubic);
    if (done) {
        PyThreadState *state = unlock_for(in.len + down.count * across.count * RGB);
        done = resize_rgb(&in, down, across, is_cubic, out.buf, has_tables ? &floats : NULL);
        lock_again(state);
        if (!done) PyErr_NoMemory();
    }
    PyBuffer_Release(&in);
    PyBuffer_Release(&tables);
    PyBuffer_Release(&out);
    return done ? Py_NewRef(Py_None) : NULL;
}

static void look_up_rows(const Py_buffer *in, const Floats *floats) {
    const uint8_t *const pixels = in->buf;
    const Py_ssize_t step = in->strides[1], last = (floats->width - 1) * step;
    const int has_rows = Py_ABS(step) <= RGB + 1;
    for (Py_ssize_t y = 0; y < floats->height; y++) {
        if (has_rows && y + ROWS_AHEAD < floats->height)
            prefetch(pixels + (y + ROWS_AHEAD) * in->strides[0] + Py_MIN(last, 0), Py_ABS(last) + 1);
        write_floats(floats, y, pixels + y * in->strides[0], step, in->strides[2]);
    }
    finish_floats();
}

static PyObject *look_up(PyObject *module, PyObject *arguments) {
    PyObject *pixels, *levels, *target;
    if (!PyArg_ParseTuple(arguments, "OOO", &pixels, &levels, &target)) return NULL;
    Py_buffer in = {0}, tables = {0}, out = {0};
    Floats floats;
    const int done = view(pixels, &in, PyBUF_STRIDES, "B", 3) &&
                     view_floats(levels, &tables, target, &out, in.shape[2], &floats) &&
                     require(floats.height == in.shape[0] && floats.width == in.shape[1],
                             "Expected planes of the picture's size.");
    if (done) {
        PyThreadState *state = unlock_for(in.len);
        look_up_rows(&in, &floats);
        lock_again(state);
    }
    PyBuffer_Release(&in);
    PyBuffer_Release(&tables);
    PyBuffer_Release(&out);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *warp(PyObject *module, PyObject *arguments) {
    PyObject *pixels, *levels, *target;
    float m[3][3];
    Padding padding = {0};
    int border, is_done = 0;
    if (!PyArg_ParseTuple(arguments, "O((fff)(fff)(fff))(iiii)i(bbb)OO", &pixels, m[0], m[0] + 1, m[0] + 2,
                          m[1], m[1] + 1, m[1] + 2, m[2], m[2] + 1, m[2] + 2, &padding.top, &padding.bottom,
                          &padding.left, &padding.right, &border, padding.fill, padding.fill + 1,
                          padding.fill + 2, &levels, &target))
        return NULL;
    padding.border = border;
    Py_buffer in = {0}, tables = {0}, out = {0};
    Floats floats;
    const int fits = view_rgb(pixels, &in) && view_floats(levels, &tables, target, &out, RGB, &floats) &&
                     require(floats.width % WARP_GROUP == 0, "Expected a width of whole groups.") &&
                     require((padding.top | padding.bottom | padding.left | padding.right) >= 0,
                             "Expected no negative margin.") &&
                     require(border >= CONSTANT && border <= REFLECT, "Expected a known border.");
    if (fits) {
        PyThreadState *state = unlock_for(in.len + out.len);
        is_done = warp_rgb(&in, &padding, m, &floats);
        lock_again(state);
    }
    PyBuffer_Release(&in);
    PyBuffer_Release(&tables);
    PyBuffer_Release(&out);
    return fits ? PyBool_FromLong(is_done) : NULL;
}

static PyObject *slide_rows(PyObject *module, PyObject *arguments) {
    PyObject *pixels, *firsts, *shares, *target;
    uint8_t fill[RGB];
    if (!PyArg_ParseTuple(arguments, "OOO(bbb)O", &pixels, &firsts, &shares, fill, fill + 1, fill + 2,
                          &target))
        return NULL;
    Py_buffer in = {0}, starts = {0}, weights = {0}, out = {0};
    int done = view_rgb(pixels, &in) && view(firsts, &starts, PyBUF_C_CONTIGUOUS, "i", 1) &&
               view(shares, &weights, PyBUF_C_CONTIGUOUS, "f", 2) && view_output(target, &out, RGB) &&
               require(starts.shape[0] == in.shape[0] && weights.shape[0] == in.shape[0] &&
                           weights.shape[1] == SLIDE_TAPS && out.len == in.len,
                       "Expected a start, four weights and an output for each row.");
    if (done) {
        PyThreadState *state = unlock_for(in.len);
        done = slide_rgb(&in, starts.buf, weights.buf, fill, out.buf);
        lock_again(state);
        if (!done) PyErr_NoMemory();
    }
    PyBuffer_Release(&in);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&weights);
    PyBuffer_Release(&out);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *decode_jpeg(PyObject *module, PyObject *arguments) {
    PyObject *file, *target;
    Window window = {.bottom = PY_SSIZE_T_MAX, .right = PY_SSIZE_T_MAX};
    int factor, is_decoded = 0;
    /* Only bytes, since they cannot change between being checked and being used. */
    if (!PyArg_ParseTuple(arguments, "SiO|nnnn", &file, &factor, &target, &window.top, &window.bottom,
                          &window.left, &window.right))
        return NULL;
    Py_buffer out = {0};
    int fits = view_output(target, &out, RGB) &&
               require(factor > 0 && SIDE % factor == 0, "Expected a factor of 1, 2, 4 or 8.");
    if (fits) {
        window.bottom = Py_MIN(window.bottom, out.shape[0]);
        window.right = Py_MIN(window.right, out.shape[1]);
        fits = require(
            0 <= window.top && window.top < window.bottom && 0 <= window.left && window.left < window.right,
            "Expected a part of the picture.");
    }
    if (fits) {
        const uint8_t *data = (const uint8_t *)PyBytes_AS_STRING(file);
        const size_t length = PyBytes_GET_SIZE(file);
        Py_BEGIN_ALLOW_THREADS;
        is_decoded = decode_jpeg_rgb(data, length, factor, out.buf, out.shape[0], out.shape[1], window);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&out);
    return fits ? PyBool_FromLong(is_decoded) : NULL;
}

static PyObject *unfilter_png(PyObject *module, PyObject *arguments) {
    PyObject *rows, *target;
    int is_done = 0;
    if (!PyArg_ParseTuple(arguments, "SO", &rows, &target)) return NULL;
    Py_buffer out = {0};
    const int fits =
        view_output(target, &out, 0) && require(out.shape[2] <= RGB + 1, "Expected up to four channels.");
    if (fits && PyBytes_GET_SIZE(rows) == out.len + out.shape[0]) {
        const uint8_t *filtered = (const uint8_t *)PyBytes_AS_STRING(rows);
        PyThreadState *state = unlock_for(out.len);
        is_done = unfilter_rows(filtered, out.shape[0], out.len / out.shape[0], (int)out.shape[2], out.buf);
        lock_again(state);
    }
    PyBuffer_Release(&out);
    return fits ? PyBool_FromLong(is_done) : NULL;
}

static PyMethodDef functions[] = {
    {"decode_jpeg", decode_jpeg, METH_VARARGS, NULL},
    {"unfilter_png", unfilter_png, METH_VARARGS, NULL},
    {"resize", resize, METH_VARARGS, NULL},
    {"warp", warp, METH_VARARGS, NULL},
    {"slide_rows", slide_rows, METH_VARARGS, NULL},
    {"look_up", look_up, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_avx2", NULL, 0, functions};

PyMODINIT_FUNC PyInit__avx2(void) { return PyModuleDef_Init(&definition); }
