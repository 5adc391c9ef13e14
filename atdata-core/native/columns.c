/* From records that each hold a msgpack map to a column for each field. The twin is `_samples/decoder.py`. */
#include "kernel.h"

enum { NIL = 'n', LIST = 'l', MAP = 'm', DEEPEST = 32 };
/* Handing the GIL over and back can cost more than parsing a few records. */
enum { RECORDS_WORTH_THE_GIL = 64, BYTES_WORTH_THE_GIL = 64 << 10 };
/* Another core may have read the records, so they are asked for this many ahead. */
enum { AHEAD = 8 };

static bool take_number(Range *input, int bytes, uint64_t *number) {
    if (input->end - input->at < bytes) return false;
    for (*number = 0; bytes--;) *number = *number << 8 | *input->at++;
    return true;
}

/* Read a scalar, or the head of a list or a map. Extension types are left to the twin. */
static inline bool take_head(Range *input, Value *value) {
    if (input->at == input->end) return false;
    int tag = *input->at++, bytes = 0;
    value->negative = false;
    if (tag < 0x80) value->type = INT, value->number = (uint64_t)tag;
    else if (tag < 0xA0) value->type = tag < 0x90 ? MAP : LIST, value->number = tag & 0x0F;
    else if (tag < 0xC0) value->type = STR, value->number = tag & 0x1F;
    else if (tag >= 0xE0) value->type = INT, value->negative = true, value->number = (uint64_t)(tag - 256);
    else if (tag == 0xC0) value->type = NIL;
    else if (tag == 0xC2 || tag == 0xC3) value->type = BOOL, value->number = tag & 1;
    else if (tag >= 0xC4 && tag <= 0xC6) value->type = BYTES, bytes = 1 << (tag - 0xC4);
    else if (tag == 0xCA || tag == 0xCB) value->type = FLOAT, bytes = 4 << (tag - 0xCA);
    else if (tag >= 0xCC && tag <= 0xD3) value->type = INT, bytes = 1 << (tag & 3);
    else if (tag >= 0xD9 && tag <= 0xDB) value->type = STR, bytes = 1 << (tag - 0xD9);
    else if (tag >= 0xDC) value->type = tag < 0xDE ? LIST : MAP, bytes = 2 << (tag & 1);
    else return false;
    if (bytes && !take_number(input, bytes, &value->number)) return false;
    if (tag >= 0xD0 && tag <= 0xD3 && value->number >> (8 * bytes - 1)) {
        value->negative = true;
        value->number |= UINT64_MAX << (8 * bytes - 1);
    } else if (tag == 0xCA) {
        float single;
        memcpy(&single, &value->number, 4);
        memcpy(&value->number, &(double){single}, 8);
    } else if (value->type == STR || value->type == BYTES) {
        if (value->number > (uint64_t)(input->end - input->at)) return false;
        value->range = (Range){input->at, input->at + value->number};
        input->at = value->range.end;
    }
    return true;
}

/* Pass over what a list or a map holds, if that is at most `room` levels deep. */
static bool skip_items(Range *input, const Value *head, int room) {
    Value item;
    for (uint64_t items = head->type == MAP ? 2 * head->number : head->number; items; items--) {
        if (!room || !take_head(input, &item)) return false;
        if ((item.type == LIST || item.type == MAP) && !skip_items(input, &item, room - 1)) return false;
    }
    return true;
}

/* Fields mostly come in their order, so the search starts at `guess`. Return `count` for another name. */
static Py_ssize_t field_named(const Value *key, const Field *fields, Py_ssize_t count, Py_ssize_t guess) {
    for (Py_ssize_t tried = 0; tried < count; tried++, guess++) {
        const Field *field = &fields[guess = guess < count ? guess : 0];
        if (key->number == (uint64_t)field->length && !memcmp(key->range.at, field->name, key->number)) return guess;
    }
    return count;
}

bool take_record(Range input, const Field *fields, Py_ssize_t count, Value *values) {
    Value map, key = {0}, unwanted;
    Py_ssize_t found = 0;
    if (!take_head(&input, &map) || map.type != MAP) return false;
    for (; map.number; map.number--) {
        if (!take_head(&input, &key) || key.type != STR) return false;
        Py_ssize_t n = field_named(&key, fields, count, found);
        Value *value = n < count ? &values[n] : &unwanted;
        const uint8_t *begin = input.at;
        if ((n < count && value->type) || !take_head(&input, value)) return false;
        if ((value->type == LIST || value->type == MAP) && !skip_items(&input, value, DEEPEST)) return false;
        if (n == count) continue;
        char code = fields[n].code;
        if (code == PACKED || code == RAW) value->range = (Range){begin, input.at};
        else if (value->type != (code == ARRAY ? BYTES : code == TEXT ? STR : code) && !(fields[n].nullable && value->type == NIL))
            return false;
        found++;
    }
    return found == count && input.at == input.end;
}

static PyObject *scalar(const Value *value) {
    double real;
    switch (value->type) {
    case STR: return PyUnicode_DecodeUTF8((const char *)value->range.at, (Py_ssize_t)value->number, NULL);
    case BYTES: return PyBytes_FromStringAndSize((const char *)value->range.at, (Py_ssize_t)value->number);
    case BOOL: return PyBool_FromLong((long)value->number);
    case FLOAT: memcpy(&real, &value->number, 8); return PyFloat_FromDouble(real);
    case INT:
        return value->negative ? PyLong_FromLongLong((long long)value->number)
                               : PyLong_FromUnsignedLongLong(value->number);
    default: return Py_NewRef(Py_None);
    }
}

INLINED void fetch_ends(Range record, Py_ssize_t skip) {
    if (record.end - record.at <= skip) return;
    for (Py_ssize_t at = skip; at < Py_MIN(record.end - record.at, skip + 256); at += LINE)
        __builtin_prefetch(record.at + at);
    __builtin_prefetch(record.end - 1);
}

static PyObject *as_list(const Value *values, Py_ssize_t step, Py_ssize_t count) {
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        if (i + AHEAD < count && values[(i + AHEAD) * step].type == STR) fetch_ends(values[(i + AHEAD) * step].range, 0);
        PyObject *item = scalar(&values[i * step]);
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

/* Where each value starts and stops, counted from the start of its record. */
static PyObject *as_places(const Value *values, Py_ssize_t step, const Spans *records) {
    PyObject *places = PyBytes_FromStringAndSize(NULL, 16 * records->count);
    char *out = places ? PyBytes_AsString(places) : NULL;
    for (Py_ssize_t i = 0; out && i < records->count; i++) {
        const Range *range = &values[i * step].range;
        int64_t pair[] = {range->at - records->ranges[i].at, range->end - records->ranges[i].at};
        memcpy(out + 16 * i, pair, 16);
    }
    return places;
}

/* One msgpack list of the values, which msgspec then decodes in a single call. */
static PyObject *as_packed(const Value *values, Py_ssize_t step, Py_ssize_t count) {
    Py_ssize_t size = 5;
    for (Py_ssize_t i = 0; i < count; i++) size += values[i * step].range.end - values[i * step].range.at;
    PyObject *packed = PyBytes_FromStringAndSize(NULL, size);
    if (!packed) return NULL;
    uint8_t *out = (uint8_t *)PyBytes_AsString(packed);
    *out++ = 0xDD;
    for (int shift = 24; shift >= 0; shift -= 8) *out++ = (uint8_t)(count >> shift);
    for (Py_ssize_t i = 0; i < count; i++) {
        Range range = values[i * step].range;
        memcpy(out, range.at, (size_t)(range.end - range.at));
        out += range.end - range.at;
    }
    return packed;
}

PyObject *column_of(const Field *field, const Value *values, Py_ssize_t step, Py_ssize_t count) {
    return field->code == PACKED ? as_packed(values, step, count) : as_list(values, step, count);
}

PyObject *unless_bad_text(PyObject *result) {
    if (result || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) return result;
    PyErr_Clear();
    return Py_NewRef(Py_None);
}

static PyObject *decode(const Spans *records, Py_ssize_t skip, const Field *fields, Py_ssize_t count, Value *values) {
    bool sure = skip >= 0 && records->count <= UINT32_MAX;
    PyThreadState *thread = records->count >= RECORDS_WORTH_THE_GIL ? PyEval_SaveThread() : NULL;
    for (Py_ssize_t i = 0; sure && i < records->count; i++) {
        Range record = records->ranges[i];
        if (i + AHEAD < records->count) fetch_ends(records->ranges[i + AHEAD], skip);
        sure = record.end - record.at >= skip &&
               take_record((Range){record.at + skip, record.end}, fields, count, values + i * count);
    }
    if (thread) PyEval_RestoreThread(thread);
    if (!sure) return Py_NewRef(Py_None);
    PyObject *columns = PyList_New(count);
    for (Py_ssize_t n = 0; columns && n < count; n++) {
        PyObject *column = IS_PLACE(fields[n].code) ? as_places(values + n, count, records)
                                                    : column_of(&fields[n], values + n, count, records->count);
        if (!column || PyList_SetItem(columns, n, column) < 0) Py_CLEAR(columns);
    }
    return unless_bad_text(columns);
}

bool read_fields(PyObject *names, const char *codes, Py_ssize_t count, Field *fields) {
    for (Py_ssize_t n = 0; n < count; n++) {
        PyObject *name = PyTuple_GetItem(names, n);
        if (!name || !(fields[n].name = PyUnicode_AsUTF8AndSize(name, &fields[n].length))) return false;
        fields[n].code = codes[n] | 0x20;
        fields[n].nullable = fields[n].code != codes[n] && !IS_PLACE(fields[n].code);
    }
    return true;
}

PyObject *kernel_columns(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *buffers, *table, *names, *columns = NULL;
    Py_ssize_t skip, count;
    const char *codes;
    Spans records;
    if (!PyArg_ParseTuple(arguments, "OOnOs#", &buffers, &table, &skip, &names, &codes, &count)) return NULL;
    if (!spans_open(buffers, table, &records)) return NULL;
    Field *fields = PyMem_New(Field, (size_t)count);
    Value *values = PyMem_Calloc((size_t)records.count, (size_t)count * sizeof(Value));
    if (!fields || !values) PyErr_NoMemory();
    else if (read_fields(names, codes, count, fields)) columns = decode(&records, skip, fields, count, values);
    PyMem_Free(fields);
    PyMem_Free(values);
    spans_close(&records);
    return columns;
}

static bool copy_rows(const Spans *arrays, Py_ssize_t header, const Py_buffer *out) {
    Py_ssize_t size = arrays->count ? out->len / arrays->count : 0;
    if (header < 0 || size * arrays->count != out->len) return false;
    for (Py_ssize_t i = 0; i < arrays->count; i++) {
        Range array = arrays->ranges[i];
        if (array.end - array.at - header != size || memcmp(array.at, arrays->ranges[0].at, (size_t)header))
            return false;
        memcpy((char *)out->buf + i * size, array.at + header, (size_t)size);
    }
    return true;
}

PyObject *kernel_stack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *buffers, *table, *result = NULL;
    Py_ssize_t header;
    Py_buffer out;
    Spans arrays;
    if (!PyArg_ParseTuple(arguments, "OOnw*", &buffers, &table, &header, &out)) return NULL;
    if (spans_open(buffers, table, &arrays)) {
        PyThreadState *thread = out.len >= BYTES_WORTH_THE_GIL ? PyEval_SaveThread() : NULL;
        bool alike = copy_rows(&arrays, header, &out);
        if (thread) PyEval_RestoreThread(thread);
        result = PyBool_FromLong(alike);
        spans_close(&arrays);
    }
    PyBuffer_Release(&out);
    return result;
}
