// The backward passes of linear layers and norms, on whole panels.
#pragma once
#include "layers.h"

// The rows that go through a layer's products together. Their activations then stay in the processor's cache.
#define MOST_ROWS 256

// `transposed` is the layer that gives x's gradient from y's. Each gradient that is wanted is added to.
typedef struct {
    Linear transposed;
    float *weight, *bias, *a_transposed, *b;
} LinearGradient;

// Two rows' words for a pair of features, as two features' words for that pair of rows.
INLINE Word of_two_rows(Word one, Word other, int second) {
    return second ? one >> 16 | (other & 0xffff0000) : (one & 0xffff) | other << 16;
}

// One feature of some panels, as words along the rows that lie `stride` apart.
INLINE void along_rows(Word *to, int64_t stride, const Word *x, int64_t rows, int64_t features, int64_t feature) {
    for (int64_t row = 0; row < rows; row += PANEL) {
        const Word *from = x + (row * features / PER_WORD + feature / PER_WORD * PANEL);
#pragma omp simd
        for (int i = 0; i < PANEL / PER_WORD; i++)
            to[(row / PER_WORD + i) * stride] = BF16 ? of_two_rows(from[i], from[LANES + i], feature % 2) : from[i];
    }
}

// sum[l][r] += Σ_rows left[l] right[r]. `turned` has room for `right` in whole panels of features.
static void add_outer(float *sum, int64_t rows, const Word *left, int64_t lefts, const Word *right, int64_t rights, Word *turned) {
    int64_t words = rows / PER_WORD, panels = (rights + PANEL - 1) / PANEL;
#pragma omp for schedule(static)
    for (int64_t panel = 0; panel < panels; panel++)
        for (int i = 0; i < PANEL; i++)
            along_rows(turned + panel * PANEL * words + i, PANEL, right, rows, rights, least(panel * PANEL + i, rights - 1));
#pragma omp for schedule(guided)
    for (int64_t first = 0; first < lefts; first += STRIP) {
        Word weights[STRIP * MOST_ROWS / PER_WORD] __attribute__((aligned(64)));
        Linear linear = {.weight = weights, .outputs = least(STRIP, lefts - first), .inputs = rows};
        for (int r = 0; r < linear.outputs; r++) along_rows(weights + r * words, 1, left, rows, lefts, first + r);
        for (int64_t panel = 0; panel < panels; panel++) {
            Strip strip;
            multiply(strip, &linear, 0, turned, 0, panel, panels);
            for (int r = 0; r < linear.outputs; r++) {
                float *to = sum + (first + r) * rights + panel * PANEL;
                int count = least(PANEL, rights - panel * PANEL);
#pragma omp simd
                for (int i = 0; i < count; i++) to[i] += ((float *)strip[r])[i];
            }
        }
    }
}

// `low` and `of_low` are what `project` left, forwards and backwards.
static void learn(const LinearGradient *gradient, int64_t rows, const Word *x, const Word *of_y, const Word *low, const Word *of_low, Word *turned) {
    int64_t inputs = gradient->transposed.outputs, outputs = gradient->transposed.inputs, rank = gradient->transposed.rank;
    if (gradient->weight) add_outer(gradient->weight, rows, of_y, outputs, x, inputs, turned);
    if (gradient->a_transposed) add_outer(gradient->a_transposed, rows, x, inputs, of_low, rank, turned);
    if (gradient->b) add_outer(gradient->b, rows, of_y, outputs, low, rank, turned);
    if (!gradient->bias) return;
#pragma omp for schedule(static)
    for (int64_t f = 0; f < outputs; f++)
        for (int64_t row = 0; row < rows; row++)
            gradient->bias[f] += number_in(of_y[place(row, outputs / PER_WORD) + f / PER_WORD * PANEL], f % PER_WORD);
}

// For one panel, add to x's gradient from that of its norm, and set the weights' if there is room for it.
static void norm_backwards(float *of_x, float *of_weight, const float *x, const float *of_y, int64_t features, Norm norm) {
    float factor[PANEL], along[PANEL] = {0};
    norm_factors(factor, x, features, norm.epsilon);
    for (int64_t f = 0; f < features; f++) EACH_LANE along[i] += of_y[f * PANEL + i] * norm.weight[f] * x[f * PANEL + i];
    EACH_LANE along[i] *= factor[i] * factor[i] / features;
    for (int64_t f = 0; f < features; f++)
        EACH_LANE of_x[f * PANEL + i] += factor[i] * (of_y[f * PANEL + i] * norm.weight[f] - along[i] * x[f * PANEL + i]);
    for (int64_t f = 0; of_weight && f < features; f++) {
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int i = 0; i < PANEL; i++) sum += of_y[f * PANEL + i] * x[f * PANEL + i] * factor[i];
        of_weight[f] = sum;
    }
}

// Where `pass_gate` kept its two products, and room for their gradients.
typedef struct {
    const Word *gate, *up;
    Word *of_gate, *of_up;
} Gated;

// The product is the gradient of y = silu(gate) × up. It makes y again too. `also` is a `Gated`.
static void pass_gate_backwards(const Target *target, Part part) {
    const Gated *gated = target->also;
    int64_t at = part.at / PER_WORD;
    float gate[STRIP * PANEL], up[STRIP * PANEL], *product = part.product;
    get(gate, gated->gate + at, part.count);
    get(up, gated->up + at, part.count);
#pragma omp simd
    for (int i = 0; i < part.count * PANEL; i++) {
        float sigmoid = 1 / (1 + exponential(-gate[i])), silu = gate[i] * sigmoid, of_y = product[i];
        product[i] = silu * up[i];
        gate[i] = of_y * up[i] * (sigmoid + silu * (1 - sigmoid));
        up[i] = of_y * silu;
    }
    put((Word *)target->y + at, product, part.count);
    put(gated->of_gate + at, gate, part.count);
    put(gated->of_up + at, up, part.count);
}
