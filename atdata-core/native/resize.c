/* Resizing 8-bit pixels with a triangle filter, which widens as they shrink: along the rows, then down the
 * columns. Its twin, in atdata-media's `_resizing.py`, is Pillow's bilinear filter, and gives the same bytes.
 */
#include "kernel.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { BITS = 22, HALF = 1 << (BITS - 1), ROWS = 4, SLACK = 4, LONGEST_SIDE = 1 << 24 };

/* Result `i` is the sum of `taps` weighted inputs, from `first[i]` on. Only those in low..high have weight. */
typedef struct {
    Py_ssize_t count, taps, low, high;
    Py_ssize_t *first;
    int32_t *weights;
} Filter;

static double triangle(double x) {
    x = x < 0 ? -x : x;
    return x < 1 ? 1 - x : 0;
}

static bool filter_fill(Filter *filter, Py_ssize_t size, float from, float to, Py_ssize_t count, bool reversed) {
    double scale = (double)(to - from) / (double)count, reach = scale < 1 ? 1 : scale, step = 1 / reach;
    Py_ssize_t taps = 1;
    if (count < 1) return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        double centre = from + ((double)i + 0.5) * scale;
        taps = Py_MAX(taps, (Py_ssize_t)(centre + reach + 0.5) - (Py_ssize_t)(centre - reach + 0.5));
    }
    *filter = (Filter){count, taps, size, 0, calloc((size_t)count, sizeof(Py_ssize_t)), calloc((size_t)(count * taps), 4)};
    if (!filter->first || !filter->weights) return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        double centre = from + ((double)i + 0.5) * scale, total = 0;
        Py_ssize_t low = Py_MIN(Py_MAX((Py_ssize_t)(centre - reach + 0.5), 0), size - 1);
        Py_ssize_t high = Py_MIN(Py_MIN((Py_ssize_t)(centre + reach + 0.5), size), low + taps);
        Py_ssize_t place = reversed ? count - 1 - i : i;
        for (Py_ssize_t at = low; at < high; at++) total += triangle(((double)at - centre + 0.5) * step);
        for (Py_ssize_t at = low; at < high && total > 0; at++) {
            double weight = triangle(((double)at - centre + 0.5) * step) / total;
            filter->weights[place * taps + at - low] = (int32_t)(0.5 + weight * (1 << BITS));
        }
        filter->first[place] = low;
        filter->low = Py_MIN(filter->low, low), filter->high = Py_MAX(filter->high, Py_MAX(high, low + 1));
    }
    return true;
}

INLINED uint8_t rounded(int32_t sum) { return (uint8_t)Py_MIN(sum >> BITS, 255); }

/* `ROWS` rows, each `from` bytes after the last and starting at pixel `low`, become rows `to` bytes apart. */
static void along(const Filter *filter, const uint8_t *in, Py_ssize_t from, uint8_t *out, Py_ssize_t to, int channels) {
    for (int row = 0; row < ROWS; row++, in += from, out += to)
        for (Py_ssize_t i = 0; i < filter->count; i++) {
            const uint8_t *at = in + (filter->first[i] - filter->low) * channels;
            const int32_t *weights = filter->weights + i * filter->taps;
            for (int channel = 0; channel < channels; channel++) {
                int32_t sum = HALF;
                for (Py_ssize_t tap = 0; tap < filter->taps; tap++) sum += at[tap * channels + channel] * weights[tap];
                out[i * channels + channel] = rounded(sum);
            }
        }
}

INLINED void down(const Filter *filter, const uint8_t *in, Py_ssize_t step, uint8_t *restrict out, Py_ssize_t length,
                  int32_t *restrict sums) {
    for (Py_ssize_t i = 0; i < filter->count; i++, out += length) {
        for (Py_ssize_t x = 0; x < length; x++) sums[x] = HALF;
        for (Py_ssize_t tap = 0; tap < filter->taps; tap++) {
            int32_t weight = filter->weights[i * filter->taps + tap];
            if (!weight) continue;
            const uint8_t *row = in + (filter->first[i] + tap - filter->low) * step;
            for (Py_ssize_t x = 0; x < length; x++) sums[x] += row[x] * weight;
        }
        for (Py_ssize_t x = 0; x < length; x++) out[x] = rounded(sums[x]);
    }
}

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2")))

/* A pixel of each of two rows, with a byte of its neighbour, as eight numbers. */
AVX2 INLINED __m256i two_pixels(const uint8_t *at, Py_ssize_t apart) {
    int32_t upper, lower;
    memcpy(&upper, at, 4), memcpy(&lower, at + apart, 4);
    __m256i both = _mm256_blend_epi32(_mm256_set1_epi32(upper), _mm256_set1_epi32(lower), 0xF0);
    return _mm256_shuffle_epi8(both, _mm256_setr_epi32(-256, -255, -254, -253, -256, -255, -254, -253));
}

/* For three channels. It reads and writes one byte past a row's last pixel. */
AVX2 static void along_avx2(const Filter *filter, const uint8_t *in, Py_ssize_t from, uint8_t *out, Py_ssize_t to) {
    const Filter own = *filter; /* Writing bytes would otherwise make the compiler read it again. */
    for (Py_ssize_t i = 0; i < own.count; i++, out += 3) {
        const uint8_t *at = in + (own.first[i] - own.low) * 3;
        __m256i upper = _mm256_set1_epi32(HALF), lower = upper;
        for (Py_ssize_t tap = 0; tap < own.taps; tap++, at += 3) {
            __m256i weight = _mm256_set1_epi32(own.weights[i * own.taps + tap]);
            upper = _mm256_add_epi32(upper, _mm256_mullo_epi32(two_pixels(at, from), weight));
            lower = _mm256_add_epi32(lower, _mm256_mullo_epi32(two_pixels(at + 2 * from, from), weight));
        }
        __m256i words = _mm256_packs_epi32(_mm256_srai_epi32(upper, BITS), _mm256_srai_epi32(lower, BITS));
        int32_t pixels[8];
        _mm256_storeu_si256((__m256i *)pixels, _mm256_packus_epi16(words, words));
        memcpy(out, pixels, 4), memcpy(out + to, pixels + 4, 4);
        memcpy(out + 2 * to, pixels + 1, 4), memcpy(out + 3 * to, pixels + 5, 4);
    }
}

AVX2 static void down_avx2(const Filter *filter, const uint8_t *in, Py_ssize_t step, uint8_t *out, Py_ssize_t length,
                           int32_t *sums) {
    down(filter, in, step, out, length, sums);
}
#endif

static bool resize(const Py_buffer *in, const Py_buffer *out, const Filter *across, const Filter *upright, bool vectors) {
    int channels = (int)in->shape[2];
    Py_ssize_t rows = upright->high - upright->low, used = (across->high - across->low) * channels;
    Py_ssize_t from = used + across->taps * channels + SLACK, length = across->count * channels, to = length + SLACK;
    /* Rows are copied to a strip with room after each, so that every result can take all of its taps. */
    uint8_t *strip = calloc(ROWS, (size_t)from), *narrow = malloc((size_t)((rows + ROWS) * to));
    int32_t *sums = malloc((size_t)length * sizeof(int32_t));
    bool done = strip && narrow && sums;
    const uint8_t *corner = (const uint8_t *)in->buf + (upright->low * in->shape[1] + across->low) * channels;
    for (Py_ssize_t row = 0; done && row < rows; row += ROWS) {
        for (Py_ssize_t i = 0; i < Py_MIN(ROWS, rows - row); i++)
            memcpy(strip + i * from, corner + (row + i) * in->shape[1] * channels, (size_t)used);
#ifdef __x86_64__
        if (vectors && channels == 3) {
            along_avx2(across, strip, from, narrow + row * to, to);
            continue;
        }
#endif
        along(across, strip, from, narrow + row * to, to, channels);
    }
#ifdef __x86_64__
    if (done && vectors) down_avx2(upright, narrow, to, out->buf, length, sums);
#endif
    if (done && !vectors) down(upright, narrow, to, out->buf, length, sums);
    free(strip), free(narrow), free(sums);
    return done;
}

static bool is_picture(const Py_buffer *pixels) {
    if (pixels->ndim != 3 || pixels->itemsize != 1 || (pixels->shape[2] != 1 && pixels->shape[2] != 3)) return false;
    return pixels->len && pixels->shape[0] <= LONGEST_SIDE && pixels->shape[1] <= LONGEST_SIDE;
}

PyObject *kernel_resize(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *source, *target, *result = NULL;
    float left, top, right, bottom;
    int flip, widest = WIDEST_VECTOR;
    Py_buffer in, out;
    if (!PyArg_ParseTuple(arguments, "OO(ffff)p|i", &source, &target, &left, &top, &right, &bottom, &flip, &widest))
        return NULL;
    if (PyObject_GetBuffer(source, &in, PyBUF_C_CONTIGUOUS) < 0) return NULL;
    if (PyObject_GetBuffer(target, &out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE) == 0) {
        bool done = is_picture(&in) && is_picture(&out) && in.shape[2] == out.shape[2], vectors = false;
        done = done && 0 <= left && left < right && right <= (float)in.shape[1];
        done = done && 0 <= top && top < bottom && bottom <= (float)in.shape[0];
#ifdef __x86_64__
        vectors = widest >= 256 && __builtin_cpu_supports("avx2");
#endif
        Filter across = {0}, upright = {0};
        Py_BEGIN_ALLOW_THREADS
        done = done && filter_fill(&across, in.shape[1], left, right, out.shape[1], flip);
        done = done && filter_fill(&upright, in.shape[0], top, bottom, out.shape[0], false);
        done = done && resize(&in, &out, &across, &upright, vectors);
        Py_END_ALLOW_THREADS
        free(across.first), free(across.weights), free(upright.first), free(upright.weights);
        result = PyBool_FromLong(done);
        PyBuffer_Release(&out);
    }
    PyBuffer_Release(&in);
    return result;
}
