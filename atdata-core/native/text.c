/* Words, and the hashes of runs of words. The twins, in atdata-text's `_words.py` and `_runs.py`, explain them. */
#include "kernel.h"

enum { SEPARATOR, LETTER, SINGLE, MARK, HASHES = 128, RUN = 5, MOST_TABLES = 5, MOST_WIDTHS = 256 };
static const uint64_t NEXT_LETTER = 0x9E3779B97F4A7C15u, NEXT_WORD = 0xD6E8FEB86659FD93u;

/* Arrays of 64-bit integers, of which the last `written` are filled in. */
typedef struct {
    Py_ssize_t held;
    Py_buffer views[MOST_TABLES];
    uint64_t *at[MOST_TABLES];
    size_t count[MOST_TABLES];
} Tables;

static PyObject *tables_close(Tables *tables, bool done) {
    while (tables->held) PyBuffer_Release(&tables->views[--tables->held]);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(done);
}

static bool tables_open(PyObject **arrays, Py_ssize_t count, Py_ssize_t written, Tables *tables) {
    for (tables->held = 0; tables->held < count; tables->held++) {
        Py_ssize_t n = tables->held;
        if (!table_open(arrays[n], 1, n >= count - written ? PyBUF_WRITABLE : 0, &tables->views[n])) return false;
        tables->at[n] = tables->views[n].buf, tables->count[n] = (size_t)tables->views[n].len / 8;
    }
    return true;
}

/* Whether there is at least one bound, and they ascend to less than `end`. */
static bool are_bounds(const uint64_t *bounds, size_t count, size_t end) {
    for (size_t i = 1; i < count; i++)
        if (bounds[i] < bounds[i - 1]) return false;
    return count && bounds[count - 1] < end;
}

static uint64_t power(uint64_t exponent) {
    uint64_t result = 1;
    for (uint64_t base = NEXT_WORD; exponent; exponent /= 2, base *= base) result *= exponent % 2 ? base : 1;
    return result;
}

static uint64_t mixed(uint64_t x) {
    x = (x ^ x >> 32) * NEXT_WORD;
    return x ^ x >> 29;
}

/* Write the words from `words[1]` on, and return their number. Text that is no UTF-8 gives some words. */
static size_t split(const uint8_t *at, const uint8_t *end, const uint64_t *fold, size_t known, uint64_t *words) {
    uint64_t before = words[0], hash = 0, last = SEPARATOR;
    size_t count = 0;
    while (at < end) {
        uint64_t code = *at++;
        if (code >= 0x80) {
            int more = code >= 0xF0 ? 3 : code >= 0xE0 ? 2 : 1;
            for (code &= 0x3Fu >> more; more && at < end; more--) code = code << 6 | (*at++ & 0x3Fu);
        }
        uint64_t factor = code < known ? fold[2 * code] : NEXT_LETTER - 1 + SINGLE, kind = factor & 3;
        uint64_t starts = (uint64_t)((kind == SINGLE) | ((kind == LETTER) & (last != LETTER)));
        hash = (hash & (starts - 1)) * (factor - kind + 1) + (code < known ? fold[2 * code + 1] : code);
        words[count += starts] = hash;
        last = kind == MARK ? last : kind;
    }
    words[0] = before;
    return count;
}

PyObject *kernel_words(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *arrays[4];
    Py_buffer text;
    Tables tables;
    if (!PyArg_ParseTuple(arguments, "y*OOOO", &text, arrays, arrays + 1, arrays + 2, arrays + 3)) return NULL;
    bool fits = tables_open(arrays, 4, 2, &tables) && are_bounds(tables.at[0], tables.count[0], (size_t)text.len + 1) &&
                tables.count[2] > (size_t)text.len && tables.count[3] == tables.count[0];
    if (fits) {
        const uint64_t *bounds = tables.at[0];
        const uint8_t *data = text.buf;
        uint64_t *sums = tables.at[2], *ends = tables.at[3];
        Py_BEGIN_ALLOW_THREADS
        size_t count = sums[0] = ends[0] = 0;
        for (size_t n = 1; n < tables.count[0]; n++) {
            size_t stop = count + split(data + bounds[n - 1], data + bounds[n], tables.at[1], tables.count[1] / 2, sums + count);
            for (; count < stop; count++) sums[count + 1] = sums[count] * NEXT_WORD + mixed(sums[count + 1]);
            ends[n] = count;
        }
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&text);
    return tables_close(&tables, fits);
}

/* The compiler makes vector code of this. It takes a quarter of the hashes at a time, to keep them in registers. */
INLINED void least(const uint64_t *sums, size_t count, const uint32_t *factors, uint32_t *out) {
    size_t width = Py_MIN(count, (size_t)RUN), runs = count - width + 1;
    uint64_t shift = power(width);
    uint32_t values[256];
    memset(out, 0xFF, 4 * HASHES);
    for (size_t first = 0; first < runs; first += 256) {
        size_t some = Py_MIN(runs - first, (size_t)256);
        for (size_t n = 0; n < some; n++) values[n] = (uint32_t)((sums[first + n + width] - sums[first + n] * shift) >> 32);
        for (size_t part = 0; part < HASHES; part += 32) {
            uint32_t own[32], low[32];
            memcpy(own, factors + part, sizeof own), memcpy(low, out + part, sizeof low);
            for (size_t n = 0; n < some; n++)
                for (size_t i = 0; i < 32; i++) {
                    uint32_t hash = (values[n] ^ own[i]) * own[i];
                    low[i] = hash < low[i] ? hash : low[i];
                }
            memcpy(out + part, low, sizeof low);
        }
    }
}

#ifdef __x86_64__
__attribute__((target("avx2")))
static void least_avx2(const uint64_t *sums, size_t count, const uint32_t *factors, uint32_t *out) {
    least(sums, count, factors, out);
}
#endif

PyObject *kernel_min_hashes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *arrays[4];
    int widest = WIDEST_VECTOR;
    Tables tables;
    if (!PyArg_ParseTuple(arguments, "OOOO|i", arrays, arrays + 1, arrays + 2, arrays + 3, &widest)) return NULL;
    bool fits = tables_open(arrays, 4, 1, &tables) && are_bounds(tables.at[1], tables.count[1], tables.count[0]) &&
                tables.count[2] == HASHES / 2 && tables.count[3] == (tables.count[1] - 1) * (HASHES / 2);
    Py_BEGIN_ALLOW_THREADS
    for (size_t n = 0; fits && n + 1 < tables.count[1]; n++) {
        const uint64_t *sums = tables.at[0] + tables.at[1][n], count = tables.at[1][n + 1] - tables.at[1][n];
        uint32_t factors[HASHES], out[HASHES];
        memcpy(factors, tables.at[2], sizeof factors);
#ifdef __x86_64__
        if (widest >= 256 && __builtin_cpu_supports("avx2")) least_avx2(sums, count, factors, out);
        else
#endif
            least(sums, count, factors, out);
        memcpy(tables.at[3] + n * (HASHES / 2), out, sizeof out);
    }
    Py_END_ALLOW_THREADS
    return tables_close(&tables, fits);
}

typedef struct {
    const uint64_t *widths, *sieve, *wanted;
    size_t kinds, mask, count;
    uint64_t shifts[MOST_WIDTHS];
} Search;

static bool passes(const Search *search, uint64_t hash) {
    return search->sieve[hash >> 32 & search->mask] >> (hash >> 26 & 63) & 1;
}

static bool is_wanted(const Search *search, uint64_t hash) {
    size_t low = 0, count = passes(search, hash) ? search->count : 0;
    for (; count > 1; count -= count / 2) low += search->wanted[low + count / 2] <= hash ? count / 2 : 0;
    return count && search->wanted[low] == hash;
}

/* Longer runs are looked at only where their last words, as many as the shortest run has, pass the sieve. */
static bool has_run(const Search *search, const uint64_t *sums, size_t count) {
    uint64_t shortest = search->widths[0];
    if (count < shortest) return is_wanted(search, sums[count] - sums[0] * power(count));
    for (size_t end = shortest; end <= count; end++)
        if (passes(search, sums[end] - sums[end - shortest] * search->shifts[0]))
            for (size_t n = 0; n < search->kinds && search->widths[n] <= end; n++)
                if (is_wanted(search, sums[end] - sums[end - search->widths[n]] * search->shifts[n])) return true;
    return false;
}

PyObject *kernel_find_runs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *arrays[5];
    Py_buffer found;
    Tables tables;
    if (!PyArg_ParseTuple(arguments, "OOOOOw*", arrays, arrays + 1, arrays + 2, arrays + 3, arrays + 4, &found)) return NULL;
    bool fits = tables_open(arrays, 5, 0, &tables) && are_bounds(tables.at[1], tables.count[1], tables.count[0]) &&
                are_bounds(tables.at[2], tables.count[2], SIZE_MAX) && tables.count[2] <= MOST_WIDTHS && tables.count[3] &&
                (size_t)found.len == tables.count[1] - 1;
    if (fits) {
        Search search = {tables.at[2], tables.at[3], tables.at[4], tables.count[2], tables.count[3] - 1, tables.count[4], {0}};
        const uint64_t *ends = tables.at[1];
        Py_BEGIN_ALLOW_THREADS
        for (size_t n = 0; n < search.kinds; n++) search.shifts[n] = power(search.widths[n]);
        for (Py_ssize_t n = 0; n < found.len; n++)
            ((uint8_t *)found.buf)[n] = has_run(&search, tables.at[0] + ends[n], ends[n + 1] - ends[n]);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&found);
    return tables_close(&tables, fits);
}
