/* The loops that every RGB photo goes through, for x86 processors with AVX2, as Python calls them.
 *
 * The module is optional. Each loop gives exactly the result of the library call that stands in for it
 * elsewhere, and runs without the interpreter lock.
 */
#include <Python.h>

#include "jpeg.h"
#include "resize.h"

enum { LEVELS = 256 };

static void look_up_planes(const Py_buffer *in, const float *tables, float *out) {
    const Py_ssize_t height = in->shape[0], width = in->shape[1], step = in->strides[1];
    for (Py_ssize_t channel = 0; channel < in->shape[2]; channel++) {
        const float *table = tables + channel * LEVELS;
        for (Py_ssize_t y = 0; y < height; y++, out += width) {
            const uint8_t *level = (const uint8_t *)in->buf + y * in->strides[0] + channel * in->strides[2];
            Py_ssize_t x = 0;
            for (; x + 4 <= width; x += 4, level += 4 * step)
                _mm_storeu_ps(out + x, _mm_setr_ps(table[level[0]], table[level[step]],
                                                   table[level[2 * step]], table[level[3 * step]]));
            for (; x < width; x++, level += step) out[x] = table[*level];
        }
    }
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

static PyObject *resize(PyObject *module, PyObject *arguments) {
    PyObject *pixels, *target;
    double step_down, step_across;
    int is_cubic = 0;
    if (!PyArg_ParseTuple(arguments, "OOdd|p", &pixels, &target, &step_down, &step_across, &is_cubic))
        return NULL;
    Py_buffer in = {0}, out = {0};
    int done = view(pixels, &in, PyBUF_STRIDES, "B", 3) &&
               view(target, &out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE, "B", 3) &&
               require(in.shape[2] == RGB && out.shape[2] == RGB, "Expected three channels.") &&
               require(in.strides[2] == 1 && (in.strides[1] == RGB || in.shape[1] == 1),
                       "Expected rows without gaps.") &&
               require(step_down > 0 && step_across > 0 && isfinite(step_down + step_across),
                       "Expected positive steps.") &&
               /* Beyond the picture, a cubic's weights may add up to nearly nothing, and then overflow. */
               require(!is_cubic || (step_down == (double)in.shape[0] / out.shape[0] &&
                                     step_across == (double)in.shape[1] / out.shape[1]),
                       "Expected steps that span the picture.");
    if (done) {
        Py_BEGIN_ALLOW_THREADS;
        done = resize_rgb(&in, &out, step_down, step_across, is_cubic);
        Py_END_ALLOW_THREADS;
        if (!done) PyErr_NoMemory();
    }
    PyBuffer_Release(&in);
    PyBuffer_Release(&out);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *look_up(PyObject *module, PyObject *arguments) {
    PyObject *pixels, *levels, *target;
    if (!PyArg_ParseTuple(arguments, "OOO", &pixels, &levels, &target)) return NULL;
    Py_buffer in = {0}, tables = {0}, out = {0};
    int done =
        view(pixels, &in, PyBUF_STRIDES, "B", 3) && view(levels, &tables, PyBUF_C_CONTIGUOUS, "f", 2) &&
        view(target, &out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE, "f", 3) &&
        require(tables.shape[0] == in.shape[2] && tables.shape[1] == LEVELS,
                "Expected a table per channel.") &&
        require(out.shape[0] == in.shape[2] && out.shape[1] == in.shape[0] && out.shape[2] == in.shape[1],
                "Expected a plane per channel.");
    if (done) {
        Py_BEGIN_ALLOW_THREADS;
        look_up_planes(&in, tables.buf, out.buf);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&in);
    PyBuffer_Release(&tables);
    PyBuffer_Release(&out);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *decode_jpeg(PyObject *module, PyObject *arguments) {
    PyObject *file, *target;
    int factor, is_decoded = 0;
    /* Only bytes, since they cannot change between being checked and being used. */
    if (!PyArg_ParseTuple(arguments, "SiO", &file, &factor, &target)) return NULL;
    Py_buffer out = {0};
    const int fits = view(target, &out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE, "B", 3) &&
                     require(out.shape[2] == RGB, "Expected three channels.") &&
                     require(factor > 0 && SIDE % factor == 0, "Expected a factor of 1, 2, 4 or 8.");
    if (fits) {
        const uint8_t *data = (const uint8_t *)PyBytes_AS_STRING(file);
        const size_t length = PyBytes_GET_SIZE(file);
        Py_BEGIN_ALLOW_THREADS;
        is_decoded = decode_jpeg_rgb(data, length, factor, out.buf, out.shape[0], out.shape[1]);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&out);
    return fits ? PyBool_FromLong(is_decoded) : NULL;
}

static PyMethodDef functions[] = {
    {"decode_jpeg", decode_jpeg, METH_VARARGS, NULL},
    {"resize", resize, METH_VARARGS, NULL},
    {"look_up", look_up, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_avx2", NULL, 0, functions};

PyMODINIT_FUNC PyInit__avx2(void) { return PyModuleDef_Init(&definition); }
