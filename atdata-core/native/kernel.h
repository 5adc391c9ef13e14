/* What the kernel's files share. Each function has a twin in Python, and returns None where it isn't sure. */
#ifndef ATDATA_KERNEL_H
#define ATDATA_KERNEL_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || SIZE_MAX != UINT64_MAX
#error "The kernel is for 64-bit little-endian machines. Others use its twins."
#endif

enum { BLOCK = 512, LINE = 64 };

/* For a function that only prefetches. GCC would find that it has no effect, and drop its calls. */
#define INLINED static inline __attribute__((always_inline))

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

/* XXH3-64 with seed 0, of over 16 bytes. */
enum { SHORTEST_HASHED = 17, WIDEST_VECTOR = 512 };
uint64_t xxh3(const uint8_t *data, size_t length, int widest);

/* A field's code is one of these, in upper case if the value may also be nil. */
enum { STR = 's', BYTES = 'y', INT = 'i', FLOAT = 'f', BOOL = 'b', ARRAY = 'a', PACKED = 'p', RAW = 'r', TEXT = 't' };
/* These three give where a value lies, and not the value: the content of bytes or of a str, or all of it. */
#define IS_PLACE(code) ((code) == ARRAY || (code) == TEXT || (code) == RAW)

typedef struct {
    char type;
    bool negative;
    uint64_t number; /* The value of a scalar, or a length. */
    Range range;     /* The content of a str or bytes; all of a PACKED or RAW value. */
} Value;

typedef struct {
    const char *name;
    Py_ssize_t length;
    char code;
    bool nullable;
} Field;

/* Fill a zeroed value for each field from a msgpack map. Fail unless each is there once, and of its type. */
bool take_record(Range input, const Field *fields, Py_ssize_t count, Value *values);
bool read_fields(PyObject *names, const char *codes, Py_ssize_t count, Field *fields);
/* Return the column of any field that is no place, from values that lie `step` apart. */
PyObject *column_of(const Field *field, const Value *values, Py_ssize_t step, Py_ssize_t count);
/* Pass a result on, but turn a failure over text that is no UTF-8 into None. */
PyObject *unless_bad_text(PyObject *result);

/* Batches that are filled record by record, by several threads. */
typedef struct Batches Batches;
Batches *batches_new(PyObject *recipe, Py_ssize_t rows);
/* The bytes that `batches_take` needs to keep a record of this length. */
int64_t batches_room(const Batches *batches, int64_t length);
/* Each row must be claimed once, and taken, before there are columns. */
bool batches_claim(Batches *batches, int64_t row);
bool batches_take(Batches *batches, int64_t row, Range record, uint8_t *room);
/* Each thread that has taken records calls this, before another looks at their arrays. */
void batches_flush(void);
PyObject *batches_columns(const Batches *batches, Py_ssize_t number);
void batches_free(Batches *batches);

/* Leave a note for each block of a piece of tar at which a member begins. `notes` are zeroed. */
void note_members(const uint8_t *tar, int64_t length, int64_t *notes);

PyObject *gather_type(void);
PyObject *kernel_checksums(PyObject *module, PyObject *arguments);
PyObject *kernel_fill_rows(PyObject *module, PyObject *arguments);
PyObject *kernel_find_runs(PyObject *module, PyObject *arguments);
PyObject *kernel_headers(PyObject *module, PyObject *arguments);
PyObject *kernel_jpeg(PyObject *module, PyObject *arguments);
PyObject *kernel_columns(PyObject *module, PyObject *arguments);
PyObject *kernel_members(PyObject *module, PyObject *arguments);
PyObject *kernel_min_hashes(PyObject *module, PyObject *arguments);
PyObject *kernel_png(PyObject *module, PyObject *arguments);
PyObject *kernel_resize(PyObject *module, PyObject *arguments);
PyObject *kernel_stack(PyObject *module, PyObject *arguments);
PyObject *kernel_words(PyObject *module, PyObject *arguments);

#endif
