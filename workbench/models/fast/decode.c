// One decoding step of a Llama-shaped model in fp32. native.py compiles it, and mirrors its structs.
//
// With a few dozen rows, a BLAS spends as long rearranging weights as multiplying by them. Here the weights
// are read where they lie, and the activations are arranged instead: as [panel][feature][PANEL rows].
// No row affects another, so results depend on neither the batch nor the number of threads.
#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

// HEAD, the size of an attention head, and LANES, the floats in a vector, are defined when compiling.
#define PANEL (2 * LANES)
#define STRIP 6  // Outputs at a time: with two vectors each, twelve of AVX2's sixteen registers.
#define EACH_IN_STRIP _Pragma("GCC unroll 6") for (int r = 0; r < STRIP; r++)

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef Vector Tile[STRIP][2];

// A head is PIECES vectors, of the largest size that divides it.
#define PIECE ((HEAD & -HEAD) < LANES ? (HEAD & -HEAD) : LANES)
#define PIECES (HEAD / PIECE)
#define EACH_PIECE _Pragma("GCC unroll 32") for (int d = 0; d < PIECES; d++)
#define KEYS 16  // At a time, so that they stay in the nearest cache for every head.
typedef float Piece __attribute__((vector_size(4 * PIECE), aligned(4), may_alias));

// y = W x + bias + scale B A x. Without an adapter the rank is 0.
typedef struct {
    const float *weight, *bias, *a, *b;
    int64_t outputs, inputs, rank;
    float scale;
} Linear;

typedef struct {
    const float *weight;
    float epsilon;
} Norm;

typedef struct {
    Linear q, k, v, o, gate, up, down;
    Norm attention_norm, mlp_norm, q_norm, k_norm;
    float *keys, *values;  // [node][key head][HEAD]
    int64_t window;
    float scale;
} Layer;

typedef struct {
    const Layer *layers;
    int64_t layer_count;
    Norm norm;
    Linear head;
    const float *cos, *sin;  // [position][HEAD]
    int64_t states, longest, threads;
    const int64_t *paths, *lengths;  // [state][longest] nodes, of which the last in use is the new one.
    const float *embedded;           // [state][width]
    float *logits;                   // [state][vocabulary]
    float *residual, *normed, *q, *k, *v, *wide, *low[3];  // In panels.
    float *scores;                   // [thread][head][longest]
} Step;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Where a row's first feature is. Its others follow at intervals of PANEL.
static inline int64_t place(int64_t row, int64_t features) {
    return row / PANEL * PANEL * features + row % PANEL;
}

// As exact as expf, but a loop over it can be vectorised: e^x = 2^n e^r, with |r| <= ln(2) / 2.
static inline float exponential(float x) {
    x = x < -87 ? -87 : x > 87 ? 87 : x;
    float n = rintf(x * 1.44269504f), r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)))))));
    union { int32_t bits; float value; } power = {((int32_t)n + 127) << 23};
    return series * power.value;
}

// Add outputs first to first + STRIP of a matrix times one panel. Beyond its end, the last one is repeated.
static inline __attribute__((always_inline)) void accumulate(
    Tile sum, const float *matrix, int64_t first, int64_t outputs, int64_t inputs, const float *x, int64_t panel
) {
    const float *rows[STRIP];
    EACH_IN_STRIP rows[r] = matrix + least(first + r, outputs - 1) * inputs;
    const Vector *column = (const Vector *)(x + panel * inputs * PANEL);
    // The first two panels each fetch half of the next strip, so that memory works while we multiply.
    const float *ahead = rows[0] + (panel < 2 ? STRIP + panel * STRIP / 2 : 0) * inputs;
    for (int64_t k = 0; k < inputs; k++) {
        __builtin_prefetch(ahead + k * (STRIP / 2));
        Vector left = column[2 * k], right = column[2 * k + 1];
        EACH_IN_STRIP {
            sum[r][0] += left * rows[r][k];
            sum[r][1] += right * rows[r][k];
        }
    }
}

static void multiply(Tile out, const Linear *linear, int64_t first, const float *x, const float *low, int64_t panel) {
    Tile sum = {0};
    accumulate(sum, linear->weight, first, linear->outputs, linear->inputs, x, panel);
    if (linear->rank) accumulate(sum, linear->b, first, linear->outputs, linear->rank, low, panel);
    EACH_IN_STRIP {
        float bias = linear->bias ? linear->bias[least(first + r, linear->outputs - 1)] : 0;
        out[r][0] = sum[r][0] + bias;
        out[r][1] = sum[r][1] + bias;
    }
}

// What becomes of a product p: y = scale p, y += p, y = silu(gate's product) p, or row-major logits.
typedef enum { SET, ADD, GATED, LOGITS } Finish;

typedef struct {
    const Linear *linear;
    float *y;
    Finish finish;
} Target;

// Threads do not wait at its end. A GATED target follows its gate, as do their low-rank inputs.
static void product(const Step *step, const Target *target, const float *x, float *const *low, float scale) {
    int64_t outputs = target->linear->outputs;
    Finish finish = target->finish;
#pragma omp for schedule(guided) nowait
    for (int64_t first = 0; first < outputs; first += STRIP)
        for (int64_t panel = 0; panel * PANEL < step->states; panel++) {
            Tile tile, gate;
            if (finish == GATED) multiply(gate, target[-1].linear, first, x, low[-1], panel);
            multiply(tile, target->linear, first, x, low[0], panel);
            const float *p = (const float *)tile, *g = (const float *)gate;
            int count = least(STRIP, outputs - first);
            float *y = target->y + (panel * outputs + first) * PANEL;
            if (finish == SET) for (int i = 0; i < count * PANEL; i++) y[i] = p[i] * scale;
            if (finish == ADD) for (int i = 0; i < count * PANEL; i++) y[i] += p[i];
            if (finish == GATED) for (int i = 0; i < count * PANEL; i++) y[i] = p[i] * g[i] / (1 + exponential(-g[i]));
            if (finish == LOGITS)
                for (int64_t row = 0; row < least(PANEL, step->states - panel * PANEL); row++)
                    for (int r = 0; r < count; r++)
                        target->y[(panel * PANEL + row) * outputs + first + r] = p[r * PANEL + row];
        }
}

// Up to three layers that read x. A gate has no y of its own.
static void project(const Step *step, const float *x, int count, const Target *targets) {
    int adapted = 0;
    for (int i = 0; i < count; i++) {
        const Linear *linear = targets[i].linear;
        if (!linear->rank) continue;
        Linear a = {.weight = linear->a, .outputs = linear->rank, .inputs = linear->inputs};
        product(step, &(Target){&a, step->low[i], SET}, x, step->low, linear->scale);
        adapted = 1;
    }
    if (adapted) {
#pragma omp barrier
    }
    for (int i = 0; i < count; i++)
        if (targets[i].y) product(step, targets + i, x, step->low + i, 1);
#pragma omp barrier
}

static void normalise(const Step *step, Norm norm) {
    int64_t width = step->head.inputs;
#pragma omp for schedule(static)
    for (int64_t row = 0; row < step->states; row += PANEL) {
        const float *x = step->residual + row * width;
        float *y = step->normed + row * width, factor[PANEL] = {0};
        for (int64_t f = 0; f < width; f++)
            for (int i = 0; i < PANEL; i++) factor[i] += x[f * PANEL + i] * x[f * PANEL + i];
        for (int i = 0; i < PANEL; i++) factor[i] = 1 / sqrtf(factor[i] / width + norm.epsilon);
        for (int64_t f = 0; f < width; f++)
            for (int i = 0; i < PANEL; i++) y[f * PANEL + i] = x[f * PANEL + i] * factor[i] * norm.weight[f];
    }
}

// Take one head of one row out of its panel, normalise it if the model does, and rotate it.
static void rotate(float *to, const float *from, Norm norm, const float *cos, const float *sin) {
    float x[HEAD];
    for (int d = 0; d < HEAD; d++) x[d] = from[d * PANEL];
    if (norm.weight) {
        float squares = 0;
        for (int d = 0; d < HEAD; d++) squares += x[d] * x[d];
        float factor = 1 / sqrtf(squares / HEAD + norm.epsilon);
        for (int d = 0; d < HEAD; d++) x[d] *= factor * norm.weight[d];
    }
    for (int d = 0, e = HEAD / 2; e < HEAD; d++, e++) {
        to[d] = x[d] * cos[d] - x[e] * sin[d];
        to[e] = x[e] * cos[e] + x[d] * sin[e];
    }
}

// The nodes that one state attends to.
typedef struct {
    const int64_t *nodes;
    int64_t count, heads, group, size;  // `group` heads share a key head; a node has `size` floats.
} Context;

static void score(float *scores, Piece (*queries)[PIECES], const float *keys, Context c, float scale) {
    for (int64_t first = 0; first < c.count; first += KEYS)
        for (int64_t h = 0, count = least(KEYS, c.count - first); h < c.heads; h++) {
            Piece query[PIECES], sums[KEYS];
            EACH_PIECE query[d] = queries[h][d] * scale;
            for (int t = 0; t < count; t++) {
                const Piece *key = (const Piece *)(keys + c.nodes[first + t] * c.size + h / c.group * HEAD);
                Piece sum[2] = {0};
                EACH_PIECE sum[d % 2] += query[d] * key[d];
                sums[t] = sum[0] + sum[1];
            }
            for (int t = 0; t < count; t++) {
                float sum = 0;
                _Pragma("GCC unroll 16") for (int i = 0; i < PIECE; i++) sum += ((float *)sums)[t * PIECE + i];
                scores[h * c.count + first + t] = sum;
            }
        }
}

static void softmax(float *x, int64_t count) {
    float top = x[0], total = 0;
#pragma omp simd reduction(max : top)
    for (int64_t t = 0; t < count; t++) top = x[t] > top ? x[t] : top;
    for (int64_t t = 0; t < count; t++) x[t] = exponential(x[t] - top);
#pragma omp simd reduction(+ : total)
    for (int64_t t = 0; t < count; t++) total += x[t];
    for (int64_t t = 0; t < count; t++) x[t] *= 1 / total;
}

static void mix(Piece (*outputs)[PIECES], const float *weights, const float *values, Context c) {
    memset(outputs, 0, c.heads * sizeof *outputs);
    for (int64_t first = 0; first < c.count; first += KEYS)
        for (int64_t h = 0, stop = least(first + KEYS, c.count); h < c.heads; h++) {
            Piece sum[PIECES];
            EACH_PIECE sum[d] = outputs[h][d];
            for (int64_t t = first; t < stop; t++) {
                const Piece *value = (const Piece *)(values + c.nodes[t] * c.size + h / c.group * HEAD);
                EACH_PIECE sum[d] += value[d] * weights[h * c.count + t];
            }
            EACH_PIECE outputs[h][d] = sum[d];
        }
}

// Store each state's new key and value, and replace its queries by what they attend to.
static void attend(const Step *step, const Layer *layer) {
    int64_t size = layer->k.outputs, heads = layer->q.outputs / HEAD;
    float *scores = step->scores + omp_get_thread_num() * heads * step->longest;
    Piece buffer[heads][PIECES];
    float *row = (float *)buffer;
#pragma omp for schedule(static)
    for (int64_t state = 0; state < step->states; state++) {
        int64_t length = step->lengths[state], seen = layer->window ? least(layer->window, length) : length;
        Context c = {step->paths + state * step->longest + length - seen, seen, heads, heads * HEAD / size, size};
        const float *cos = step->cos + (length - 1) * HEAD, *sin = step->sin + (length - 1) * HEAD;
        const float *k = step->k + place(state, size), *v = step->v + place(state, size);
        float *q = step->q + place(state, heads * HEAD);
        int64_t own = c.nodes[seen - 1] * size;
        for (int64_t f = 0; f < heads * HEAD; f += HEAD) rotate(row + f, q + f * PANEL, layer->q_norm, cos, sin);
        for (int64_t f = 0; f < size; f += HEAD) rotate(layer->keys + own + f, k + f * PANEL, layer->k_norm, cos, sin);
        for (int64_t f = 0; f < size; f++) layer->values[own + f] = v[f * PANEL];
        score(scores, buffer, layer->keys, c, layer->scale);
        for (int64_t h = 0; h < heads; h++) softmax(scores + h * seen, seen);
        mix(buffer, scores, layer->values, c);
        for (int64_t f = 0; f < heads * HEAD; f++) q[f * PANEL] = row[f];
    }
}

void decode(const Step *s) {
    int64_t width = s->head.inputs;
    memset(s->residual, 0, (s->states + PANEL - 1) / PANEL * PANEL * width * sizeof(float));
    for (int64_t state = 0; state < s->states; state++)
        for (int64_t f = 0; f < width; f++) s->residual[place(state, width) + f * PANEL] = s->embedded[state * width + f];
#pragma omp parallel num_threads(s->threads)
    {
        for (const Layer *l = s->layers; l < s->layers + s->layer_count; l++) {
            normalise(s, l->attention_norm);
            project(s, s->normed, 3, (Target[]){{&l->q, s->q, SET}, {&l->k, s->k, SET}, {&l->v, s->v, SET}});
            attend(s, l);
            project(s, s->q, 1, (Target[]){{&l->o, s->residual, ADD}});
            normalise(s, l->mlp_norm);
            project(s, s->normed, 2, (Target[]){{&l->gate, 0, SET}, {&l->up, s->wide, GATED}});
            project(s, s->wide, 1, (Target[]){{&l->down, s->residual, ADD}});
        }
        normalise(s, s->norm);
        product(s, &(Target){&s->head, s->logits, LOGITS}, s->normed, s->low, 1);
    }
}
