/* Decoding a rectangle of a baseline JPEG. Its twin, in atdata-media's `_jpeg.py`, has libjpeg-turbo decode all rows
 * down to the rectangle's last, and gives the same bytes.
 *
 * Blocks have no index, so the Huffman codes of all that come before the rectangle's end must be passed over. That
 * needs only their lengths, which one look-up gives for several codes at once.
 */
#include "jpeg.h"

enum { SLACK = 512, RESTART = 0xD0, EOI = 0xD9 };

/* Copying these takes a few vectors, where GCC would clear a block with a slow `rep stos`. It is not static,
 * so that the compiler can't see its contents. */
int16_t jpeg_zeros[64];

/* The next `count` bits are at the top of `bits`. A block takes under `SLACK` bytes, which follow the data. */
typedef struct {
    const uint8_t *at;
    uint64_t bits;
    unsigned count;
} Reader;

/* Afterwards there are at least 56 bits, which is enough for two codes with their values. */
INLINED void refill(Reader *in) {
    uint64_t word;
    memcpy(&word, in->at, 8);
    in->bits |= __builtin_bswap64(word) >> in->count;
    in->at += (63 - in->count) >> 3, in->count |= 56;
}

INLINED void drop(Reader *in, unsigned count) { in->bits <<= count, in->count -= count; }

/* It has no bits if there is no such code. */
static Code long_code(const Table *table, uint64_t bits) {
    for (int length = 1, code = 0, number = 16; length <= 16; length++) {
        int count = table->stated[length - 1], place = (int)(bits >> (64 - length)) - code;
        if (place >= 0 && place < count) return code_of(length, table->stated[number + place]);
        code = (code + count) << 1, number += count;
    }
    return (Code){0};
}

INLINED bool next_code(const Table *table, const Reader *in, Code *code) {
    *code = table->first[in->bits >> (64 - PEEK)];
    return __builtin_expect(code->bits, 1) || (*code = long_code(table, in->bits)).bits;
}

INLINED int16_t take(Reader *in, Code code) {
    int16_t value = value_of(code, in->bits);
    drop(in, code.bits);
    return value;
}

INLINED bool pass_block(const Table *table, Reader *in) {
    for (size_t k = 1;;) {
        refill(in);
        for (int turn = 0; turn < 2; turn++) {
            const Run *run = table->runs + (1 << PEEK) + (in->bits >> (64 - PEEK));
            Code code;
            if (__builtin_expect(k < run->room, 1)) drop(in, run->bits), k += run->passed;
            else if (next_code(table, in, &code)) drop(in, code.bits), k += code.passed;
            else return false;
            if (k >= 64) return true;
        }
    }
}

/* `k` is the place of the last coefficient that is known. */
INLINED bool read_block(const Table *table, Reader *in, int16_t *restrict coefficients) {
    for (size_t k = 0;;) {
        int turn = 0;
        for (refill(in); turn < 56 / PEEK; turn++) {
            const Pair *pair = table->pairs + (in->bits >> (64 - PEEK));
            if (k >= pair->room) break;
            drop(in, pair->bits);
            coefficients[ZIGZAG[k + pair->passed_by_first]] = pair->first;
            coefficients[ZIGZAG[k += pair->passed]] = pair->second;
        }
        if (turn == 56 / PEEK) continue;
        Code code;
        refill(in);
        if (!next_code(table, in, &code)) return false;
        int16_t value = take(in, code);
        if ((k += code.passed) > 63) return code.passed == ALL;
        coefficients[ZIGZAG[k]] = value;
        if (k == 63) return true;
    }
}

/* Copy the scan without its stuffing and its restart markers. Note the byte at which each of its `count` pieces ends. */
static bool unstuff(const Jpeg *jpeg, uint8_t *data, int64_t *ends, int64_t count) {
    const uint8_t *at = jpeg->scan, *mark;
    for (int64_t filled = 0, piece = 0; (mark = memchr(at, 0xFF, (size_t)(jpeg->end - at))); at = mark + 2) {
        if (mark + 1 == jpeg->end) break;
        memcpy(data + filled, at, (size_t)(mark - at) + 1);
        filled += mark - at + !mark[1];
        if (!mark[1]) continue;
        ends[piece] = filled;
        if (piece == count - 1) return memset(data + filled, 0, SLACK), mark[1] == EOI;
        if (mark[1] != RESTART + piece++ % 8) break;
    }
    return false;
}

/* The scan, as `unstuff` leaves it, and the units that are wanted of its rows of `across`: left, top, right, bottom. */
typedef struct {
    const uint8_t *data;
    const int64_t *ends;
    int64_t across, box[4];
} Units;

INLINED bool read_units(const Jpeg *jpeg, const Units *units, bool wide) {
    const int64_t *box = units->box, across = units->across;
    int64_t piece = (box[1] * across + box[0]) / jpeg->interval, unit = piece * jpeg->interval, left = 0, spare = 0;
    Reader in = {0};
    int64_t levels[3] = {0};
    for (int64_t x = unit % across, y = unit / across; y < box[3] - 1 || (y < box[3] && x < box[2]); left--) {
        if (!left) {
            if (spare >= 8) return false;
            in = (Reader){units->data + (piece ? units->ends[piece - 1] : 0), 0, 0};
            left = jpeg->interval, levels[0] = levels[1] = levels[2] = 0, piece++;
        }
        bool wanted = y >= box[1] && x >= box[0] && x < box[2];
        for (int n = 0; n < jpeg->count; n++) {
            const Component *own = jpeg->components + n;
            for (int block = 0; block < own->across * own->down; block++) {
                Code code;
                refill(&in);
                if (!next_code(own->dc, &in, &code)) return false;
                levels[n] += take(&in, code);
                if ((!wanted || own->size == 1) && !pass_block(own->ac, &in)) return false;
                if (wanted) {
                    int16_t coefficients[64];
                    memcpy(coefficients, jpeg_zeros, sizeof coefficients), coefficients[0] = (int16_t)levels[n];
                    if (own->size > 1 && !read_block(own->ac, &in, coefficients)) return false;
                    int64_t row = (y - box[1]) * own->down + block / 2, column = (x - box[0]) * own->across + block % 2;
                    jpeg_transform(own, coefficients, own->samples + (row * own->stride + column) * own->size, wide);
                }
                if ((spare = 8 * (units->ends[piece - 1] - (in.at - units->data)) + in.count) < 0) return false;
            }
        }
        if (++x == across) x = 0, y++;
    }
    return true;
}

WIDE static bool read_units_wide(const Jpeg *jpeg, const Units *units) { return read_units(jpeg, units, true); }

/* Say which units hold some pixels and the colour next to those, and make room for their samples. */
static bool plan(Jpeg *jpeg, int size, const int64_t *pixels, Units *units) {
    const int64_t blocks[] = {jpeg->components->across, jpeg->components->down}, sides[] = {jpeg->width, jpeg->height};
    int64_t *box = units->box;
    for (int n = 0; n < 2; n++) {
        int64_t side = (sides[n] * size + 7) / 8, unit = blocks[n] * size, reach = blocks[n] - 1;
        if (pixels[n] < 0 || pixels[n] >= pixels[n + 2] || pixels[n + 2] > side) return false;
        box[n] = Py_MAX(pixels[n] - reach, 0) / unit, box[n + 2] = (Py_MIN(pixels[n + 2] + reach, side) - 1) / unit + 1;
    }
    for (int n = 0; n < jpeg->count; n++) {
        Component *own = jpeg->components + n;
        /* Where the picture shrinks, colour at half its resolution shrinks less, and needs no interpolating. */
        own->size = n && blocks[1] == 2 && size < 8 ? 2 * size : size;
        int64_t across = own->across * own->size, down = own->down * own->size;
        own->left = box[0] * across, own->top = box[1] * down, own->stride = (box[2] - box[0]) * across + 8;
        own->width = (sides[0] * across - 1) / (8 * blocks[0]) + 1, own->height = (sides[1] * down - 1) / (8 * blocks[1]) + 1;
        if (!(own->samples = malloc((size_t)(own->stride * (box[3] - box[1]) * down)))) return false;
    }
    return true;
}

static bool decode(Jpeg *jpeg, int size, int64_t left, int64_t top, const Py_buffer *out, bool wide) {
    const Component *luma = jpeg->components;
    Units units = {.across = (jpeg->width - 1) / (8 * luma->across) + 1};
    int64_t total = units.across * ((jpeg->height - 1) / (8 * luma->down) + 1), length = jpeg->end - jpeg->scan;
    /* A block has at least two bits, so a short file can't ask for much memory. */
    if (!jpeg->width || !jpeg->height || total * luma->across * luma->down > 4 * length) return false;
    jpeg->interval = jpeg->interval ? jpeg->interval : total;
    int64_t pieces = (total - 1) / jpeg->interval + 1, *ends = malloc((size_t)pieces * sizeof(int64_t));
    uint8_t *data = malloc((size_t)length + SLACK);
    units.data = data, units.ends = ends;
    bool done = data && ends && plan(jpeg, size, (int64_t[]){left, top, left + out->shape[1], top + out->shape[0]}, &units);
    done = done && unstuff(jpeg, data, ends, pieces);
    done = done && (wide ? read_units_wide(jpeg, &units) : read_units(jpeg, &units, false));
    done = done && jpeg_paint(jpeg, left, top, out, wide);
    for (int n = 0; n < jpeg->count; n++) free(jpeg->components[n].samples);
    free(data), free(ends);
    return done;
}

PyObject *kernel_jpeg(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *target, *result = NULL;
    Py_buffer in, out;
    int shrink, left, top, widest = WIDEST_VECTOR;
    if (!PyArg_ParseTuple(arguments, "y*iiiO|i", &in, &shrink, &left, &top, &target, &widest)) return NULL;
    if (PyObject_GetBuffer(target, &out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE) == 0) {
        bool done = out.ndim == 3 && out.itemsize == 1 && out.len && shrink > 0 && 8 % shrink == 0, wide = false;
#ifdef __x86_64__
        wide = widest >= 256 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#endif
        Py_BEGIN_ALLOW_THREADS
        Jpeg jpeg = {0};
        done = done && jpeg_read_header(in.buf, in.len, &jpeg);
        done = done && (out.shape[2] == 3 || out.shape[2] == jpeg.count) && decode(&jpeg, 8 / shrink, left, top, &out, wide);
        Py_END_ALLOW_THREADS
        result = PyBool_FromLong(done);
        PyBuffer_Release(&out);
    }
    PyBuffer_Release(&in);
    return result;
}
