/* Finding the members of a tar: plain files, each after at most a pax header of times.
 * The twins are `_shards/headers.py` and `opening.py`, and the reference `_shards/tar.py`.
 */
#include "kernel.h"

enum { NAME = 100, SIZE = 124, CHECKSUM = 148, KIND = 156, MAGIC = 257, PREFIX = 345, LARGEST_SAMPLE = 2000000000 };

typedef struct {
    int64_t begin, data, end;
} Member;

typedef enum { TAKEN, ENDED, UNUSUAL } Verdict;

/* Octal digits, then a NUL or a space. Return -1 for any other spelling. */
static int64_t octal(const uint8_t *at, int digits) {
    int64_t value = 0;
    for (int i = 0; i < digits; i++) {
        if (at[i] < '0' || at[i] > '7') return -1;
        value = value * 8 + at[i] - '0';
    }
    return at[digits] == 0 || at[digits] == ' ' ? value : -1;
}

static uint32_t sum_of(const uint8_t *block) {
    uint32_t sum = 0;
    for (int half = 0; half < BLOCK; half += BLOCK / 2) {
        uint16_t part = 0; /* It holds 256 bytes' sum, and compilers add narrow numbers many at a time. */
        for (int i = 0; i < BLOCK / 2; i++) part = (uint16_t)(part + block[half + i]);
        sum += part;
    }
    return sum;
}

/* Return the size that a header states, or -1 unless it is sound. */
static int64_t size_in(const uint8_t *header, uint32_t sum) {
    for (int i = CHECKSUM; i < KIND; i++) sum = sum - header[i] + ' ';
    bool ended = header[KIND - 2] == 0 || header[KIND - 1] == 0 || header[KIND - 1] == ' ';
    return ended && octal(header + CHECKSUM, 6) == sum ? octal(header + SIZE, 11) : -1;
}

/* Whether pax records are all like "20 mtime=1700000000\n", as those of `webdataset` and GNU tar are. */
static bool only_times(const uint8_t *at, int64_t left) {
    while (left >= 10 && at[0] >= '1' && at[0] <= '9' && at[1] >= '0' && at[1] <= '9') {
        int64_t length = (at[0] - '0') * 10 + at[1] - '0';
        if (length > left || at[2] != ' ' || !memchr("acm", at[3], 3) || memcmp(at + 4, "time=", 5)) return false;
        if (at[length - 1] != '\n') return false;
        at += length, left -= length;
    }
    return left == 0;
}

static Verdict read_member(const uint8_t *tar, int64_t length, int64_t at, Member *member) {
    member->begin = at;
    if (length - at < BLOCK) return ENDED;
    uint32_t sum = sum_of(tar + at);
    if (!sum) return ENDED;
    int64_t size = size_in(tar + at, sum);
    if (tar[at + KIND] == 'x') {
        if (size <= 0 || size > BLOCK) return UNUSUAL;
        if (length - at < 3 * BLOCK) return ENDED;
        if (!only_times(tar + at + BLOCK, size)) return UNUSUAL;
        at += 2 * BLOCK;
        size = size_in(tar + at, sum_of(tar + at));
    }
    size_t name = strnlen((const char *)tar + at, NAME);
    if (size < 0 || size > LARGEST_SAMPLE || tar[at + KIND] != '0' || tar[at + PREFIX]) return UNUSUAL;
    if (!name || tar[at + (int64_t)name - 1] == '/') return UNUSUAL;
    member->data = at + BLOCK, member->end = at + BLOCK + size;
    return TAKEN;
}

/* A note says of a block that a sound member begins there: its size, then 1 or 3 blocks of headers. Else it is 0. */
void note_members(const uint8_t *tar, int64_t length, int64_t *notes) {
    Member member;
    for (int64_t at = 0; at + BLOCK <= length; at += BLOCK)
        if (!memcmp(tar + at + MAGIC, "ustar", 5) && read_member(tar, length, at, &member) == TAKEN) {
            notes[at / BLOCK] = (member.end - member.data) << 2 | (member.data - at) / BLOCK;
            at = (member.end - 1) / BLOCK * BLOCK;
        }
}

/* Like `read_member`, but a note saves fetching the headers from the core that read them. */
static Verdict noted_member(const Py_buffer *tar, const Py_buffer *notes, int64_t at, Member *member) {
    int64_t note = at / BLOCK < notes->len / 8 ? ((const int64_t *)notes->buf)[at / BLOCK] : 0;
    int64_t data = at + (note & 3) * BLOCK, size = note >> 2;
    if (data == at || data > tar->len || size < 0 || size > LARGEST_SAMPLE)
        return read_member(tar->buf, tar->len, at, member);
    __builtin_prefetch((const uint8_t *)tar->buf + data - BLOCK);
    *member = (Member){at, data, data + size};
    return TAKEN;
}

static const char *name_of(const uint8_t *tar, const Member *member) {
    return (const char *)tar + member->data - BLOCK;
}

/* Return the dot and extension that all names have, if each member is a sample by itself. Else NULL. */
static const char *shared_suffix(const uint8_t *tar, const Member *members, Py_ssize_t count, size_t *length) {
    const char *suffix = NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        const char *name = name_of(tar, &members[i]), *end = name + strnlen(name, NAME);
        const char *dot = memchr(name, '.', (size_t)(end - name));
        if (!dot || dot == name || dot[-1] == '/' || end == name + NAME) return NULL;
        if (!suffix) suffix = dot, *length = (size_t)(end - dot);
        if (strcmp(dot, suffix) || (i && !strcmp(name, name_of(tar, &members[i - 1])))) return NULL;
    }
    return suffix && *length > 1 && !strchr(suffix, '/') ? suffix : NULL;
}

static PyObject *walked(const uint8_t *tar, const Member *members, Py_ssize_t count, const char *suffix, size_t cut) {
    PyObject *names = PyList_New(count);
    for (Py_ssize_t i = 0; names && i < count; i++) {
        const char *name = name_of(tar, &members[i]);
        PyObject *item = PyBytes_FromStringAndSize(name, (Py_ssize_t)(strnlen(name, NAME) - cut));
        if (!item || PyList_SetItem(names, i, item) < 0) Py_CLEAR(names);
    }
    return Py_BuildValue("Ny#y#", names, suffix, (Py_ssize_t)cut, members, count * (Py_ssize_t)sizeof(Member));
}

PyObject *kernel_headers(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *data, *noted = Py_None;
    Py_buffer tar, notes = {0};
    if (!PyArg_ParseTuple(arguments, "O|O", &data, &noted)) return NULL;
    if (noted != Py_None && !table_open(noted, 1, 0, &notes)) return NULL;
    if (PyObject_GetBuffer(data, &tar, PyBUF_SIMPLE) < 0) {
        PyBuffer_Release(&notes);
        return NULL;
    }
    Member *members = PyMem_New(Member, (size_t)tar.len / BLOCK + 1);
    PyObject *result = members ? NULL : PyErr_NoMemory();
    if (members) {
        Py_ssize_t count = 0;
        Verdict verdict;
        const char *suffix;
        size_t cut = 0;
        Py_BEGIN_ALLOW_THREADS
        for (int64_t at = 0; (verdict = noted_member(&tar, &notes, at, &members[count])) == TAKEN; count++)
            at = (members[count].end + BLOCK - 1) / BLOCK * BLOCK;
        suffix = shared_suffix(tar.buf, members, count, &cut);
        Py_END_ALLOW_THREADS
        if (verdict == UNUSUAL) result = Py_NewRef(Py_None);
        else result = walked(tar.buf, members, count, suffix ? suffix : "", suffix ? cut : 0);
    }
    PyMem_Free(members);
    PyBuffer_Release(&tar);
    PyBuffer_Release(&notes);
    return result;
}

/* Where records have their members. Slot 0 is for the key, and each other one for an extension. */
enum { SLOTS = 33 };

typedef struct {
    Range extensions[SLOTS];
    int64_t *places[SLOTS]; /* A start and a stop for each record, both 0 if it has no such member. */
    int count;
} Slots;

static int64_t *slot_for(Slots *slots, Range extension, Py_ssize_t records) {
    size_t length = (size_t)(extension.end - extension.at);
    for (int i = 0; i < slots->count; i++) {
        Range known = slots->extensions[i];
        if ((size_t)(known.end - known.at) == length && !memcmp(known.at, extension.at, length)) return slots->places[i];
    }
    if (slots->count == SLOTS) return NULL;
    slots->extensions[slots->count] = extension;
    return slots->places[slots->count++] = calloc((size_t)records + 1, 2 * sizeof(int64_t));
}

static bool place_members(Slots *slots, const Spans *spans, Py_ssize_t row) {
    const uint8_t *record = spans->ranges[row].at;
    int64_t length = spans->ranges[row].end - record;
    Member member;
    for (int64_t at = 0; at < length; at = (member.end + BLOCK - 1) / BLOCK * BLOCK) {
        if (read_member(record, length, at, &member) != TAKEN || member.end > length) return false;
        const uint8_t *name = record + member.data - BLOCK, *end = name + strnlen((const char *)name, NAME), *base = end;
        while (base > name && base[-1] != '/') base--;
        const uint8_t *dot = memchr(base, '.', (size_t)(end - base));
        if (!dot || dot == base || dot + 1 == end) return false;
        while (name[0] == '.' && name[1] == '/') name += 2;
        int64_t *places = slot_for(slots, (Range){dot + 1, end}, spans->count);
        if (!places || places[2 * row]) return false;
        places[2 * row] = member.data, places[2 * row + 1] = member.end;
        slots->places[0][2 * row] = name - record, slots->places[0][2 * row + 1] = dot - record;
    }
    return length > 0;
}

PyObject *kernel_members(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *buffers, *table;
    Spans spans;
    if (!PyArg_ParseTuple(arguments, "OO", &buffers, &table) || !spans_open(buffers, table, &spans)) return NULL;
    Slots slots = {0};
    const uint8_t *nothing = (const uint8_t *)"";
    bool sure;
    Py_BEGIN_ALLOW_THREADS
    sure = slot_for(&slots, (Range){nothing, nothing}, spans.count);
    for (Py_ssize_t row = 0; sure && row < spans.count; row++) sure = place_members(&slots, &spans, row);
    Py_END_ALLOW_THREADS
    PyObject *result = sure ? PyList_New(slots.count) : Py_NewRef(Py_None);
    for (int i = 0; sure && result && i < slots.count; i++) {
        Range name = slots.extensions[i];
        PyObject *pair = Py_BuildValue("y#y#", name.at, (Py_ssize_t)(name.end - name.at), slots.places[i], 16 * spans.count);
        if (!pair || PyList_SetItem(result, i, pair) < 0) Py_CLEAR(result);
    }
    while (slots.count) free(slots.places[--slots.count]);
    spans_close(&spans);
    return result;
}
