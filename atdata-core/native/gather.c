/* Reading and verifying records of many files: into one buffer, or on into batches.
 * The twin is `_shards/ranges.py`.
 *
 * The work is cut into pieces. A thread may begin on them, and whoever waits for the result takes the rest,
 * so that a second core helps and a single one loses little. Files are read, never mapped: a file that is cut
 * short gives a short read, where a mapping would kill the process.
 */
#include "kernel.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

/* A piece stays in the processor's cache from its reading until its checksums. */
enum { PIECE_BYTES = 256 << 10, PIECE_READS = 64, HINT_BYTES = 128 << 10 };
enum { COLUMNS = 5 };
#define LARGEST ((int64_t)1 << 46)

typedef struct {
    const char *path;
    int64_t size, modified;
    int checked;
} File;

typedef struct {
    int64_t start, length, at;
    uint64_t checksum;
    int64_t row; /* Among the batches. */
} Record;

typedef struct {
    const File *file;
    const Record *first, *end;
} Piece;

typedef struct {
    PyObject_HEAD
    PyObject *given, *buffer;
    uint8_t *out, *scratch;
    int64_t largest_piece;
    Batches *batches;
    Py_buffer notes;
    File *files;
    Record *records;
    Piece *pieces;
    size_t count, jumps;
    atomic_size_t next;
    atomic_bool failed, hinted;
    pthread_t thread;
    pid_t process;
    bool running, finished, whole;
} Gather;

/* Each thread has one file open at a time, so that any number of shards is safe. */
typedef struct {
    const File *file;
    int descriptor;
} Open;

/* Close the open file, and open another unless that is NULL. Fail if the first changed while it was read. */
static bool switch_to(Open *open_file, const File *file) {
    const File *old = open_file->file;
    bool same = true;
    if (old == file) return true;
    if (old) {
        struct stat now;
        same = fstat(open_file->descriptor, &now) == 0 && now.st_size == old->size &&
               (old->modified < 0 || (now.st_mtim.tv_sec == old->modified / 1000000000 &&
                                      now.st_mtim.tv_nsec == old->modified % 1000000000));
        close(open_file->descriptor);
    }
    open_file->descriptor = file ? open(file->path, O_RDONLY | O_CLOEXEC) : -1;
    open_file->file = open_file->descriptor < 0 ? NULL : file;
    return same && open_file->file == file;
}

/* Neighbours are read in one call, with the padding between them. */
static bool follows(const Record *record) {
    int64_t gap = record->start - record[-1].start - record[-1].length;
    return gap >= 0 && gap < BLOCK;
}

/* Return the bytes of the read that begins at `*record`, and move that past it. */
static int64_t next_read(const Record **record, const Record *end) {
    const Record *first = *record, *last = first;
    while (last + 1 < end && follows(last + 1)) last++;
    *record = last + 1;
    return last->start + last->length - first->start;
}

/* If a piece is not in memory, ask for all that is left at once: a disk serves many reads as soon as one. */
static void hint_if_cold(Gather *self, const Piece *piece, int descriptor) {
#ifdef RWF_NOWAIT
    uint8_t byte;
    struct iovec probe = {&byte, 1};
    const Record *last = piece->end - 1;
    if (self->hinted || preadv2(descriptor, &probe, 1, last->start + last->length - 1, RWF_NOWAIT) >= 0) return;
    if (errno != EAGAIN || atomic_exchange(&self->hinted, true)) return;
    Open other = {NULL, -1};
    for (; piece < self->pieces + self->count && switch_to(&other, piece->file); piece++)
        for (const Record *record = piece->first; record < piece->end;) {
            int64_t at = record->start, stop = at + next_read(&record, piece->end);
            for (; at < stop; at += HINT_BYTES) /* Linux cuts a longer hint to the disk's read-ahead. */
                posix_fadvise(other.descriptor, at, Py_MIN(stop - at, HINT_BYTES), POSIX_FADV_WILLNEED);
        }
    switch_to(&other, NULL);
#else
    (void)self, (void)piece, (void)descriptor;
#endif
}

static bool read_exactly(int descriptor, uint8_t *out, int64_t length, int64_t start) {
    while (length) {
        ssize_t got = pread(descriptor, out, (size_t)length, start);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return false;
        out += got, start += got, length -= got;
    }
    return true;
}

/* On the way to batches, each read goes to the same `scratch`, and `out` keeps only what they still need. */
static bool read_piece(Gather *self, const Piece *piece, int descriptor, uint8_t *scratch) {
    /* Linux reads ahead of long runs by itself, and in larger pages. */
    if (self->count > 1 && 2 * self->jumps > self->count) hint_if_cold(self, piece, descriptor);
    for (const Record *record = piece->first; record < piece->end;) {
        const Record *first = record;
        uint8_t *read = scratch ? scratch : self->out + first->at;
        int64_t length = next_read(&record, piece->end);
        if (!read_exactly(descriptor, read, length, first->start)) return false;
        if (self->notes.buf && first->at % BLOCK == 0 && (first->at + length) / BLOCK <= self->notes.len / 8)
            note_members(read, length, (int64_t *)self->notes.buf + first->at / BLOCK);
        for (const Record *one = first; one < record; one++) {
            const uint8_t *at = read + (one->start - first->start);
            if (piece->file->checked && xxh3(at, (size_t)one->length, WIDEST_VECTOR) != one->checksum) return false;
            if (scratch && !batches_take(self->batches, one->row, (Range){at, at + one->length}, self->out + one->at))
                return false;
        }
    }
    return true;
}

static void work(Gather *self, uint8_t *scratch) {
    Open current = {NULL, -1};
    for (size_t n; !self->failed && (n = self->next++) < self->count;) {
        const Piece *piece = &self->pieces[n];
        if (!switch_to(&current, piece->file) || !read_piece(self, piece, current.descriptor, scratch))
            self->failed = true;
    }
    if (!switch_to(&current, NULL)) self->failed = true;
    batches_flush();
}

static void *help(void *gather) {
    Gather *self = gather;
    work(self, self->scratch ? self->scratch + self->largest_piece : NULL);
    return NULL;
}

/* Give a file's records their places in the buffer, from `size` on, and cut them into pieces. */
static int64_t place(Gather *self, const File *file, Record *record, const Record *end, int64_t size) {
    Piece *piece = NULL;
    for (int64_t reads = 0, bytes = 0; record < end; piece->end = ++record) {
        if (record->start < 0 || record->start > LARGEST || size > LARGEST) return -1;
        if (record->length < SHORTEST_HASHED || record->length > LARGEST) return -1;
        if (self->batches && !batches_claim(self->batches, record->row)) return -1;
        bool joined = piece && follows(record);
        int64_t padding = joined ? record->start - record[-1].start - record[-1].length : 0;
        record->at = self->batches ? size : size + padding;
        size = record->at + (self->batches ? batches_room(self->batches, record->length) : record->length);
        self->jumps += !joined;
        reads += !joined, bytes += padding + record->length;
        if (!piece || reads > PIECE_READS || bytes > PIECE_BYTES) {
            piece = &self->pieces[self->count++];
            piece->file = file, piece->first = record, reads = 1, bytes = record->length;
        }
        self->largest_piece = Py_MAX(self->largest_piece, bytes);
    }
    return size;
}

static bool plan(Gather *self, const Py_buffer *table) {
    Py_ssize_t count = table->shape[0], files = PyTuple_Size(self->given), done = 0;
    if (files < 0) return false;
    self->files = PyMem_New(File, (size_t)files);
    self->records = PyMem_New(Record, (size_t)count);
    self->pieces = PyMem_New(Piece, (size_t)count);
    if (!self->files || !self->records || !self->pieces) return PyErr_NoMemory() != NULL;
    int64_t size = table->shape[1] == COLUMNS ? 0 : -1;
    if (size == 0) memcpy(self->records, table->buf, (size_t)table->len);
    for (Py_ssize_t n = 0, rows; n < files && size >= 0; n++, done += rows) {
        File *file = &self->files[n];
        long long length, modified;
        if (!PyArg_Parse(PyTuple_GetItem(self->given, n), "(yLLpn)", &file->path, &length, &modified,
                         &file->checked, &rows))
            return false;
        file->size = length, file->modified = modified;
        if (rows < 0 || rows > count - done) size = -1, rows = 0;
        else size = place(self, file, self->records + done, self->records + done + rows, size);
    }
    if (size < 0 || done != count) {
        PyErr_SetString(PyExc_ValueError, "the records don't suit the files");
        return false;
    }
    if (!self->batches) memcpy(table->buf, self->records, (size_t)table->len);
    self->buffer = PyBytes_FromStringAndSize(NULL, size);
    self->out = self->buffer ? (uint8_t *)PyBytes_AsString(self->buffer) : NULL;
    if (!self->out || !self->batches) return self->out;
    self->largest_piece += -self->largest_piece & (LINE - 1);
    self->scratch = aligned_alloc(LINE, 2 * (size_t)self->largest_piece + LINE);
    return self->scratch || PyErr_NoMemory();
}

static PyObject *gather_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *files, *array, *recipe = Py_None, *notes = Py_None;
    Py_buffer table;
    if (!PyArg_ParseTuple(arguments, "OO|OO", &files, &array, &recipe, &notes)) return NULL;
    if (!table_open(array, COLUMNS, PyBUF_WRITABLE, &table)) return NULL;
    Gather *self = (Gather *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->given = Py_NewRef(files); /* It owns the paths. */
        self->process = getpid();
        self->batches = recipe == Py_None ? NULL : batches_new(recipe, table.shape[0]);
        if (recipe == Py_None && notes != Py_None) table_open(notes, 1, PyBUF_WRITABLE, &self->notes);
        if (PyErr_Occurred() || !plan(self, &table)) Py_CLEAR(self);
    }
    PyBuffer_Release(&table);
    return (PyObject *)self;
}

static PyObject *gather_start(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    Gather *self = (Gather *)object;
    if (!self->running && !self->finished && self->count > 1) {
        sigset_t all, before; /* Signals are for Python's threads. */
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, &before);
        self->running = pthread_create(&self->thread, NULL, help, self) == 0;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    return Py_NewRef(Py_None);
}

/* Return whether the result is whole. After a fork the thread is gone, with the piece that it had. */
static bool finish(Gather *self) {
    if (self->finished || self->process != getpid()) return false;
    self->finished = true;
    Py_BEGIN_ALLOW_THREADS
    work(self, self->scratch);
    if (self->running) pthread_join(self->thread, NULL);
    Py_END_ALLOW_THREADS
    return !self->failed;
}

static PyObject *gather_wait(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    Gather *self = (Gather *)object;
    if (finish(self)) self->whole = true;
    return Py_NewRef(Py_None);
}

static PyObject *gather_result(PyObject *object, PyObject *arguments) {
    Gather *self = (Gather *)object;
    Py_ssize_t batch = 0;
    if (!PyArg_ParseTuple(arguments, "|n", &batch)) return NULL;
    if (!self->whole) return Py_NewRef(Py_None);
    return self->batches ? batches_columns(self->batches, batch) : Py_NewRef(self->buffer);
}

static void gather_free(PyObject *object) {
    Gather *self = (Gather *)object;
    PyObject *type = (PyObject *)Py_TYPE(object);
    self->failed = true;
    if (self->running) finish(self);
    Py_XDECREF(self->given);
    Py_XDECREF(self->buffer);
    batches_free(self->batches);
    PyBuffer_Release(&self->notes);
    free(self->scratch);
    PyMem_Free(self->files);
    PyMem_Free(self->records);
    PyMem_Free(self->pieces);
    PyObject_Free(self);
    Py_DECREF(type);
}

PyObject *gather_type(void) {
    static PyMethodDef methods[] = {
        {"start", gather_start, METH_NOARGS, NULL},
        {"wait", gather_wait, METH_NOARGS, NULL},
        {"result", gather_result, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    PyType_Slot slots[] = {{Py_tp_new, gather_new}, {Py_tp_dealloc, gather_free}, {Py_tp_methods, methods}, {0, NULL}};
    PyType_Spec specification = {"atdata._native.Gather", sizeof(Gather), 0, Py_TPFLAGS_DEFAULT, slots};
    return PyType_FromSpec(&specification);
}
