/* Cutting a rectangle of blocks out of a baseline JPEG without decoding it. The result is a smaller JPEG, whose
 * pixels are those of the first. Its twin, in atdata-media's `_jpeg.py`, decodes all rows down to the crop's last.
 *
 * Blocks have no index, so the Huffman codes of all that come before the rectangle's end must be passed over. That
 * needs only their lengths, which one look-up gives for several codes at once.
 */
#include "kernel.h"

enum { PEEK = 11, MOST_BLOCKS = 10, SLACK = 512, SOF = 0xC0, DHT = 0xC4, EOI = 0xD9, SOS = 0xDA, DRI = 0xDD };

/* Some codes in a row: their bits with those of their values, and how many coefficients they pass, with and without
 * the last code. No bits means that the first code is longer than the look-up. */
typedef struct {
    uint8_t bits, passed, before_last, unused;
} Run;

typedef struct {
    const uint8_t *counts; /* Of the codes of 1 to 16 bits. Their symbols follow. */
    bool built;
    uint16_t first[1 << PEEK]; /* The length of the first code, times 256, and its symbol. */
    Run runs[2 << PEEK];       /* Those for n bits start at 1 << n. */
} Table;

typedef struct {
    const uint8_t *file;
    int64_t length, frame, interval_at, scan, data; /* Places in the file. */
    int64_t width, height, interval, unit_width, unit_height;
    int blocks, component[MOST_BLOCKS]; /* Of one unit, which is the blocks of all components for some pixels. */
    Table tables[8], *dc[3], *ac[3];
} Jpeg;

typedef struct {
    uint8_t *at;
    uint64_t bits;
    int count;
} Writer;

INLINED int64_t two_bytes(const uint8_t *at) { return at[0] << 8 | at[1]; }

/* At least 57 bits, the first of them on top. */
INLINED uint64_t bits_at(const uint8_t *data, int64_t bit) {
    uint64_t word;
    memcpy(&word, data + (bit >> 3), 8);
    return __builtin_bswap64(word) << (bit & 7);
}

INLINED int passed_by(int symbol) { return symbol & 15 || symbol == 0xF0 ? (symbol >> 4) + 1 : 64; }

static void add_runs(Table *table, int width, int code, int length, int symbol) {
    Run own = {(uint8_t)(length + (symbol & 15)), (uint8_t)passed_by(symbol), 0, 0};
    Run *runs = table->runs + (1 << width) + (code << (width - length));
    int spare = own.passed == 64 ? 0 : Py_MAX(width - own.bits, 0);
    for (int rest = 0; rest < 1 << (width - length); rest++) {
        Run next = table->runs[(1 << spare) + (rest & ((1 << spare) - 1))];
        runs[rest] = (Run){(uint8_t)(own.bits + next.bits), (uint8_t)(own.passed + next.passed),
                           next.bits ? (uint8_t)(own.passed + next.before_last) : 0, 0};
    }
}

static bool build(Table *table, bool with_runs) {
    if (!table->counts || table->built) return table->built;
    memset(table->first, 0, sizeof table->first);
    if (with_runs) memset(table->runs, 0, sizeof table->runs);
    for (int width = with_runs ? 1 : PEEK; width <= PEEK; width++) {
        const uint8_t *symbol = table->counts + 16;
        for (int length = 1, code = 0; length <= width; length++, code <<= 1)
            for (int n = 0; n < table->counts[length - 1]; n++, code++, symbol++) {
                if (code >> length) return false;
                if (with_runs) add_runs(table, width, code, length, *symbol);
                for (int rest = 0; width == PEEK && rest < 1 << (PEEK - length); rest++)
                    table->first[(code << (PEEK - length)) + rest] = (uint16_t)(length << 8 | *symbol);
            }
    }
    return table->built = true;
}

/* Like `Table.first`, for a code of any length. 0 means that there is none. */
INLINED int first_code(const Table *table, uint64_t bits) {
    int found = table->first[bits >> (64 - PEEK)];
    for (int length = 1, code = 0, number = 16; !found && length <= 16; length++) {
        int count = table->counts[length - 1], place = (int)(bits >> (64 - length)) - code;
        if (place >= 0 && place < count) found = length << 8 | table->counts[number + place];
        code = (code + count) << 1, number += count;
    }
    return found;
}

/* Return the bit after a block's AC coefficients, or -1. It reads under `SLACK` bytes. */
INLINED int64_t after_block(const Table *table, const uint8_t *data, int64_t bit) {
    const Run *runs = table->runs + (1 << PEEK);
    for (int k = 1;;) {
        uint64_t bits = bits_at(data, bit);
        for (int turn = 0; turn < 2; turn++) { /* A run has at most 26 bits, and a single code 31. */
            Run run = runs[bits >> (64 - PEEK)];
            int length = run.bits, passed = run.passed;
            if (__builtin_expect(!length || k + run.before_last >= 64, 0)) {
                int code = first_code(table, bits);
                if (!code) return -1;
                length = (code >> 8) + (code & 15), passed = passed_by(code & 255);
            }
            bit += length, bits <<= length, k += passed;
            if (k >= 64) return bit;
        }
    }
}

static bool read_tables(Jpeg *jpeg, const uint8_t *at, const uint8_t *end) {
    while (at < end) {
        if (end - at < 17 || *at & ~0x13) return false;
        jpeg->tables[(*at >> 2 & 4) | (*at & 3)].counts = at + 1;
        int64_t count = 17;
        for (int length = 1; length <= 16; length++) count += at[length];
        if (count > end - at) return false;
        at += count;
    }
    return true;
}

/* Fail unless one scan holds all components, in the frame's order, each with all its coefficients. */
static bool read_scan(Jpeg *jpeg, const uint8_t *scan, int64_t size) {
    const uint8_t *frame = jpeg->file + jpeg->frame;
    int count = frame[5];
    if ((count != 1 && count != 3) || size != 4 + 2 * count || scan[0] != count) return false;
    if (scan[size - 3] != 0 || scan[size - 2] != 63 || scan[size - 1] != 0) return false;
    for (int n = 0; n < count; n++) {
        int sampling = count == 1 ? 0x11 : frame[7 + 3 * n], across = sampling >> 4, down = sampling & 15;
        if (scan[1 + 2 * n] != frame[6 + 3 * n] || scan[2 + 2 * n] & ~0x33) return false;
        if (!across || !down || across > 2 || down > 2 || jpeg->blocks + across * down > MOST_BLOCKS) return false;
        for (int block = 0; block < across * down; block++) jpeg->component[jpeg->blocks++] = n;
        jpeg->unit_width = Py_MAX(jpeg->unit_width, 8 * across), jpeg->unit_height = Py_MAX(jpeg->unit_height, 8 * down);
        jpeg->dc[n] = jpeg->tables + (scan[2 + 2 * n] >> 4), jpeg->ac[n] = jpeg->tables + 4 + (scan[2 + 2 * n] & 3);
        if (!build(jpeg->dc[n], false) || !build(jpeg->ac[n], true)) return false;
    }
    jpeg->height = two_bytes(frame + 1), jpeg->width = two_bytes(frame + 3);
    return frame[0] == 8;
}

static bool read_header(Jpeg *jpeg) {
    for (int64_t at = 2; at + 4 <= jpeg->length && jpeg->file[at] == 0xFF;) {
        const uint8_t marker = jpeg->file[at + 1], *body = jpeg->file + at + 4;
        int64_t size = two_bytes(body - 2) - 2;
        if (size < 0 || size > jpeg->length - at - 4) return false;
        if (marker == SOS) {
            jpeg->scan = at, jpeg->data = at + 4 + size;
            return jpeg->frame && read_scan(jpeg, body, size);
        } else if (marker == SOF || marker == SOF + 1) {
            if (jpeg->frame || size < 6 || size != 6 + 3 * body[5]) return false;
            jpeg->frame = at + 4;
        } else if (marker == DHT) {
            if (!read_tables(jpeg, body, body + size)) return false;
        } else if (marker == DRI && size == 2) {
            jpeg->interval_at = at + 4, jpeg->interval = two_bytes(body);
        } else if (marker != 0xDB && marker != 0xFE && marker >> 4 != 0xE) { /* Quantisation, a comment or notes. */
            return false;
        }
        at += 4 + size;
    }
    return false;
}

/* Copy the scan without its stuffing and its restart markers. Note the byte at which each of its `count` pieces ends. */
static bool unstuff(const Jpeg *jpeg, uint8_t *data, int64_t *ends, int64_t count) {
    const uint8_t *at = jpeg->file + jpeg->data, *end = jpeg->file + jpeg->length, *mark;
    for (int64_t filled = 0, piece = 0; (mark = memchr(at, 0xFF, (size_t)(end - at))) && mark + 1 < end; at = mark + 2) {
        memcpy(data + filled, at, (size_t)(mark - at) + 1);
        filled += mark - at + !mark[1];
        if (!mark[1]) continue;
        ends[piece] = filled;
        if (piece == count - 1) return memset(data + filled, 0, SLACK), mark[1] == EOI;
        if (mark[1] != 0xD0 + piece++ % 8) return false;
    }
    return false;
}

INLINED void put_byte(Writer *out) {
    *out->at = (uint8_t)(out->bits >> (out->count -= 8));
    if (*out->at++ == 0xFF) *out->at++ = 0;
}

/* Of up to 32 bits. */
INLINED void put(Writer *out, uint64_t bits, int count) {
    out->bits = out->bits << count | bits, out->count += count;
    if (out->count < 32) return;
    uint32_t word = __builtin_bswap32((uint32_t)(out->bits >> (out->count - 32)));
    if ((~word - 0x01010101u) & word & 0x80808080u) /* One of its bytes is 0xFF. */
        while (out->count >= 8) put_byte(out);
    else
        memcpy(out->at, &word, 4), out->at += 4, out->count -= 32;
}

/* A block's DC value is stored as its step from the block before, which is now another. */
INLINED bool put_block(Writer *out, int64_t step, const uint8_t *data, int64_t from, int64_t to) {
    int size = step ? 64 - __builtin_clzll((uint64_t)llabs(step)) : 0;
    if (size > 11) return false;
    put(out, (uint64_t)(size << size | ((step - (step < 0)) & ((1 << size) - 1))), 4 + size);
    for (int count; (count = (int)Py_MIN(to - from, 32)); from += count) put(out, bits_at(data, from) >> (64 - count), count);
    return true;
}

/* `box` counts units: left, top, right and bottom. */
static bool put_units(const Jpeg *jpeg, const int64_t *box, const uint8_t *data, const int64_t *ends, Writer *given) {
    Writer out = *given; /* Writing bytes would otherwise make the compiler read it again. */
    int64_t across = (jpeg->width - 1) / jpeg->unit_width + 1, first = box[1] * across + box[0];
    int64_t piece = first / jpeg->interval, unit = piece * jpeg->interval, bit = 0, end = 0, read[3], written[3] = {0};
    for (int64_t left = 0, column = unit % across; unit < (box[3] - 1) * across + box[2]; unit++, left--) {
        if (!left) {
            if (end - bit >= 8) return false;
            bit = piece ? 8 * ends[piece - 1] : 0, end = 8 * ends[piece], piece++, left = jpeg->interval;
            read[0] = read[1] = read[2] = 0;
        }
        bool wanted = unit >= first && column >= box[0] && column < box[2];
        for (int block = 0; block < jpeg->blocks; block++) {
            uint64_t bits = bits_at(data, bit);
            int n = jpeg->component[block], code = first_code(jpeg->dc[n], bits), size = code & 255;
            if (!code || size > 11) return false;
            int64_t step = (int64_t)(bits << (code >> 8) >> 32 >> (32 - size)), from = bit + (code >> 8) + size;
            read[n] += 2 * step < 1 << size ? step + 1 - (1 << size) : step;
            if ((bit = after_block(jpeg->ac[n], data, from)) < 0 || bit > end) return false;
            if (wanted && !put_block(&out, read[n] - written[n], data, from, bit)) return false;
            if (wanted) written[n] = read[n];
        }
        column = column + 1 == across ? 0 : column + 1;
    }
    put(&out, 0x7F, 7);
    while (out.count >= 8) put_byte(&out);
    *given = out;
    return true;
}

/* The file's own DC tables may lack a size that is now needed. In these, each size is its own code of 4 bits. */
static uint8_t *put_header(const Jpeg *jpeg, int64_t width, int64_t height, uint8_t *out) {
    memcpy(out, jpeg->file, (size_t)jpeg->scan);
    memcpy(out + jpeg->frame + 1, (uint8_t[]){(uint8_t)(height >> 8), (uint8_t)height, (uint8_t)(width >> 8), (uint8_t)width}, 4);
    if (jpeg->interval_at) memset(out + jpeg->interval_at, 0, 2);
    out += jpeg->scan;
    for (uint8_t number = 0; number < 4; number++, out += 33)
        memcpy(out, (uint8_t[33]){0xFF, DHT, 0, 31, number, [8] = 12, [22] = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, 33);
    memcpy(out, jpeg->file + jpeg->scan, (size_t)(jpeg->data - jpeg->scan));
    return out + jpeg->data - jpeg->scan;
}

/* Widen `pixels` to whole units. Return the new file, which ends at `*end`, or NULL. */
static uint8_t *cropped(Jpeg *jpeg, long long *pixels, uint8_t **end) {
    if (!read_header(jpeg)) return NULL;
    int64_t box[4], counts[2], sides[] = {jpeg->width, jpeg->height}, units[] = {jpeg->unit_width, jpeg->unit_height};
    for (int n = 0; n < 2; n++) {
        if (pixels[n] < 0 || pixels[n] >= pixels[n + 2] || pixels[n + 2] > sides[n]) return NULL;
        box[n] = pixels[n] / units[n], box[n + 2] = (pixels[n + 2] - 1) / units[n] + 1, counts[n] = (sides[n] - 1) / units[n] + 1;
        pixels[n] = box[n] * units[n], pixels[n + 2] = Py_MIN(box[n + 2] * units[n], sides[n]);
    }
    int64_t total = counts[0] * counts[1], size = jpeg->length - jpeg->data;
    jpeg->interval = jpeg->interval ? jpeg->interval : total;
    int64_t pieces = (total - 1) / jpeg->interval + 1;
    if (total * jpeg->blocks > 4 * size) return NULL; /* A block has at least two bits. */
    /* Each block gains at most 15 bits, and stuffing at most doubles all. */
    uint8_t *file = malloc((size_t)(jpeg->data + SLACK + 2 * (size + 2 * total * jpeg->blocks)));
    uint8_t *data = malloc((size_t)size + SLACK);
    int64_t *ends = malloc((size_t)pieces * sizeof(int64_t));
    bool done = file && data && ends && unstuff(jpeg, data, ends, pieces);
    Writer out = {done ? put_header(jpeg, pixels[2] - pixels[0], pixels[3] - pixels[1], file) : NULL, 0, 0};
    if ((done = done && put_units(jpeg, box, data, ends, &out))) memcpy(out.at, (uint8_t[]){0xFF, EOI}, 2), *end = out.at + 2;
    free(data), free(ends), free(done ? NULL : file);
    return done ? file : NULL;
}

PyObject *kernel_crop_jpeg(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer in;
    long long box[4];
    uint8_t *file = NULL, *end = NULL;
    if (!PyArg_ParseTuple(arguments, "y*(LLLL)", &in, box, box + 1, box + 2, box + 3)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    Jpeg *jpeg = calloc(1, sizeof(Jpeg));
    if (jpeg) jpeg->file = in.buf, jpeg->length = in.len, file = cropped(jpeg, box, &end);
    free(jpeg);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&in);
    if (!file) return Py_NewRef(Py_None);
    PyObject *result = Py_BuildValue("y#(LLLL)", (char *)file, (Py_ssize_t)(end - file), box[0], box[1], box[2], box[3]);
    free(file);
    return result;
}
