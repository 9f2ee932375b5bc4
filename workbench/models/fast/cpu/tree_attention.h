// Attention over a prefix tree and its gradient, in fp32, for a panel of queries at a time.
//
// Queries lie along a vector's lanes, so a softmax over the keys needs no sum across lanes.
#pragma once
#include "layers.h"

#define TILE (LANES == 16 ? 8 : 4)

// Nodes in depth-first order. A root's parent is -1.
//
// A pass reads those that `nodes_of` lists, in order and in whole panels. Any others have their keys and values
// already. A backward pass reads every node.
typedef struct {
    const int32_t *parents, *ends, *depths, *nodes_of;
    const float *cos, *sin;  // [HEAD / 2][row]
    int64_t nodes, rows, most_keys;
    float *rooms;  // For each thread, most_keys × (4 × PADDED + 2 × PANEL + 1).
} Tree;

// One head of a panel.
typedef float Head[PADDED][PANEL];

// All that a panel's queries see of one key head, and room for what is made of it. `count` is whole tiles.
typedef struct {
    int64_t count;
    float *keys, *values, *of_keys, *of_values;  // [key][PADDED]
    float *weights, *of_weights;                 // [key][PANEL]
    int32_t *nodes;                              // The panel's own come first.
} Seen;

// c[r][:PANEL] (+)= Σ_k a[r × down + k × across] x[k][:PANEL]. Rows of c and of x are `stride` apart.
INLINE void matmul(float *c, int adds, const float *a, int64_t down, int64_t across, int64_t rows, int64_t depth, const float *x, int64_t stride) {
    for (int64_t first = 0; first < rows; first += TILE, a += TILE * down, c += TILE * stride) {
        Vector sum[TILE][2];
        UNROLLED for (int r = 0; r < TILE; r++)
            for (int e = 0; e < 2; e++) sum[r][e] = adds ? ((Vector *)(c + r * stride))[e] : (Vector){0};
        for (int64_t k = 0; k < depth; k++) {
            Vector left = *(const Vector *)(x + k * stride), right = *(const Vector *)(x + k * stride + LANES);
            UNROLLED for (int r = 0; r < TILE; r++) {
                sum[r][0] += left * a[r * down + k * across];
                sum[r][1] += right * a[r * down + k * across];
            }
        }
        UNROLLED for (int r = 0; r < TILE; r++)
            for (int e = 0; e < 2; e++) ((Vector *)(c + r * stride))[e] = sum[r][e];
    }
}

// Each key's or value's product with each lane of x.
static void against_each(float *out, const float *rows, int64_t count, Head x) {
    matmul(out, 0, rows, PADDED, 1, count, HEAD, x[0], PANEL);
}

// For each lane, the sum of the keys or values under its weights.
static void weighted_sum(Head out, const float *rows, int64_t count, const float *weights) {
    matmul(out[0], 0, rows, 1, PADDED, HEAD, count, weights, PANEL);
}

// To each key's or value's gradient, add the sum of x's lanes under its weights.
static void spread(float *gradients, int64_t count, const float *weights, Head x) {
    float rows[PANEL][PADDED] = {0};
    for (int i = 0; i < PANEL; i++)
        for (int d = 0; d < HEAD; d++) rows[i][d] = x[d][i];
    for (int d = 0; d < PADDED; d += PANEL) matmul(gradients + d, 1, weights, PANEL, 1, count, PANEL, rows[0] + d, PADDED);
}

// In depth-first order, a node's ancestors that lie before an earlier node are that node's ancestors too.
// `keys` and `values` are one head's, as [node][PADDED].
static Seen seen_by(const Tree *tree, int64_t first, int64_t window, const float *keys, const float *values) {
    int64_t most = tree->most_keys, rows = most * PADDED;
    float *room = tree->rooms + omp_get_thread_num() * most * (4 * PADDED + 2 * PANEL + 1), *after = room + 4 * rows;
    Seen seen = {0, room, room + rows, room + 2 * rows, room + 3 * rows, after, after + most * PANEL};
    seen.nodes = (int32_t *)(after + 2 * most * PANEL);
    const int32_t *own = tree->nodes_of + first;
    int32_t shallowest = INT32_MAX;
    for (int i = 0; i < PANEL; i++) shallowest = least(shallowest, tree->depths[seen.nodes[seen.count++] = own[i]]);
    for (int i = 0; i < PANEL; i++)
        for (int32_t node = tree->parents[own[i]]; node > (i ? own[i - 1] : -1); node = tree->parents[node])
            if (!window || tree->depths[node] + window > shallowest) seen.nodes[seen.count++] = node;
    for (int64_t t = 0; t < seen.count || t % TILE; t++) {
        if (t >= seen.count) seen.nodes[t] = -1;
        int64_t node = t < seen.count ? seen.nodes[t] : own[0];
        memcpy(seen.keys + t * PADDED, keys + node * PADDED, sizeof(float[PADDED]));
        memcpy(seen.values + t * PADDED, values + node * PADDED, sizeof(float[PADDED]));
    }
    seen.count += (TILE - seen.count % TILE) % TILE;
    return seen;
}

// Leaves the attention weights in `seen`.
static void weigh(const Tree *tree, Seen seen, int64_t window, Head queries) {
    float top[PANEL], total[PANEL], *scores = seen.weights;
    int32_t own[PANEL], depths[PANEL];
    against_each(scores, seen.keys, seen.count, queries);
    EACH_LANE top[i] = -INFINITY, total[i] = 0, own[i] = seen.nodes[i], depths[i] = tree->depths[own[i]];
    for (int64_t t = 0; t < seen.count; t++) {
        int32_t node = seen.nodes[t], end = node < 0 ? 0 : tree->ends[node];
        int32_t too_deep = window && node >= 0 ? tree->depths[node] + window : INT32_MAX;
        EACH_LANE {
            float score = (node <= own[i]) & (own[i] < end) & (depths[i] < too_deep) ? scores[t * PANEL + i] : -INFINITY;
            scores[t * PANEL + i] = score;
            top[i] = score > top[i] ? score : top[i];
        }
    }
    for (int64_t t = 0; t < seen.count; t++)
        EACH_LANE total[i] += scores[t * PANEL + i] = exponential_or_zero(scores[t * PANEL + i] - top[i]);
    EACH_LANE total[i] = 1 / total[i];
    for (int64_t t = 0; t < seen.count; t++) EACH_LANE scores[t * PANEL + i] *= total[i];
}

// After `weigh`. It adds to the gradients in `seen`.
static void attend_backwards(Head of_queries, Seen seen, Head queries, Head of_output) {
    float mean[PANEL] = {0}, *weights = seen.weights, *slopes = seen.of_weights;
    against_each(slopes, seen.values, seen.count, of_output);
    for (int64_t t = 0; t < seen.count; t++) EACH_LANE mean[i] += weights[t * PANEL + i] * slopes[t * PANEL + i];
    for (int64_t t = 0; t < seen.count; t++)
        EACH_LANE slopes[t * PANEL + i] = weights[t * PANEL + i] * (slopes[t * PANEL + i] - mean[i]);
    weighted_sum(of_queries, seen.keys, seen.count, slopes);
    spread(seen.of_keys, seen.count, slopes, queries);
    spread(seen.of_values, seen.count, weights, of_output);
}

// Scale x and rotate it by its nodes' positions: forwards, or with a `direction` of -1 back.
static void turn(Head x, const Tree *tree, int64_t first, float scale, float direction) {
    const float *cos = tree->cos + first, *sin = tree->sin + first;
    for (int d = 0, e = HEAD / 2; e < HEAD; d++, e++) EACH_LANE {
        float c = scale * cos[d * tree->rows + i], s = scale * direction * sin[d * tree->rows + i], one = x[d][i], other = x[e][i];
        x[d][i] = one * c - other * s;
        x[e][i] = other * c + one * s;
    }
}
