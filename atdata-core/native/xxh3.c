/* XXH3-64 of over 16 bytes, written from the xxHash specification. The constants are those that it fixes. */
#include "kernel.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { STRIPE = 64, SECRET = 192, STRIPES_IN_A_ROUND = (SECRET - STRIPE) / 8, LANES = 8 };

static const uint8_t secret[SECRET] = {
    0xb8, 0xfe, 0x6c, 0x39, 0x23, 0xa4, 0x4b, 0xbe, 0x7c, 0x01, 0x81, 0x2c, 0xf7, 0x21, 0xad, 0x1c,
    0xde, 0xd4, 0x6d, 0xe9, 0x83, 0x90, 0x97, 0xdb, 0x72, 0x40, 0xa4, 0xa4, 0xb7, 0xb3, 0x67, 0x1f,
    0xcb, 0x79, 0xe6, 0x4e, 0xcc, 0xc0, 0xe5, 0x78, 0x82, 0x5a, 0xd0, 0x7d, 0xcc, 0xff, 0x72, 0x21,
    0xb8, 0x08, 0x46, 0x74, 0xf7, 0x43, 0x24, 0x8e, 0xe0, 0x35, 0x90, 0xe6, 0x81, 0x3a, 0x26, 0x4c,
    0x3c, 0x28, 0x52, 0xbb, 0x91, 0xc3, 0x00, 0xcb, 0x88, 0xd0, 0x65, 0x8b, 0x1b, 0x53, 0x2e, 0xa3,
    0x71, 0x64, 0x48, 0x97, 0xa2, 0x0d, 0xf9, 0x4e, 0x38, 0x19, 0xef, 0x46, 0xa9, 0xde, 0xac, 0xd8,
    0xa8, 0xfa, 0x76, 0x3f, 0xe3, 0x9c, 0x34, 0x3f, 0xf9, 0xdc, 0xbb, 0xc7, 0xc7, 0x0b, 0x4f, 0x1d,
    0x8a, 0x51, 0xe0, 0x4b, 0xcd, 0xb4, 0x59, 0x31, 0xc8, 0x9f, 0x7e, 0xc9, 0xd9, 0x78, 0x73, 0x64,
    0xea, 0xc5, 0xac, 0x83, 0x34, 0xd3, 0xeb, 0xc3, 0xc5, 0x81, 0xa0, 0xff, 0xfa, 0x13, 0x63, 0xeb,
    0x17, 0x0d, 0xdd, 0x51, 0xb7, 0xf0, 0xda, 0x49, 0xd3, 0x16, 0x55, 0x26, 0x29, 0xd4, 0x68, 0x9e,
    0x2b, 0x16, 0xbe, 0x58, 0x7d, 0x47, 0xa1, 0xfc, 0x8f, 0xf8, 0xb8, 0xd1, 0x7a, 0xd0, 0x31, 0xce,
    0x45, 0xcb, 0x3a, 0x8f, 0x95, 0x16, 0x04, 0x28, 0xaf, 0xd7, 0xfb, 0xca, 0xbb, 0x4b, 0x40, 0x7e,
};
static const uint8_t *const scramble_key = secret + SECRET - STRIPE, *const last_key = secret + SECRET - STRIPE - 7;

#define PRIME32 0x9E3779B1u
#define PRIME64 0x9E3779B185EBCA87u

static const uint64_t first_lanes[LANES] = {
    0xC2B2AE3Du,         PRIME64,     0xC2B2AE3D27D4EB4Fu, 0x165667B19E3779F9u,
    0x85EBCA77C2B2AE63u, 0x85EBCA77u, 0x27D4EB2F165667C5u, PRIME32,
};

static uint64_t word(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, 8);
    return value;
}

static void plain_stripe(uint64_t *lanes, const uint8_t *data, const uint8_t *key) {
    for (int i = 0; i < LANES; i++) {
        uint64_t value = word(data + 8 * i), keyed = value ^ word(key + 8 * i);
        lanes[i ^ 1] += value;
        lanes[i] += (keyed & 0xFFFFFFFF) * (keyed >> 32);
    }
}

/* Take in every stripe before the last, with a scramble after each round, and then the last 64 bytes. */
static void plain_stripes(uint64_t *lanes, const uint8_t *data, size_t length) {
    memcpy(lanes, first_lanes, STRIPE);
    for (size_t n = 0; n < (length - 1) / STRIPE; n++) {
        plain_stripe(lanes, data + n * STRIPE, secret + n % STRIPES_IN_A_ROUND * 8);
        if ((n + 1) % STRIPES_IN_A_ROUND == 0)
            for (int i = 0; i < LANES; i++)
                lanes[i] = (lanes[i] ^ lanes[i] >> 47 ^ word(scramble_key + 8 * i)) * PRIME32;
    }
    plain_stripe(lanes, data + length - STRIPE, last_key);
}

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f")))

AVX2 static __m256i load(const void *at) { return _mm256_loadu_si256(at); }

AVX2 static __m256i half_stripe(__m256i lanes, const uint8_t *data, const uint8_t *key) {
    __m256i value = load(data), keyed = value ^ load(key);
    __m256i product = _mm256_mul_epu32(keyed, _mm256_srli_epi64(keyed, 32));
    return _mm256_add_epi64(lanes, _mm256_add_epi64(product, _mm256_shuffle_epi32(value, 0x4E)));
}

AVX2 static __m256i half_scramble(__m256i lanes, const uint8_t *key) {
    __m256i mixed = lanes ^ _mm256_srli_epi64(lanes, 47) ^ load(key), prime = _mm256_set1_epi64x(PRIME32);
    __m256i upper = _mm256_mul_epu32(_mm256_srli_epi64(mixed, 32), prime);
    return _mm256_add_epi64(_mm256_mul_epu32(mixed, prime), _mm256_slli_epi64(upper, 32));
}

AVX2 static void avx2_stripes(uint64_t *lanes, const uint8_t *data, size_t length) {
    __m256i low = load(first_lanes), high = load(first_lanes + 4);
    const uint8_t *last = data + length - STRIPE;
    for (size_t left = (length - 1) / STRIPE;; left -= STRIPES_IN_A_ROUND) {
        for (size_t n = 0; n < Py_MIN(left, STRIPES_IN_A_ROUND); n++, data += STRIPE) {
            low = half_stripe(low, data, secret + 8 * n);
            high = half_stripe(high, data + 32, secret + 8 * n + 32);
        }
        if (left < STRIPES_IN_A_ROUND) break;
        low = half_scramble(low, scramble_key), high = half_scramble(high, scramble_key + 32);
    }
    _mm256_storeu_si256((void *)lanes, half_stripe(low, last, last_key));
    _mm256_storeu_si256((void *)(lanes + 4), half_stripe(high, last + 32, last_key + 32));
}

AVX512 static __m512i whole_stripe(__m512i lanes, const uint8_t *data, const uint8_t *key) {
    __m512i value = _mm512_loadu_si512(data), keyed = value ^ _mm512_loadu_si512(key);
    __m512i product = _mm512_mul_epu32(keyed, _mm512_srli_epi64(keyed, 32));
    return _mm512_add_epi64(lanes, _mm512_add_epi64(product, _mm512_shuffle_epi32(value, (_MM_PERM_ENUM)0x4E)));
}

AVX512 static void avx512_stripes(uint64_t *lanes, const uint8_t *data, size_t length) {
    __m512i all = _mm512_loadu_si512(first_lanes), prime = _mm512_set1_epi64(PRIME32);
    const uint8_t *last = data + length - STRIPE;
    for (size_t left = (length - 1) / STRIPE;; left -= STRIPES_IN_A_ROUND) {
        for (size_t n = 0; n < Py_MIN(left, STRIPES_IN_A_ROUND); n++, data += STRIPE)
            all = whole_stripe(all, data, secret + 8 * n);
        if (left < STRIPES_IN_A_ROUND) break;
        __m512i mixed = all ^ _mm512_srli_epi64(all, 47) ^ _mm512_loadu_si512(scramble_key);
        __m512i upper = _mm512_mul_epu32(_mm512_srli_epi64(mixed, 32), prime);
        all = _mm512_add_epi64(_mm512_mul_epu32(mixed, prime), _mm512_slli_epi64(upper, 32));
    }
    _mm512_storeu_si512(lanes, whole_stripe(all, last, last_key));
}
#endif

static uint64_t folded(uint64_t low, uint64_t high, const uint8_t *key) {
    __uint128_t product = (__uint128_t)(low ^ word(key)) * (high ^ word(key + 8));
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t pair(const uint8_t *data, const uint8_t *key) { return folded(word(data), word(data + 8), key); }

static uint64_t avalanche(uint64_t hash) {
    hash = (hash ^ hash >> 37) * 0x165667919E3779F9u;
    return hash ^ hash >> 32;
}

/* Up to 128 bytes are taken in from both ends, and up to 240 from the front. */
static uint64_t medium(const uint8_t *data, size_t length) {
    uint64_t hash = length * PRIME64;
    if (length <= 128) {
        for (size_t n = 0; n <= (length - 1) / 32; n++)
            hash += pair(data + 16 * n, secret + 32 * n) + pair(data + length - 16 * (n + 1), secret + 32 * n + 16);
        return avalanche(hash);
    }
    for (size_t n = 0; n < 8; n++) hash += pair(data + 16 * n, secret + 16 * n);
    hash = avalanche(hash);
    for (size_t n = 8; n < length / 16; n++) hash += pair(data + 16 * n, secret + 16 * (n - 8) + 3);
    return avalanche(hash + pair(data + length - 16, secret + 119));
}

uint64_t xxh3(const uint8_t *data, size_t length, int widest) {
    if (length <= 240) return medium(data, length);
    uint64_t lanes[LANES];
    void (*stripes)(uint64_t *, const uint8_t *, size_t) = plain_stripes;
#ifdef __x86_64__
    if (widest >= 256 && __builtin_cpu_supports("avx2")) stripes = avx2_stripes;
    /* Processors older than VBMI2 slow their clock for wide vectors. */
    if (widest >= 512 && __builtin_cpu_supports("avx512vbmi2")) stripes = avx512_stripes;
#else
    (void)widest;
#endif
    stripes(lanes, data, length);
    uint64_t hash = length * PRIME64;
    for (int i = 0; i < LANES; i += 2) hash += folded(lanes[i], lanes[i + 1], secret + 11 + 8 * i);
    return avalanche(hash);
}
