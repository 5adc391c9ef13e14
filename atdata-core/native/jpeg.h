/* What the three files of the JPEG decoder share: `jpeg_header.c`, `jpeg.c` and `jpeg_pixels.c`. */
#ifndef ATDATA_JPEG_H
#define ATDATA_JPEG_H

#include "kernel.h"

#ifdef __x86_64__
#define WIDE __attribute__((target("avx2,bmi2")))
#else
#define WIDE
#endif

/* A look-up takes `PEEK` bits. The code for the end of a block passes `ALL` coefficients. */
enum { PEEK = 11, LARGEST_SIZE = 11, ALL = 128 };

/* A Huffman code and the value after it: the bits of both, the coefficients that they pass, and the bits of each. */
typedef struct {
    uint8_t bits, passed, length, size;
} Code;

/* Some codes in a row, to pass over: their bits, and the coefficients that they pass. They are all of one block if the
 * place in it is below `room`. */
typedef struct {
    uint8_t bits, passed, room, unused;
} Run;

/* The same for the next two codes that end no block, with their values. If only one fits, it stands for both. */
typedef struct {
    uint8_t bits, passed, room, passed_by_first;
    int16_t first, second;
} Pair;

/* An entry of zeros means that the next code is too long for it. */
typedef struct {
    uint8_t stated[16 + 256]; /* How many codes have 1 to 16 bits, and then their symbols. */
    bool built;
    Code first[1 << PEEK];
    Pair pairs[1 << PEEK];
    Run runs[2 << PEEK]; /* Those for n bits start at 1 << n. */
} Table;

typedef struct {
    const Table *dc, *ac;
    const int16_t *steps;  /* Of its quantisation. */
    int across, down;      /* Its blocks in a unit, which has those of all components for some pixels. */
    int size;              /* The samples along a side of a decoded block: 8, or fewer if the picture shrinks. */
    /* The samples that are decoded, which start at a place in the whole component of this width and height. */
    uint8_t *samples;
    int64_t stride, left, top, width, height;
} Component;

typedef struct {
    const uint8_t *scan, *end;
    int64_t width, height, interval;
    int count;
    Component components[3];
    int16_t steps[4][64];
} Jpeg;

/* Where each coefficient lies in its block, in the order of the codes. */
extern const uint8_t ZIGZAG[64];

INLINED Code code_of(int length, int symbol) {
    int size = symbol & 15, passed = size || symbol == 0xF0 ? (symbol >> 4) + 1 : ALL;
    return (Code){(uint8_t)(length + size), (uint8_t)passed, (uint8_t)length, (uint8_t)size};
}

/* The value after a code, if that is at the top of `bits`. A negative one is stored with its bits inverted. */
INLINED int16_t value_of(Code code, uint64_t bits) {
    uint64_t rest = bits << code.length, negative = (rest >> 63) - 1;
    return (int16_t)((((rest ^ negative) >> 1 >> (63 - code.size)) ^ negative) - negative);
}

/* Fill a zeroed `Jpeg`, if the file is baseline, and grey or YCbCr with colour at 4:4:4, 4:2:2 or 4:2:0. */
bool jpeg_read_header(const uint8_t *file, int64_t length, Jpeg *jpeg);
/* Turn 64 coefficients into a block of samples. It writes 8 bytes to each row. */
void jpeg_transform(const Component *own, const int16_t *coefficients, uint8_t *out, bool wide);
/* Fill `out` with the pixels from a place on. Only those next to them have to be among the components' samples. */
bool jpeg_paint(const Jpeg *jpeg, int64_t left, int64_t top, const Py_buffer *out, bool wide);

#endif
