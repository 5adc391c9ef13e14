/* Decoding a PNG that has one byte for each pixel, and long runs of them, as masks do. Its twin is Pillow.
 *
 * zlib copies a run byte by byte. This inflater fills it at once, but reads its few codes bit by bit.
 */
#include "kernel.h"

enum { NONE, LEFT, ABOVE, AVERAGE, PAETH };

/* Past its end it gives zeros, and `at` tells that. */
typedef struct {
    const uint8_t *data;
    int64_t at, end;
} Bits;

/* How many codes have each length, and their symbols in the order of the codes. */
typedef struct {
    uint16_t counts[16], symbols[288];
} Codes;

INLINED int take(Bits *in, int count) {
    int value = 0;
    for (int n = 0; n < count; n++, in->at++) value |= (in->at < in->end && in->data[in->at >> 3] >> (in->at & 7) & 1) << n;
    return value;
}

static bool build(Codes *codes, const uint8_t *lengths, int count) {
    int filled = 0, spare = 1;
    for (int length = 1; length < 16 && spare >= 0; length++) {
        int before = filled;
        for (int symbol = 0; symbol < count; symbol++)
            if (lengths[symbol] == length) codes->symbols[filled++] = (uint16_t)symbol;
        spare = 2 * spare - (codes->counts[length] = (uint16_t)(filled - before));
    }
    return spare == 0 || (spare > 0 && filled == codes->counts[1]); /* Like zlib: all codes, none, or one of one bit. */
}

/* -1 means that there is no such code. */
INLINED int next_symbol(const Codes *codes, Bits *in) {
    for (int length = 1, place = 0, before = 0; length < 16; length++) {
        if ((place = 2 * place + take(in, 1)) < codes->counts[length]) return codes->symbols[before + place];
        place -= codes->counts[length], before += codes->counts[length];
    }
    return -1;
}

static bool read_codes(Bits *in, bool fixed, Codes *literals, Codes *distances) {
    static const uint8_t ORDER[19] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
    uint8_t lengths[288 + 32] = {0};
    int first = fixed ? 288 : 257 + take(in, 5), all = first + (fixed ? 32 : 1 + take(in, 5));
    if (!fixed && (first > 286 || all - first > 30)) return false;
    for (int n = 0; fixed && n < all; n++) lengths[n] = n < 144 ? 8 : n < 256 ? 9 : n < 280 ? 7 : n < 288 ? 8 : 5;
    for (int n = 0, stated = fixed ? 0 : 4 + take(in, 4); n < stated; n++) lengths[ORDER[n]] = (uint8_t)take(in, 3);
    if (!fixed && !build(literals, lengths, 19)) return false;
    for (int n = 0, repeats; !fixed && n < all; n += repeats) {
        int symbol = next_symbol(literals, in);
        repeats = symbol < 16 ? 1 : symbol == 16 ? 3 + take(in, 2) : symbol == 17 ? 3 + take(in, 3) : 11 + take(in, 7);
        if (symbol < 0 || (symbol == 16 && !n) || n + repeats > all) return false;
        memset(lengths + n, symbol < 16 ? symbol : symbol == 16 ? lengths[n - 1] : 0, (size_t)repeats);
    }
    return build(literals, lengths, first) && build(distances, lengths + first, all - first);
}

/* Lengths and distances each have a code for their first `1 + kept` bits, and then the rest as they are. */
INLINED int64_t number_of(Bits *in, int code, int kept) {
    int extra = Py_MAX((code >> kept) - 1, 0);
    return (int64_t)(code - (extra << kept)) << extra | take(in, extra);
}

/* Fail unless the stream gives just `size` bytes, and its blocks are compressed and few: each takes microseconds. */
static bool inflate(Bits *in, uint8_t *out, int64_t size) {
    Codes literals, distances;
    int64_t filled = 0, blocks = 64 + size / 1024;
    for (bool last = false; !last;) {
        last = take(in, 1);
        int kind = take(in, 2), symbol;
        if (!blocks-- || kind % 3 == 0 || !read_codes(in, kind == 1, &literals, &distances)) return false;
        while ((symbol = next_symbol(&literals, in)) != 256) {
            if (symbol < 0 || symbol > 285 || filled == size || in->at > in->end) return false;
            if (symbol < 256) {
                out[filled++] = (uint8_t)symbol;
                continue;
            }
            int64_t length = symbol == 285 ? 258 : 3 + number_of(in, symbol - 257, 2), far = next_symbol(&distances, in);
            if (far < 0 || far > 29 || (far = 1 + number_of(in, (int)far, 1)) > filled || length > size - filled) return false;
            if (far == 1) memset(out + filled, out[filled - 1], (size_t)length), filled += length, length = 0;
            /* What is copied may repeat, and each copy doubles how much of it there is. */
            for (int64_t step; (step = Py_MIN(far, length)); filled += step, length -= step, far += step)
                memcpy(out + filled, out + filled - far, (size_t)step);
        }
    }
    return filled == size && in->at <= in->end;
}

/* Of three neighbours, the one that is nearest to what their gradient predicts. */
INLINED int nearest(int left, int above, int corner) {
    int from_left = abs(above - corner), from_above = abs(left - corner), from_corner = abs(left + above - 2 * corner);
    return from_left <= from_above && from_left <= from_corner ? left : from_above <= from_corner ? above : corner;
}

static bool unfilter_row(int filter, const uint8_t *in, const uint8_t *above, uint8_t *restrict out, Py_ssize_t width) {
    uint8_t left = 0;
    if (filter == NONE) memcpy(out, in, (size_t)width);
    for (Py_ssize_t x = 0; filter == LEFT && x < width; x++) out[x] = left = (uint8_t)(left + in[x]);
    for (Py_ssize_t x = 0; filter == ABOVE && x < width; x++) out[x] = (uint8_t)(above[x] + in[x]);
    for (Py_ssize_t x = 0; filter == AVERAGE && x < width; x++) out[x] = left = (uint8_t)((left + above[x]) / 2 + in[x]);
    for (Py_ssize_t x = 0; filter == PAETH && x < width; x++) {
        int corner = x ? above[x - 1] : 0;
        out[x] = left = (uint8_t)((above[x] == corner ? left : nearest(left, above[x], corner)) + in[x]);
    }
    return filter <= PAETH;
}

PyObject *kernel_png(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer in, out;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(arguments, "y*nw*", &in, &width, &out)) return NULL;
    bool done = width > 0 && width <= out.len && out.len % width == 0;
    Py_BEGIN_ALLOW_THREADS
    /* Each row starts with its filter. Above the first lies one of zeros. */
    Py_ssize_t height = done ? out.len / width : 0;
    uint8_t *zeros = done ? malloc((size_t)(width + out.len + height)) : NULL, *row = out.buf;
    done = zeros && inflate(&(Bits){in.buf, 0, 8 * in.len}, (uint8_t *)memset(zeros, 0, (size_t)width) + width, out.len + height);
    for (Py_ssize_t y = 0; done && y < height; y++, row += width) {
        const uint8_t *at = zeros + width + y * (width + 1);
        done = unfilter_row(*at, at + 1, y ? row - width : zeros, row, width);
    }
    free(zeros);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&in), PyBuffer_Release(&out);
    return PyBool_FromLong(done);
}
