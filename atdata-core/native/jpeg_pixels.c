/* From a JPEG's coefficients to its pixels. The weights and the rounding are libjpeg's, so the bytes are too. */
#include "jpeg.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* Sums wrap around without a sign, so that a damaged file causes nothing undefined. */
typedef uint32_t Row __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t SignedRow __attribute__((vector_size(32)));

/* The inverse cosine transform to 8, 4, 2 and 1 samples: the weight of each frequency in each sample. Each is scaled
 * by twice as much as the one before, from 1 << 13. */
static const int32_t WEIGHTS[4][8][8] = {
    {{8192, 8192, 8192, 8192, 8192, 8192, 8192, 8192},
     {11363, 9633, 6437, 2260, -2260, -6437, -9633, -11363},
     {10703, 4433, -4433, -10703, -10703, -4433, 4433, 10703},
     {9633, -2259, -11362, -6436, 6436, 11362, 2259, -9633},
     {8192, -8192, -8192, 8192, 8192, -8192, -8192, 8192},
     {6437, -11362, 2261, 9633, -9633, -2261, 11362, -6437},
     {4433, -10704, 10704, -4433, -4433, 10704, -10704, 4433},
     {2260, -6436, 9633, -11363, 11363, -9633, 6436, -2260}},
    {{16384, 16384, 16384, 16384},
     {20995, 8697, -8697, -20995},
     {15137, -15137, -15137, 15137},
     {7373, -17799, 17799, -7373},
     {0},
     {-4926, 11893, -11893, 4926},
     {-6270, 6270, 6270, -6270},
     {-4176, -1730, 1730, 4176}},
    {{32768, 32768}, {29692, -29692}, {0}, {-10426, 10426}, {0}, {6967, -6967}, {0}, {-5906, 5906}},
    {{65536}},
};

INLINED uint8_t clamped(int32_t value) { return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value); }

/* Down the columns, and then along the rows. Samples that lie opposite differ only in the sign of the odd frequencies. */
INLINED void transform(const Component *own, const int16_t *coefficients, int scale, uint8_t *out) {
    const int size = 8 >> scale;
    uint32_t scaled[64], columns[8][8];
    int32_t sums[64];
    uint8_t samples[64];
    const Row *in = (const Row *)scaled, *weights = (const Row *)WEIGHTS[scale];
    for (int n = 0; n < 64; n++) scaled[n] = (uint32_t)(int16_t)(coefficients[n] * own->steps[n]);
    for (int y = 0; y < (size + 1) / 2; y++) {
        Row even = (Row){0} + (1u << (10 + scale)), odd = {0};
        for (int k = 0; k < 8; k += 2) even += in[k] * weights[k][y], odd += in[k + 1] * weights[k + 1][y];
        *(Row *)columns[y] = (Row)((SignedRow)(even + odd) >> (11 + scale));
        *(Row *)columns[size - 1 - y] = (Row)((SignedRow)(even - odd) >> (11 + scale));
    }
    for (int y = 0; y < size; y++) {
        Row sum = (Row){0} + (257u << (17 + scale)); /* This rounds, and adds 128. */
        for (int k = 0; k < 8; k++) sum += weights[k] * columns[y][k];
        *(Row *)(sums + 8 * y) = (Row)((SignedRow)sum >> (18 + scale));
    }
    for (int n = 0; n < 8 * size; n++) samples[n] = clamped(sums[n]);
    for (int y = 0; y < size; y++) memcpy(out + y * own->stride, samples + 8 * y, 8);
}

#ifdef __x86_64__
/* Two weights in each lane, for two frequencies that lie side by side. */
WIDE INLINED __m256i paired(int32_t first, int32_t second) {
    return _mm256_set1_epi32((int32_t)(((uint32_t)first & 0xFFFF) | (uint32_t)second << 16));
}

/* The same for 8 samples, with two products to an instruction. */
WIDE INLINED void transform_by_pairs(const Component *own, const int16_t *coefficients, uint8_t *out) {
    const int32_t(*weights)[8] = WEIGHTS[0];
    __m128i rows[8];
    __m256i pairs[4], across[4], sums[8];
    int32_t columns[4][8]; /* Rows y and 7 - y, in 16 bits: the first halves of both, and then the second. */
    for (int k = 0; k < 8; k++)
        rows[k] = _mm_mullo_epi16(_mm_loadu_si128((const __m128i *)coefficients + k), _mm_loadu_si128((const __m128i *)own->steps + k));
    for (int k = 0; k < 4; k++) {
        const __m256i *both = (const __m256i *)weights[2 * k];
        pairs[k] = _mm256_set_m128i(_mm_unpackhi_epi16(rows[k], rows[k + 4]), _mm_unpacklo_epi16(rows[k], rows[k + 4]));
        across[k] = _mm256_blend_epi16(_mm256_loadu_si256(both), _mm256_slli_epi32(_mm256_loadu_si256(both + 1), 16), 0xAA);
    }
#pragma GCC unroll 4
    for (int y = 0; y < 4; y++) {
        __m256i halves[2] = {_mm256_set1_epi32(1 << 10), _mm256_setzero_si256()};
        for (int k = 0; k < 4; k++)
            halves[k % 2] = _mm256_add_epi32(halves[k % 2], _mm256_madd_epi16(pairs[k], paired(weights[k][y], weights[k + 4][y])));
        __m256i upper = _mm256_add_epi32(halves[0], halves[1]), lower = _mm256_sub_epi32(halves[0], halves[1]);
        _mm256_storeu_si256((__m256i *)columns[y], _mm256_packs_epi32(_mm256_srai_epi32(upper, 11), _mm256_srai_epi32(lower, 11)));
    }
    __asm__("" : "+m"(columns)); /* Each pair is then loaded into all lanes, which is quicker than moving it there. */
#pragma GCC unroll 8
    for (int y = 0; y < 8; y++) {
        const int32_t *row = y < 4 ? columns[y] : columns[7 - y] + 2;
        sums[y] = _mm256_set1_epi32(257 << 17);
        for (int k = 0; k < 4; k++)
            sums[y] = _mm256_add_epi32(sums[y], _mm256_madd_epi16(_mm256_set1_epi32(row[k / 2 * 4 + k % 2]), across[k]));
        sums[y] = _mm256_srai_epi32(sums[y], 18);
    }
    for (int64_t y = 0, stride = own->stride; y < 8; y += 4) {
        __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(sums[y], sums[y + 1]), _mm256_packs_epi32(sums[y + 2], sums[y + 3]));
        int64_t four[4];
        _mm256_storeu_si256((__m256i *)four, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
        for (int n = 0; n < 4; n++) memcpy(out + (y + n) * stride, four + n, 8);
    }
}

/* Like `colour`, 16 pixels at a time, if there are so many. The factors give just the same results. */
WIDE static bool colour_by_sixteen(const uint8_t *const *planes, uint8_t *out, int64_t width) {
    const __m256i order[] = { /* From 8 reds and 8 greens, and from 8 blues: 16 bytes of pixels, and 8 more. */
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 8, -1, 1, 9, -1, 2, 10, -1, 3, 11, -1, 4, 12, -1, 5)),
        _mm256_broadcastsi128_si256(_mm_setr_epi8(-1, -1, 0, -1, -1, 1, -1, -1, 2, -1, -1, 3, -1, -1, 4, -1)),
        _mm256_broadcastsi128_si256(_mm_setr_epi8(13, -1, 6, 14, -1, 7, 15, -1, -1, -1, -1, -1, -1, -1, -1, -1)),
        _mm256_broadcastsi128_si256(_mm_setr_epi8(-1, 5, -1, -1, 6, -1, -1, 7, -1, -1, -1, -1, -1, -1, -1, -1))};
    const uint8_t *lumas = planes[0], *blues = planes[1], *reds = planes[2];
    for (int64_t next = 0; width >= 16 && next < width; next += 16) {
        int64_t x = Py_MIN(next, width - 16);
        __m256i luma = _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(lumas + x))), middle = _mm256_set1_epi16(128);
        __m256i blue = _mm256_sub_epi16(_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(blues + x))), middle);
        __m256i red = _mm256_sub_epi16(_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(reds + x))), middle);
        __m256i mixed[] = {_mm256_unpacklo_epi16(blue, red), _mm256_unpackhi_epi16(blue, red)};
        for (int n = 0; n < 2; n++)
            mixed[n] = _mm256_srai_epi32(_mm256_add_epi32(_mm256_madd_epi16(mixed[n], paired(-22554, 18734)), paired(32768, 0)), 16);
        __m256i g = _mm256_add_epi16(_mm256_sub_epi16(luma, red), _mm256_packs_epi32(mixed[0], mixed[1]));
        __m256i r = _mm256_add_epi16(_mm256_add_epi16(luma, red), _mm256_mulhrs_epi16(red, _mm256_set1_epi16(13173)));
        __m256i b = _mm256_add_epi16(_mm256_add_epi16(luma, _mm256_add_epi16(blue, blue)), _mm256_mulhrs_epi16(blue, _mm256_set1_epi16(-7471)));
        __m256i rg = _mm256_packus_epi16(r, g), bb = _mm256_packus_epi16(b, b);
        __m256i most = _mm256_or_si256(_mm256_shuffle_epi8(rg, order[0]), _mm256_shuffle_epi8(bb, order[1]));
        __m256i rest = _mm256_or_si256(_mm256_shuffle_epi8(rg, order[2]), _mm256_shuffle_epi8(bb, order[3]));
        _mm256_storeu2_m128i((__m128i *)(out + 3 * x + 24), (__m128i *)(out + 3 * x), most);
        _mm_storel_epi64((__m128i *)(out + 3 * x + 16), _mm256_castsi256_si128(rest));
        _mm_storel_epi64((__m128i *)(out + 3 * x + 40), _mm256_extracti128_si256(rest, 1));
    }
    return width >= 16;
}
#else
#define transform_by_pairs(own, coefficients, out) transform(own, coefficients, 0, out)
#define colour_by_sixteen(planes, out, width) false
#endif

INLINED void transform_smaller(const Component *own, const int16_t *coefficients, uint8_t *out) {
    if (own->size == 4) transform(own, coefficients, 1, out);
    else if (own->size == 2) transform(own, coefficients, 2, out);
    else transform(own, coefficients, 3, out);
}

WIDE static void transform_wide(const Component *own, const int16_t *coefficients, uint8_t *out) {
    own->size == 8 ? transform_by_pairs(own, coefficients, out) : transform_smaller(own, coefficients, out);
}

void jpeg_transform(const Component *own, const int16_t *coefficients, uint8_t *out, bool wide) {
    if (wide) transform_wide(own, coefficients, out);
    else own->size == 8 ? transform(own, coefficients, 0, out) : transform_smaller(own, coefficients, out);
}

INLINED const uint8_t *sample_at(const Component *own, int64_t x, int64_t y) {
    return own->samples + (y - own->top) * own->stride + (x - own->left);
}

/* Return a row of colour that is stored at half the width, and with `tall` at half the height. Each pixel has three
 * parts of its own sample, and one of the nearest neighbour. */
INLINED const uint8_t *widened(const Component *own, int64_t left, int64_t width, int64_t y, bool tall,
                               uint16_t *restrict sums, uint8_t *restrict row) {
    int64_t first = left / 2, count = (left + width - 1) / 2 + 1 - first, near = tall ? y / 2 : y;
    int64_t far = tall ? Py_MIN(Py_MAX(near + y % 2 * 2 - 1, 0), own->height - 1) : near;
    const uint8_t *a = sample_at(own, first, near), *b = sample_at(own, first, far);
    for (int64_t x = 0; x < count; x++) sums[x + 1] = (uint16_t)(3 * a[x] + b[x]);
    /* At an eighth of the size libjpeg only repeats samples. A neighbour is decoded only if a wanted pixel needs it. */
    bool blend = own->size > 1, before = first && left % 2 == 0, after = first + count < own->width && (left + width) % 2 == 0;
    sums[0] = before ? (uint16_t)(3 * a[-1] + b[-1]) : sums[1];
    sums[count + 1] = after ? (uint16_t)(3 * a[count] + b[count]) : sums[count];
    const uint16_t *lefts = sums + !blend, *rights = sums + 1 + blend, even = tall ? 8 : 4, odd = tall ? 7 : 8;
    for (int64_t x = 0; x < count; x++) {
        row[2 * x] = (uint8_t)((uint16_t)(3 * sums[x + 1] + lefts[x] + even) >> 4);
        row[2 * x + 1] = (uint8_t)((uint16_t)(3 * sums[x + 1] + rights[x] + odd) >> 4);
    }
    return row + left % 2;
}

INLINED uint8_t brightened(uint8_t luma, int16_t by) {
    int16_t sum = (int16_t)(luma + by);
    return (uint8_t)(sum < 0 ? 0 : sum > 255 ? 255 : sum);
}

INLINED void colour(const uint8_t *luma, const uint8_t *blues, const uint8_t *reds, uint8_t *restrict out, int64_t width) {
    for (int64_t x = 0; x < width; x++) {
        int32_t blue = blues[x] - 128, red = reds[x] - 128;
        out[3 * x] = brightened(luma[x], (int16_t)((91881 * red + 32768) >> 16));
        out[3 * x + 1] = brightened(luma[x], (int16_t)((32768 - 22554 * blue - 46802 * red) >> 16));
        out[3 * x + 2] = brightened(luma[x], (int16_t)((116130 * blue + 32768) >> 16));
    }
}

INLINED void paint(const Jpeg *jpeg, int64_t left, int64_t top, const Py_buffer *out, uint16_t *room, bool wide) {
    const Component *luma = jpeg->components;
    const int64_t width = out->shape[1], channels = out->shape[2];
    uint8_t *row = out->buf;
    for (int64_t y = top; y < top + out->shape[0]; y++, row += width * channels) {
        const uint8_t *grey = sample_at(luma, left, y), *planes[3] = {grey};
        if (jpeg->count == 1) {
            if (channels == 1) memcpy(row, grey, (size_t)width);
            for (int64_t x = 0; channels == 3 && x < width; x++) row[3 * x] = row[3 * x + 1] = row[3 * x + 2] = grey[x];
            continue;
        }
        for (int n = 1; n < 3; n++) {
            bool halved = luma->across * luma->size > luma[n].size;
            uint8_t *own = (uint8_t *)(room + n * (width + 4));
            planes[n] = halved ? widened(luma + n, left, width, y, luma->down == 2, room, own) : sample_at(luma + n, left, y);
        }
        if (!wide || !colour_by_sixteen(planes, row, width)) colour(grey, planes[1], planes[2], row, width);
    }
}

WIDE static void paint_wide(const Jpeg *jpeg, int64_t left, int64_t top, const Py_buffer *out, uint16_t *room) {
    paint(jpeg, left, top, out, room, true);
}

bool jpeg_paint(const Jpeg *jpeg, int64_t left, int64_t top, const Py_buffer *out, bool wide) {
    if (jpeg->count == 3 && jpeg->components[1].width <= 2) return false; /* libjpeg has another way for these. */
    uint16_t *room = malloc(3 * ((size_t)out->shape[1] + 4) * sizeof(uint16_t));
    if (!room) return false;
    wide ? paint_wide(jpeg, left, top, out, room) : paint(jpeg, left, top, out, room, false);
    free(room);
    return true;
}
