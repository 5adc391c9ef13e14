/* Filling rows with the longest documents that fit. The twin, in atdata-batching's `_documents.py`, explains the keys. */
#include "kernel.h"

/* Places count from 1. That of a key that was taken leads to a lower one, and 0 stands for none. */
static size_t untaken(size_t *lower, size_t place) {
    while (lower[place] != place) place = lower[place] = lower[lower[place]];
    return place;
}

static size_t count_below(const uint64_t *keys, size_t count, uint64_t room) {
    size_t low = 0;
    for (; count > 1; count -= count / 2) low += keys[low + count / 2] < room ? count / 2 : 0;
    return low + (count && keys[low] < room);
}

PyObject *kernel_fill_rows(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *array, *result = NULL;
    unsigned long long whole, size_bits;
    Py_buffer table;
    if (!PyArg_ParseTuple(arguments, "OKK", &array, &whole, &size_bits) || !table_open(array, 1, 0, &table)) return NULL;
    const uint64_t *keys = table.buf;
    size_t count = (size_t)table.len / 8, done = 0, rows = 0, *lower = PyMem_New(size_t, count + 1);
    uint64_t *taken = PyMem_New(uint64_t, count + 1), *ends = PyMem_New(uint64_t, count + 1);
    if (lower && taken && ends) {
        for (size_t place = 0; place <= count; place++) lower[place] = place;
        for (size_t place; (place = untaken(lower, count)); ends[rows++] = done)
            for (uint64_t room = whole; place; place = untaken(lower, count_below(keys, place - 1, room))) {
                lower[place] = place - 1;
                room -= (taken[done++] = keys[place - 1]) & size_bits;
            }
        result = Py_BuildValue("y#y#", taken, (Py_ssize_t)(8 * done), ends, (Py_ssize_t)(8 * rows));
    } else PyErr_NoMemory();
    PyMem_Free(lower), PyMem_Free(taken), PyMem_Free(ends);
    PyBuffer_Release(&table);
    return result;
}
