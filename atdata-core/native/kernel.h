/* What the kernel's files share. Each function has a twin in Python, and returns None where it isn't sure. */
#ifndef ATDATA_KERNEL_H
#define ATDATA_KERNEL_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || SIZE_MAX != UINT64_MAX
#error "The kernel is for 64-bit little-endian machines. Others use its twins."
#endif

enum { BLOCK = 512 };

typedef struct {
    const uint8_t *at, *end;
} Range;

/* The ranges of a Python `Spans`, whose buffers stay held until `spans_close`. */
typedef struct {
    Py_ssize_t count, held;
    Range *ranges;
    Py_buffer *buffers;
} Spans;

/* Both set an exception when they return false. A table has rows of at least `columns` 64-bit integers. */
bool table_open(PyObject *array, Py_ssize_t columns, int flags, Py_buffer *table);
bool spans_open(PyObject *buffers, PyObject *table, Spans *spans);
void spans_close(Spans *spans);

/* XXH3-64 with seed 0, of over 240 bytes. A record has at least a tar header, so nothing is shorter. */
enum { SHORTEST_HASHED = 241 };
uint64_t xxh3(const uint8_t *data, size_t length, bool vectors);

PyObject *gather_type(void);
PyObject *kernel_checksums(PyObject *module, PyObject *arguments);
PyObject *kernel_headers(PyObject *module, PyObject *data);
PyObject *kernel_columns(PyObject *module, PyObject *arguments);
PyObject *kernel_stack(PyObject *module, PyObject *arguments);

#endif
