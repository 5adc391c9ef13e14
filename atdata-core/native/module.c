/* The module `atdata._native`, and how its functions take spans. `_native.pyi` documents them. */
#include "kernel.h"

bool table_open(PyObject *array, Py_ssize_t columns, int flags, Py_buffer *table) {
    if (PyObject_GetBuffer(array, table, PyBUF_C_CONTIGUOUS | flags) < 0) return false;
    if (table->ndim == 2 && table->itemsize == 8 && table->shape[1] >= columns && (uintptr_t)table->buf % 8 == 0)
        return true;
    PyBuffer_Release(table);
    PyErr_Format(PyExc_ValueError, "a table needs %zd columns of 64-bit integers", columns);
    return false;
}

static bool spans_fill(PyObject *buffers, const Py_buffer *table, Spans *spans) {
    const int64_t *row = table->buf;
    const Py_buffer *buffer = NULL;
    int64_t number = -1;
    for (Py_ssize_t i = 0; i < spans->count; i++, row += table->shape[1]) {
        if (!buffer || row[0] != number) {
            PyObject *item = PyList_GetItem(buffers, number = row[0]);
            if (!item || PyObject_GetBuffer(item, &spans->buffers[spans->held], PyBUF_SIMPLE) < 0) return false;
            buffer = &spans->buffers[spans->held++];
        }
        int64_t start = row[1], stop = row[2];
        if (start < 0 || start > stop || stop > buffer->len) {
            PyErr_SetString(PyExc_ValueError, "a span lies outside its buffer");
            return false;
        }
        spans->ranges[i] = (Range){(uint8_t *)buffer->buf + start, (uint8_t *)buffer->buf + stop};
    }
    return true;
}

bool spans_open(PyObject *buffers, PyObject *array, Spans *spans) {
    Py_buffer table;
    if (!table_open(array, 3, 0, &table)) return false;
    size_t count = (size_t)table.shape[0];
    *spans = (Spans){table.shape[0], 0, PyMem_New(Range, count), PyMem_New(Py_buffer, count)};
    bool filled = spans->ranges && spans->buffers ? spans_fill(buffers, &table, spans) : PyErr_NoMemory() != NULL;
    PyBuffer_Release(&table);
    if (!filled) spans_close(spans);
    return filled;
}

void spans_close(Spans *spans) {
    while (spans->held) PyBuffer_Release(&spans->buffers[--spans->held]);
    PyMem_Free(spans->ranges);
    PyMem_Free(spans->buffers);
}

PyObject *kernel_checksums(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *buffers, *table;
    int widest = WIDEST_VECTOR;
    Spans spans;
    if (!PyArg_ParseTuple(arguments, "OO|i", &buffers, &table, &widest) || !spans_open(buffers, table, &spans))
        return NULL;
    PyObject *sums = PyBytes_FromStringAndSize(NULL, 8 * spans.count);
    Py_ssize_t done = 0;
    if (sums) {
        char *out = PyBytes_AsString(sums);
        Py_BEGIN_ALLOW_THREADS
        for (; done < spans.count && spans.ranges[done].end - spans.ranges[done].at >= SHORTEST_HASHED; done++) {
            Range range = spans.ranges[done];
            uint64_t sum = xxh3(range.at, (size_t)(range.end - range.at), widest);
            memcpy(out + 8 * done, &sum, 8);
        }
        Py_END_ALLOW_THREADS
    }
    spans_close(&spans);
    if (!sums || done == spans.count) return sums;
    Py_DECREF(sums);
    return Py_NewRef(Py_None);
}

/* The characters of UTF-8 text are its bytes that don't begin with the bits 10. */
static int64_t characters_in(Range text) {
    int64_t count = text.end - text.at;
    for (uint64_t eight; text.end - text.at >= 8; text.at += 8) {
        memcpy(&eight, text.at, 8);
        count -= (int64_t)((eight >> 7 & ~eight >> 6 & 0x0101010101010101u) * 0x0101010101010101u >> 56);
    }
    for (; text.at < text.end; text.at++) count -= *text.at >> 6 == 2;
    return count;
}

static PyObject *kernel_characters(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *buffers, *table;
    Spans spans;
    if (!PyArg_ParseTuple(arguments, "OO", &buffers, &table) || !spans_open(buffers, table, &spans)) return NULL;
    PyObject *counts = PyBytes_FromStringAndSize(NULL, 8 * spans.count);
    char *out = counts ? PyBytes_AsString(counts) : NULL;
    for (Py_ssize_t i = 0; out && i < spans.count; i++) memcpy(out + 8 * i, &(int64_t){characters_in(spans.ranges[i])}, 8);
    spans_close(&spans);
    return counts;
}

static PyObject *kernel_join(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *buffers, *table, *result = NULL;
    Py_buffer out;
    Spans spans;
    if (!PyArg_ParseTuple(arguments, "OOw*", &buffers, &table, &out)) return NULL;
    if (spans_open(buffers, table, &spans)) {
        Py_ssize_t done = 0, at = 0;
        Py_BEGIN_ALLOW_THREADS
        for (; done < spans.count; done++) {
            Py_ssize_t length = spans.ranges[done].end - spans.ranges[done].at;
            if (length > out.len - at) break;
            if (length) memmove((char *)out.buf + at, spans.ranges[done].at, (size_t)length);
            at += length;
        }
        Py_END_ALLOW_THREADS
        result = PyBool_FromLong(done == spans.count && at == out.len);
        spans_close(&spans);
    }
    PyBuffer_Release(&out);
    return result;
}

/* Whether each item of a list is a list of ints and floats, and none is of a subclass. */
static PyObject *kernel_lists_of_numbers(PyObject *Py_UNUSED(module), PyObject *lists) {
    if (!PyList_CheckExact(lists)) return Py_NewRef(Py_False);
    for (Py_ssize_t i = PyList_Size(lists); i--;) {
        PyObject *list = PyList_GetItem(lists, i);
        if (!PyList_CheckExact(list)) return Py_NewRef(Py_False);
        for (Py_ssize_t n = PyList_Size(list); n--;) {
            PyObject *item = PyList_GetItem(list, n);
            if (!PyLong_CheckExact(item) && !PyFloat_CheckExact(item)) return Py_NewRef(Py_False);
        }
    }
    return Py_NewRef(Py_True);
}

static PyMethodDef functions[] = {
    {"characters", kernel_characters, METH_VARARGS, NULL},
    {"checksums", kernel_checksums, METH_VARARGS, NULL},
    {"columns", kernel_columns, METH_VARARGS, NULL},
    {"fill_rows", kernel_fill_rows, METH_VARARGS, NULL},
    {"find_runs", kernel_find_runs, METH_VARARGS, NULL},
    {"headers", kernel_headers, METH_VARARGS, NULL},
    {"join", kernel_join, METH_VARARGS, NULL},
    {"jpeg", kernel_jpeg, METH_VARARGS, NULL},
    {"lists_of_numbers", kernel_lists_of_numbers, METH_O, NULL},
    {"members", kernel_members, METH_VARARGS, NULL},
    {"min_hashes", kernel_min_hashes, METH_VARARGS, NULL},
    {"png", kernel_png, METH_VARARGS, NULL},
    {"resize", kernel_resize, METH_VARARGS, NULL},
    {"stack", kernel_stack, METH_VARARGS, NULL},
    {"words", kernel_words, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "atdata._native", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition), *gather = module ? gather_type() : NULL;
    if (!gather || PyModule_AddObjectRef(module, "Gather", gather) < 0) Py_CLEAR(module);
    Py_XDECREF(gather);
    return module;
}
