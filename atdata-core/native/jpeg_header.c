/* Reading a JPEG up to its first scan, and making the look-up tables for its Huffman codes. */
#include "jpeg.h"

#include <stddef.h>

enum { SOF = 0xC0, DHT = 0xC4, SOS = 0xDA, DQT = 0xDB, DRI = 0xDD, APP = 0xE0, ADOBE = 0xEE, COMMENT = 0xFE };

const uint8_t ZIGZAG[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
                            41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
                            30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

/* Two for DC and two for AC. Most files have the same codes, so a thread keeps those of its last one. */
static _Thread_local Table tables[4];

static int two_bytes(const uint8_t *at) { return at[0] << 8 | at[1]; }

/* What follows a code among `width` bits is a run of fewer bits, and those are there already. */
static void add_runs(Table *table, int width, int code, Code own) {
    Run *runs = table->runs + (1 << width) + (code << (width - own.length));
    int spare = Py_MAX(width - own.bits, 0);
    for (int rest = 0; rest < 1 << (width - own.length); rest++) {
        Run next = table->runs[(1 << spare) + (rest & ((1 << spare) - 1))];
        runs[rest] = next.room > own.passed ? (Run){(uint8_t)(own.bits + next.bits), (uint8_t)(own.passed + next.passed),
                                                    (uint8_t)(next.room - own.passed), 0}
                                            : (Run){own.bits, own.passed, 64, 0};
    }
}

static void add_pairs(Table *table) {
    for (uint64_t entry = 0; entry < 1 << PEEK; entry++) {
        Code one = table->first[entry];
        if (!one.bits || one.bits > PEEK || one.passed == ALL) continue;
        uint64_t bits = entry << (64 - PEEK), rest = bits << one.bits;
        Code two = table->first[rest >> (64 - PEEK)];
        bool both = two.bits && one.bits + two.bits <= PEEK && two.passed != ALL;
        int passed = one.passed + both * two.passed;
        table->pairs[entry] = (Pair){(uint8_t)(one.bits + both * two.bits), (uint8_t)passed, (uint8_t)(63 - passed), one.passed,
                                     value_of(one, bits), both ? value_of(two, rest) : value_of(one, bits)};
    }
}

static bool build(Table *table, bool ac) {
    for (int width = ac ? 1 : PEEK; width <= PEEK; width++) {
        const uint8_t *symbol = table->stated + 16;
        for (int length = 1, code = 0; length <= (width == PEEK ? 16 : width); length++, code <<= 1)
            for (int n = 0; n < table->stated[length - 1]; n++, code++, symbol++) {
                /* No code may be all ones. */
                if ((code + 1) >> length || (ac ? *symbol & 15 : *symbol) > LARGEST_SIZE) return false;
                if (ac && length <= width) add_runs(table, width, code, code_of(length, *symbol));
                for (int rest = 0; width == PEEK && length <= PEEK && rest < 1 << (PEEK - length); rest++)
                    table->first[(code << (PEEK - length)) + rest] = code_of(length, *symbol);
            }
    }
    if (ac) add_pairs(table);
    return true;
}

/* `known` gets the tables that the file states. */
static bool read_tables(const Table **known, const uint8_t *at, const uint8_t *end) {
    for (size_t count; at < end; at += 1 + count) {
        if (end - at < 17 || *at & ~0x11) return false;
        int number = *at >> 3 | (*at & 1);
        Table *table = tables + number;
        count = 16;
        for (int length = 1; length <= 16; length++) count += at[length];
        if (count > sizeof table->stated || count >= (size_t)(end - at)) return false;
        if (!table->built || memcmp(table->stated, at + 1, count)) {
            memset(table, 0, number < 2 ? offsetof(Table, pairs) : sizeof(Table));
            memcpy(table->stated, at + 1, count);
            if (!(table->built = build(table, number >= 2))) return false;
        }
        known[number] = table;
    }
    return true;
}

static bool read_steps(Jpeg *jpeg, const uint8_t *at, const uint8_t *end) {
    for (; at < end; at += 65) {
        if (end - at < 65 || *at > 3) return false;
        for (int k = 0; k < 64; k++) jpeg->steps[*at][ZIGZAG[k]] = at[1 + k];
    }
    return true;
}

/* Fail unless this scan holds all components, in the frame's order, each with all its coefficients. */
static bool read_scan(Jpeg *jpeg, const Table **known, const uint8_t *frame, const uint8_t *scan, int64_t size) {
    int count = jpeg->count = frame[5];
    if (frame[0] != 8 || (count != 1 && count != 3) || size != 4 + 2 * count || scan[0] != count) return false;
    if (scan[size - 3] != 0 || scan[size - 2] != 63 || scan[size - 1] != 0) return false;
    for (int n = 0; n < count; n++) {
        const uint8_t *stated = frame + 6 + 3 * n, chosen = scan[2 + 2 * n], sampling = count == 1 ? 0x11 : stated[1];
        if (scan[1 + 2 * n] != stated[0] || stated[0] == 'R' || stated[2] > 3 || chosen & ~0x11) return false;
        if ((stated[1] - 0x11) & ~0x33) return false; /* Each half must be 1 to 4, even where it has no effect. */
        if (sampling != 0x11 && (n || (sampling != 0x21 && sampling != 0x22))) return false;
        Component *own = jpeg->components + n;
        own->across = sampling >> 4, own->down = sampling & 15, own->steps = jpeg->steps[stated[2]];
        own->dc = known[chosen >> 4], own->ac = known[2 + (chosen & 1)];
        if (!own->dc || !own->ac || !own->steps[0]) return false;
    }
    jpeg->height = two_bytes(frame + 1), jpeg->width = two_bytes(frame + 3), jpeg->scan = scan + size;
    return true;
}

bool jpeg_read_header(const uint8_t *file, int64_t length, Jpeg *jpeg) {
    const uint8_t *frame = NULL;
    const Table *known[4] = {0};
    jpeg->end = file + length;
    for (int64_t at = 2; at + 4 <= length && file[at] == 0xFF;) {
        const uint8_t marker = file[at + 1], *body = file + at + 4;
        int64_t size = two_bytes(body - 2) - 2;
        if (size < 0 || size > length - at - 4) return false;
        if (marker == SOS) return frame && read_scan(jpeg, known, frame, body, size);
        if (marker == SOF || marker == SOF + 1) {
            if (frame || size < 6 || size != 6 + 3 * body[5]) return false;
            frame = body;
        } else if (marker == DHT || marker == DQT) {
            if (!(marker == DHT ? read_tables(known, body, body + size) : read_steps(jpeg, body, body + size))) return false;
        } else if (marker == DRI && size == 2) {
            jpeg->interval = two_bytes(body);
        } else if (marker == ADOBE && size >= 12 && body[11] != 1) { /* It says that the colours are no YCbCr. */
            return false;
        } else if (marker != COMMENT && (marker & 0xF0) != APP) {
            return false;
        }
        at += 4 + size;
    }
    return false;
}
