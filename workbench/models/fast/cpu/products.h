// A strip of a linear layer's outputs, for one panel of rows.
//
// With a few dozen rows, a BLAS spends as long rearranging weights as multiplying by them. Here the weights
// are read where they lie, and the activations are arranged instead: as [panel][feature][PANEL rows].
#pragma once
#include "numbers.h"

#if TILES && __AMX_BF16__
#define ON_TILES 1
#else
#define ON_TILES 0
#endif
#define BY_INSTRUCTION (BF16 && LANES == 16 && __AVX512BF16__)
#if ON_TILES || BY_INSTRUCTION
#include <immintrin.h>
#endif

#define PANEL (2 * LANES)
#if ON_TILES
#define STRIP 32
#else
#define STRIP 6  // With two vectors each, twelve of AVX2's sixteen registers.
#endif

// y = W x + bias + scale B A x. Without an adapter the rank is 0.
typedef struct {
    const Word *weight, *a, *b;
    const float *bias;
    int64_t outputs, inputs, rank;
    float scale;
} Linear;

typedef Vector Strip[STRIP][2] __attribute__((aligned(64)));

// Where a row's first feature is. Its others follow at intervals of PANEL.
INLINE int64_t place(int64_t row, int64_t features) { return row / PANEL * PANEL * features + row % PANEL; }

// Store some features of a panel, to be multiplied.
INLINE void put(Word *restrict to, const float *restrict from, int64_t features) {
    for (int64_t w = 0; w < features / PER_WORD; w++)
        for (int i = 0; i < PANEL; i++) to[w * PANEL + i] = word_of(from + w * PER_WORD * PANEL + i, PANEL);
}

INLINE void get(float *restrict to, const Word *restrict from, int64_t features) {
    for (int64_t w = 0; w < features / PER_WORD; w++)
        for (int e = 0; e < PER_WORD; e++)
            for (int i = 0; i < PANEL; i++) to[(w * PER_WORD + e) * PANEL + i] = number_in(from[w * PANEL + i], e);
}

#if ON_TILES
// AMX. Tiles 0 to 3 hold the sums, 4 and 5 weights, and 6 and 7 activations, each as 16 rows of 16 words.
INLINE void begin_products(void) {
    static const uint8_t shapes[64] = {1, [16] = 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, [48 ... 55] = 16};
    _tile_loadconfig(shapes);
}

INLINE void end_products(void) { _tile_release(); }

INLINE void clear(Strip sum) { _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3); }

INLINE void accumulate(Strip sum, const Word *rows, int64_t count, int64_t words, const Word *x, int64_t panel, int64_t panels) {
    __asm__ volatile("" ::: "memory");  // GCC does not know that a tile's load reads memory.
    // Each panel fetches its share of the next strip, so that memory works while we multiply.
    int64_t lines = (STRIP + panels - 1) / panels;
    const Word *ahead = rows + (STRIP + panel * lines) * words;
    for (int64_t k = 0; k < words; k += 16) {
        for (int64_t line = 0; line < lines; line++, ahead += 16) __builtin_prefetch(ahead, 0, 2);
        _tile_loadd(4, rows + k, 4 * words);
        _tile_loadd(6, x + k * PANEL, 4 * PANEL);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, x + k * PANEL + 16, 4 * PANEL);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, rows + 16 * words + k, 4 * words);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
    }
}

INLINE void collect(Strip sum) {
    _tile_stored(0, &sum[0][0], 4 * PANEL);
    _tile_stored(1, &sum[0][1], 4 * PANEL);
    _tile_stored(2, &sum[16][0], 4 * PANEL);
    _tile_stored(3, &sum[16][1], 4 * PANEL);
}
#else
INLINE void begin_products(void) {}

INLINE void end_products(void) {}

INLINE void clear(Strip sum) { UNROLLED for (int r = 0; r < STRIP; r++) sum[r][0] = sum[r][1] = (Vector){0}; }

INLINE Vector add_product(Vector sum, Words x, Word weight) {
    Words weights = (Words){0} + weight;
#if BY_INSTRUCTION
    return _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)weights);
#else
    for (int i = 0; i < PER_WORD; i++) sum += of_pair(&x, i) * of_pair(&weights, i);
    return sum;
#endif
}

// Beyond `count` rows, the last one is repeated.
INLINE void accumulate(Strip sum, const Word *rows, int64_t count, int64_t words, const Word *x, int64_t panel, int64_t panels) {
    const Word *row[STRIP];
    UNROLLED for (int r = 0; r < STRIP; r++) row[r] = rows + least(r, count - 1) * words;
    // The first two panels each fetch half of the next strip, so that memory works while we multiply.
    const Word *ahead = rows + (panel < 2 ? STRIP + panel * STRIP / 2 : 0) * words;
    int64_t pace = panels == 1 ? STRIP : STRIP / 2;
    for (int64_t k = 0; k < words; k++) {
        __builtin_prefetch(ahead + k * pace);
        Words left = ((const Words *)x)[2 * k], right = ((const Words *)x)[2 * k + 1];
        UNROLLED for (int r = 0; r < STRIP; r++) {
            sum[r][0] = add_product(sum[r][0], left, row[r][k]);
            sum[r][1] = add_product(sum[r][1], right, row[r][k]);
        }
    }
}

INLINE void collect(Strip sum) {}
#endif

// `low` is scale A x. On tiles, the strip must be whole.
static void multiply(Strip out, const Linear *linear, int64_t first, const Word *x, const Word *low, int64_t panel, int64_t panels) {
    int64_t count = linear->outputs - first, words = linear->inputs / PER_WORD, rank = linear->rank / PER_WORD;
    Strip registers;
    Vector (*sum)[2] = STRIP > 6 ? out : registers;
    clear(sum);
    accumulate(sum, linear->weight + first * words, count, words, x + panel * PANEL * words, panel, panels);
    if (rank) accumulate(sum, linear->b + first * rank, count, rank, low + panel * PANEL * rank, panel, panels);
    collect(sum);
    UNROLLED for (int r = 0; r < STRIP; r++) {
        float bias = linear->bias ? linear->bias[first + least(r, count - 1)] : 0;
        out[r][0] = sum[r][0] + bias;
        out[r][1] = sum[r][1] + bias;
    }
}
