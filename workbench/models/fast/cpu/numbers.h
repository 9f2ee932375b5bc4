// Vectors, and the two precisions. Sums are always fp32. What is multiplied is stored in `Word`s.
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

// compiler.py defines HEAD, GROUP, LANES, BF16 and TILES. A head is padded to whole pairs of vectors.
#define PADDED ((HEAD + 2 * LANES - 1) / (2 * LANES) * 2 * LANES)

// A word holds one number in fp32, or two in bf16, the first in its lower half.
#define PER_WORD (BF16 ? 2 : 1)
typedef uint32_t Word __attribute__((may_alias));
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t Words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// The word of x[0], and in bf16 of x[apart] too.
INLINE Word word_of(const float *x, int64_t apart) {
    const Word *bits = (const Word *)x;
    return BF16 ? (bits[0] + 0x8000) >> 16 | ((bits[apart] + 0x8000) & 0xffff0000) : bits[0];
}

INLINE float number_in(Word word, int second) {
    union { uint32_t bits; float value; } number = {!BF16 ? word : second ? word & 0xffff0000 : word << 16};
    return number.value;
}

// Two vectors of numbers take two vectors of words in fp32, and one in bf16.
#define PAIR (2 / PER_WORD)

INLINE Vector of_pair(const Words *pair, int second) {
    if (!BF16) return (Vector)pair[second];
    if (second) return (Vector)(*pair & 0xffff0000);
    return (Vector)(*pair << 16);
}

// As exact as expf, but a loop over it can be vectorised: e^x = 2^n e^r, with |r| <= ln(2) / 2.
INLINE float exponential(float x) {
    x = x < -87 ? -87 : x > 87 ? 87 : x;
    float n = rintf(x * 1.44269504f), r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)))))));
    union { int32_t bits; float value; } power = {((int32_t)n + 127) << 23};
    return series * power.value;
}

// For a softmax. What is too small to count is 0, since a processor is slow on subnormal numbers.
INLINE float exponential_or_zero(float x) { return x < -40 ? 0 : exponential(x); }
