// One decoding step of a Llama-shaped model. steps.py mirrors its structs.
//
// No row affects another, so results depend on neither the batch nor the number of threads.
#include "cached_attention.h"
#include "layers.h"

typedef struct {
    const Layer *layers;
    const Cache *caches;  // By layer, each as [key head][nodes].
    int64_t layer_count, nodes;
    Norm norm;
    Linear head;
    const float *cos, *sin;  // [position][HEAD]
    int64_t states, longest, threads;
    const int64_t *paths, *lengths;  // [state][longest] nodes, of which the last in use is the new one.
    const float *embedded;           // [state][width]
    float *logits;                   // [state][vocabulary]
    float *residual, *q, *k, *v;     // In panels, as are the next.
    Word *normed, *attended, *wide, *low[3];
    float *scores;  // [thread][GROUP][longest + LANES]
} Step;

// Take one head of one row out of its panel, normalise it if the model does, then scale and rotate it.
static void rotate(float *to, const float *from, Norm norm, float scale, const float *cos, const float *sin) {
    float x[HEAD];
    for (int d = 0; d < HEAD; d++) x[d] = from[d * PANEL];
    if (norm.weight) {
        float squares = 0;
        for (int d = 0; d < HEAD; d++) squares += x[d] * x[d];
        float factor = 1 / sqrtf(squares / HEAD + norm.epsilon);
        for (int d = 0; d < HEAD; d++) x[d] *= factor * norm.weight[d];
    }
    for (int d = 0, e = HEAD / 2; e < HEAD; d++, e++) {
        to[d] = scale * (x[d] * cos[d] - x[e] * sin[d]);
        to[e] = scale * (x[e] * cos[e] + x[d] * sin[e]);
    }
}

static Cache cache_of(const Step *step, int64_t layer, int64_t head) {
    Cache all = step->caches[layer];
    return (Cache){all.keys + head * step->nodes * KEY_WORDS, all.values + head * step->nodes * VALUE_WORDS};
}

// Store each state's new key and value, and attend.
static void attend(const Step *step, const Layer *layer) {
    int64_t size = layer->linear[K].outputs;
    float *scores = step->scores + omp_get_thread_num() * GROUP * (step->longest + LANES);
    // Neighbouring states share a prompt, whose keys then stay in the processor's cache.
#pragma omp for collapse(2) schedule(dynamic, 16)
    for (int64_t head = 0; head < size / HEAD; head++)
        for (int64_t state = 0; state < step->states; state++) {
            int64_t length = step->lengths[state], seen = layer->window ? least(layer->window, length) : length;
            const int64_t *nodes = step->paths + state * step->longest + length - seen;
            const float *cos = step->cos + (length - 1) * HEAD, *sin = step->sin + (length - 1) * HEAD;
            int64_t own = place(state, size) + head * HEAD * PANEL;
            const float *q = step->q + place(state, GROUP * size) + head * GROUP * HEAD * PANEL;
            Word *y = step->attended + place(state, GROUP * size / PER_WORD) + head * GROUP * KEY_WORDS * PANEL;
            float key[HEAD], value[PADDED] = {0}, queries[GROUP][HEAD], out[GROUP][PADDED];
            Cache cache = cache_of(step, layer - step->layers, head);
            expect(cache, nodes[seen - 1]);
            for (int h = 0; h < GROUP; h++) rotate(queries[h], q + h * HEAD * PANEL, layer->q_norm, layer->scale, cos, sin);
            rotate(key, step->k + own, layer->k_norm, 1, cos, sin);
            for (int d = 0; d < HEAD; d++) value[d] = step->v[own + d * PANEL];
            keep(cache, nodes[seen - 1], key, value);
            attend_to(out, queries, cache, nodes, seen, scores);
            for (int h = 0; h < GROUP; h++)
                for (int w = 0; w < KEY_WORDS; w++) y[(h * KEY_WORDS + w) * PANEL] = word_of(out[h] + w * PER_WORD, 1);
        }
}

static void as_logits(const Target *target, Part part) {
    float *y = (float *)target->y + part.panel * PANEL * target->linear->outputs + part.first;
    for (int64_t row = 0; row < part.rows; row++, y += target->linear->outputs)
        for (int r = 0; r < part.count; r++) y[r] = part.product[r * PANEL + row];
}

// The prompts' keys and values, [node][key head][HEAD], which are the first nodes.
void store(const Step *step, int64_t layer, int64_t nodes, const float *keys, const float *values) {
    for (int64_t node = 0; node < nodes; node++)
        for (int64_t head = 0; head < step->layers->linear[K].outputs / HEAD; head++, keys += HEAD, values += HEAD) {
            float value[PADDED] = {0};
            memcpy(value, values, HEAD * sizeof(float));
            keep(cache_of(step, layer, head), node, keys, value);
        }
}

void decode(const Step *s) {
    int64_t width = s->head.inputs, rows = s->states;
    memset(s->residual, 0, (rows + PANEL - 1) / PANEL * PANEL * width * sizeof(float));
    for (int64_t row = 0; row < rows; row++)
        for (int64_t f = 0; f < width; f++) s->residual[place(row, width) + f * PANEL] = s->embedded[row * width + f];
#pragma omp parallel num_threads(s->threads)
    {
        begin_products();
        for (const Layer *layer = s->layers; layer < s->layers + s->layer_count; layer++) {
            const Linear *l = layer->linear;
            normalise(rows, s->normed, s->residual, width, layer->attention_norm);
            project(rows, s->normed, 3, (Target[]){{l + Q, s->low[0], set, s->q}, {l + K, s->low[1], set, s->k}, {l + V, s->low[2], set, s->v}});
            attend(s, layer);
            project(rows, s->attended, 1, &(Target){l + O, s->low[0], add, s->residual, s->residual});
            normalise(rows, s->normed, s->residual, width, layer->mlp_norm);
            project(rows, s->normed, 2, (Target[]){{l + GATE, s->low[0]}, {l + UP, s->low[1], pass_gate, s->wide}});
            project(rows, s->wide, 1, &(Target){l + DOWN, s->low[0], add, s->residual, s->residual});
        }
        normalise(rows, s->normed, s->residual, width, s->norm);
        project(rows, s->normed, 1, &(Target){&s->head, 0, as_logits, s->logits});
        end_products();
    }
}
