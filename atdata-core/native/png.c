/* Undoing the filters of a PNG that has one byte for each pixel, as masks do. Its twin is Pillow. */
#include "kernel.h"

enum { NONE, LEFT, ABOVE, AVERAGE, PAETH };

/* Of three neighbours, the one that is nearest to what their gradient predicts. */
INLINED int nearest(int left, int above, int corner) {
    int from_left = abs(above - corner), from_above = abs(left - corner), from_corner = abs(left + above - 2 * corner);
    return from_left <= from_above && from_left <= from_corner ? left : from_above <= from_corner ? above : corner;
}

static bool unfilter_row(int filter, const uint8_t *in, const uint8_t *above, uint8_t *restrict out, Py_ssize_t width) {
    uint8_t left = 0;
    if (filter == NONE) memcpy(out, in, (size_t)width);
    for (Py_ssize_t x = 0; filter == LEFT && x < width; x++) out[x] = left = (uint8_t)(left + in[x]);
    for (Py_ssize_t x = 0; filter == ABOVE && x < width; x++) out[x] = (uint8_t)(above[x] + in[x]);
    for (Py_ssize_t x = 0; filter == AVERAGE && x < width; x++) out[x] = left = (uint8_t)((left + above[x]) / 2 + in[x]);
    for (Py_ssize_t x = 0; filter == PAETH && x < width; x++) {
        int corner = x ? above[x - 1] : 0;
        out[x] = left = (uint8_t)((above[x] == corner ? left : nearest(left, above[x], corner)) + in[x]);
    }
    return filter <= PAETH;
}

PyObject *kernel_unfilter(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer in, out;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(arguments, "y*nw*", &in, &width, &out)) return NULL;
    bool done = width > 0 && width <= out.len && out.len % width == 0 && in.len == out.len + out.len / width;
    uint8_t *zeros = done ? calloc((size_t)width, 1) : NULL, *row = out.buf;
    const uint8_t *at = in.buf;
    Py_BEGIN_ALLOW_THREADS
    done = zeros != NULL;
    for (Py_ssize_t y = 0; done && y < out.len / width; y++, at += width + 1, row += width)
        done = unfilter_row(*at, at + 1, y ? row - width : zeros, row, width);
    Py_END_ALLOW_THREADS
    free(zeros);
    PyBuffer_Release(&in), PyBuffer_Release(&out);
    return PyBool_FromLong(done);
}
