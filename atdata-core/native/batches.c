/* Decoding each record right after it is read, while it is in the processor's cache. An array goes straight to
 * its row of its batch, and other values wait for the GIL. The twin is reading first, and decoding then.
 */
#include "kernel.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

typedef struct {
    const char *header;
    Py_ssize_t header_length, size;
    Py_buffer *stacks; /* One for each batch. */
} Array;

struct Batches {
    PyObject *recipe; /* It owns the names and the headers. */
    Py_ssize_t skip, count, size, batches, held, left_out;
    Field *fields;
    Array *arrays;
    Py_buffer *stacks;
    Value *values;
    bool *claimed;
};

/* Python decodes aligned text a word at a time, and other text byte by byte. */
enum { ALIGNMENT = 8 };
enum { WORTH_STREAMING = 2048 };

static int64_t aligned(int64_t size) { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

/* A batch is used megabytes later, or by a device. Plain stores would first fetch its old content. */
static void copy_past_cache(char *out, const uint8_t *in, size_t length) {
    size_t at = 0;
#ifdef __x86_64__
    if (length >= WORTH_STREAMING) {
        memcpy(out, in, at = -(uintptr_t)out % LINE);
        for (size_t end = length - (length - at) % LINE; at < end; at += sizeof(__m128i))
            _mm_stream_si128((void *)(out + at), _mm_loadu_si128((const void *)(in + at)));
    }
#endif
    memcpy(out + at, in + at, length - at);
}

void batches_flush(void) {
#ifdef __x86_64__
    _mm_sfence();
#endif
}

static bool hold_array(Batches *self, Array *array, PyObject *given) {
    PyObject *stacks;
    if (!given || !PyArg_Parse(given, "(y#O)", &array->header, &array->header_length, &stacks)) return false;
    array->stacks = self->stacks + self->held;
    for (Py_ssize_t n = 0; n < self->batches; n++) {
        PyObject *stack = PyList_GetItem(stacks, n);
        if (!stack || PyObject_GetBuffer(stack, &array->stacks[n], PyBUF_WRITABLE) < 0) return false;
        self->held++;
        array->size = array->stacks[0].len / self->size;
        if (array->stacks[n].len != array->size * self->size) {
            PyErr_SetString(PyExc_ValueError, "the stacks of a field differ in size");
            return false;
        }
    }
    self->left_out += array->header_length + array->size;
    return true;
}

static bool prepare(Batches *self, Py_ssize_t rows) {
    PyObject *names, *arrays;
    const char *codes;
    if (!PyArg_ParseTuple(self->recipe, "nnOs#O", &self->size, &self->skip, &names, &codes, &self->count, &arrays))
        return false;
    if (self->size < 1 || self->skip < 0 || rows % self->size) {
        PyErr_SetString(PyExc_ValueError, "the records make no whole batches");
        return false;
    }
    size_t count = (size_t)self->count;
    self->batches = rows / self->size, self->left_out = self->skip;
    self->fields = PyMem_New(Field, count);
    self->arrays = PyMem_New(Array, count);
    self->stacks = PyMem_Calloc((size_t)self->batches, count * sizeof(Py_buffer));
    self->values = rows < INT32_MAX && count < INT32_MAX ? PyMem_New(Value, (size_t)rows * count) : NULL;
    self->claimed = PyMem_Calloc((size_t)rows, sizeof(bool));
    if (!self->fields || !self->arrays || !self->stacks || !self->values || !self->claimed)
        return PyErr_NoMemory() != NULL;
    if (!read_fields(names, codes, self->count, self->fields)) return false;
    for (Py_ssize_t n = 0; n < self->count; n++)
        if (self->fields[n].code == ARRAY && !hold_array(self, &self->arrays[n], PyTuple_GetItem(arrays, n)))
            return false;
    return true;
}

Batches *batches_new(PyObject *recipe, Py_ssize_t rows) {
    Batches *self = PyMem_Calloc(1, sizeof(Batches));
    if (!self) return (Batches *)PyErr_NoMemory();
    self->recipe = Py_NewRef(recipe);
    if (prepare(self, rows)) return self;
    batches_free(self);
    return NULL;
}

int64_t batches_room(const Batches *self, int64_t length) {
    return aligned(Py_MAX(length - self->left_out, 0)) + ALIGNMENT * self->count;
}

bool batches_claim(Batches *self, int64_t row) {
    return row >= 0 && row < self->batches * self->size && !self->claimed[row] && (self->claimed[row] = true);
}

bool batches_take(Batches *self, int64_t row, Range record, uint8_t *room) {
    if (record.end - record.at < self->skip) return false;
    int64_t left = batches_room(self, record.end - record.at);
    Value *values = self->values + row * self->count;
    for (Py_ssize_t n = 0; n < self->count; n++) values[n] = (Value){0};
    if (!take_record((Range){record.at + self->skip, record.end}, self->fields, self->count, values)) return false;
    for (Py_ssize_t n = 0; n < self->count; n++) {
        Range *range = &values[n].range;
        Py_ssize_t length = range->end - range->at;
        if (self->fields[n].code == ARRAY) {
            const Array *array = &self->arrays[n];
            if (length != array->header_length + array->size) return false;
            if (memcmp(range->at, array->header, (size_t)array->header_length)) return false;
            char *out = (char *)array->stacks[row / self->size].buf + row % self->size * array->size;
            copy_past_cache(out, range->at + array->header_length, (size_t)array->size);
        } else if (range->at) {
            if ((left -= aligned(length)) < 0) return false;
            memcpy(room, range->at, (size_t)length);
            *range = (Range){room, room + length};
            room += aligned(length);
        }
    }
    return true;
}

PyObject *batches_columns(const Batches *self, Py_ssize_t number) {
    if (number < 0 || number >= self->batches) return PyErr_Format(PyExc_IndexError, "no batch %zd", number);
    const Value *first = self->values + number * self->size * self->count;
    PyObject *columns = PyList_New(self->count);
    for (Py_ssize_t n = 0; columns && n < self->count; n++) {
        const Field *field = &self->fields[n];
        PyObject *column =
            field->code == ARRAY ? Py_NewRef(Py_None) : column_of(field, first + n, self->count, self->size);
        if (!column || PyList_SetItem(columns, n, column) < 0) Py_CLEAR(columns);
    }
    return unless_bad_text(columns);
}

void batches_free(Batches *self) {
    if (!self) return;
    while (self->held) PyBuffer_Release(&self->stacks[--self->held]);
    Py_DECREF(self->recipe);
    PyMem_Free(self->fields);
    PyMem_Free(self->arrays);
    PyMem_Free(self->stacks);
    PyMem_Free(self->values);
    PyMem_Free(self->claimed);
    PyMem_Free(self);
}
