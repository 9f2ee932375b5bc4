// What decoding and reading share: a layer's weights, and its linear layers and norms on whole panels.
// layout.py mirrors the structs. Every thread of a parallel region calls each function that has `omp for`.
#pragma once
#include <omp.h>

#include "products.h"

#define EACH_LANE _Pragma("omp simd") for (int i = 0; i < PANEL; i++)

typedef struct {
    const float *weight;
    float epsilon;
} Norm;

enum { Q, K, V, O, GATE, UP, DOWN, LINEARS };

typedef struct {
    Linear linear[LINEARS];
    Norm attention_norm, mlp_norm, q_norm, k_norm;
    int64_t window;
    float scale;
} Layer;

// `count` outputs from `first` on, for a panel's first `rows`. They belong at `at` in a buffer of floats.
typedef struct {
    float *product, *gate;
    int64_t panel, rows, first, count, at;
} Part;

// `finish` puts each part of a linear layer's product into `y`. A gate has none: it serves the next target.
typedef struct Target {
    const Linear *linear;
    Word *low;
    void (*finish)(const struct Target *, Part);
    void *y, *also;
} Target;

static void set(const Target *target, Part part) {
    memcpy((float *)target->y + part.at, part.product, part.count * PANEL * sizeof(float));
}

// y = also + product
static void add(const Target *target, Part part) {
    float *y = (float *)target->y + part.at, *base = (float *)target->also + part.at;
#pragma omp simd
    for (int i = 0; i < part.count * PANEL; i++) y[i] = base[i] + part.product[i];
}

static void scale_down(const Target *target, Part part) {
    float scale = target->linear->scale;
    for (int i = 0; i < STRIP * PANEL; i++) part.product[i] *= scale;
    put((Word *)target->y + part.at / PER_WORD, part.product, part.count);
}

// y = silu(gate) × product. Where there is an `also`, it and the gate's y keep the two for a backward pass.
static void pass_gate(const Target *target, Part part) {
    if (target->also) {
        put((Word *)target->also + part.at / PER_WORD, part.product, part.count);
        put((Word *)target[-1].y + part.at / PER_WORD, part.gate, part.count);
    }
#pragma omp simd
    for (int i = 0; i < STRIP * PANEL; i++) part.product[i] *= part.gate[i] / (1 + exponential(-part.gate[i]));
    put((Word *)target->y + part.at / PER_WORD, part.product, part.count);
}

// Threads do not wait at its end.
static void product(int64_t rows, const Word *x, const Target *target, int gated) {
    int64_t outputs = target->linear->outputs, panels = (rows + PANEL - 1) / PANEL;
#pragma omp for collapse(2) schedule(guided) nowait
    for (int64_t start = 0; start < outputs; start += STRIP)
        for (int64_t panel = 0; panel < panels; panel++) {
            // Tiles need a whole strip. Only a vocabulary's last is not, and that overlaps the one before.
            int64_t first = ON_TILES ? least(start, outputs - STRIP) : start;
            Strip strip, gate;
            if (gated) multiply(gate, target[-1].linear, first, x, target[-1].low, panel, panels);
            multiply(strip, target->linear, first, x, target->low, panel, panels);
            Part part = {(float *)strip, (float *)gate, panel, least(PANEL, rows - panel * PANEL), first};
            part.count = least(STRIP, outputs - first), part.at = (panel * outputs + first) * PANEL;
            target->finish(target, part);
        }
}

// Layers that read the same x.
static void project(int64_t rows, const Word *x, int count, const Target *targets) {
    int adapted = 0;
    for (const Target *target = targets; target < targets + count; target++) {
        const Linear *linear = target->linear;
        if (!linear->rank) continue;
        Linear a = {.weight = linear->a, .outputs = linear->rank, .inputs = linear->inputs, .scale = linear->scale};
        product(rows, x, &(Target){&a, 0, scale_down, target->low}, 0);
        adapted = 1;
    }
    if (adapted) {
#pragma omp barrier
    }
    for (int i = 0; i < count; i++)
        if (targets[i].finish) product(rows, x, targets + i, i && !targets[i - 1].finish);
#pragma omp barrier
}

// 1 / RMS of each row of one panel.
INLINE void norm_factors(float factor[PANEL], const float *x, int64_t features, float epsilon) {
    EACH_LANE factor[i] = 0;
    for (int64_t f = 0; f < features; f++) EACH_LANE factor[i] += x[f * PANEL + i] * x[f * PANEL + i];
    EACH_LANE factor[i] = 1 / sqrtf(factor[i] / features + epsilon);
}

static void normalise(int64_t rows, Word *normed, const float *residual, int64_t width, Norm norm) {
#pragma omp for schedule(static)
    for (int64_t row = 0; row < rows; row += PANEL) {
        const float *x = residual + row * width;
        float factor[PANEL], y[PER_WORD * PANEL];
        norm_factors(factor, x, width, norm.epsilon);
        for (int64_t f = 0; f < width; f += PER_WORD) {
            for (int e = 0; e < PER_WORD; e++) EACH_LANE y[e * PANEL + i] = x[(f + e) * PANEL + i] * factor[i] * norm.weight[f + e];
            put(normed + (row * width + f * PANEL) / PER_WORD, y, PER_WORD);
        }
    }
}
