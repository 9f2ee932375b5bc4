// One layer of a Llama-shaped model over a whole prefix tree, forwards and backwards. body.py mirrors its structs.
//
// Every sum is made in one order, whatever the number of threads.
#include "gradients.h"
#include "tree_attention.h"

// What the layers of one pass share. Buffers are in panels, unless a shape is given.
typedef struct {
    Tree tree;
    int64_t rows_at_once, threads;
    float *keys, *values, *of_keys, *of_values;  // [key head][node][PADDED]
    float *of_attended;
    Word *of_qkv[3];
    // These hold only `rows_at_once`.
    float *of_normed;
    Word *normed, *wide, *of_gate, *of_up, *of_y, *of_low, *turned;
} Pass;

// What the forward pass leaves for the backward. q and k are not yet normalised or rotated.
typedef struct {
    float *input, *middle, *qkv[3];
    Word *attended, *gate, *up, *low[LINEARS];
} Kept;

// A norm's is by panel, and by head where each has a norm.
typedef struct {
    LinearGradient linear[LINEARS];
    float *attention_norm, *mlp_norm, *q_norm, *k_norm;
} Gradients;

#define LINE 16  // The words in a cache line.
#define EACH_RUN_OF_ROWS \
    for (int64_t first = 0, rows; (rows = least(pass->rows_at_once, pass->tree.rows - first)) > 0; first += rows)
#define EACH_PANEL_AND_KEY_HEAD                              \
    for (int64_t first = 0; first < tree->rows; first += PANEL)  \
        for (int64_t head = 0; head < size / HEAD; head++)

static Word *from_row(Word *panels, int64_t row, int64_t features) {
    return panels ? panels + row * features / PER_WORD : 0;
}

static Word *low_of(const Layer *layer, const Kept *kept, int which, int64_t row) {
    return from_row(kept->low[which], row, layer->linear[which].rank);
}

// A head of queries or keys, as attention takes it.
static void prepare(Head x, const float *raw, Norm norm, const Tree *tree, int64_t first, float scale) {
    float factor[PANEL];
    memcpy(x, raw, sizeof(float[HEAD][PANEL]));
    if (norm.weight) {
        norm_factors(factor, raw, HEAD, norm.epsilon);
        for (int d = 0; d < HEAD; d++) EACH_LANE x[d][i] *= factor[i] * norm.weight[d];
    }
    turn(x, tree, first, scale, 1);
}

// `at` is where the head lies in `raw`.
static void prepare_backwards(Word *of_raw, float *of_norm, Head of_x, const float *raw, int64_t at, Norm norm, const Tree *tree, int64_t first, float scale) {
    Head before_norm = {0};
    turn(of_x, tree, first, scale, -1);
    if (norm.weight) norm_backwards(before_norm[0], of_norm ? of_norm + at / PANEL : 0, raw + at, of_x[0], HEAD, norm);
    put(of_raw + at / PER_WORD, norm.weight ? before_norm[0] : of_x[0], HEAD);
}

static void list_keys_and_values(const Pass *pass, const Layer *layer, const Kept *kept) {
    const Tree *tree = &pass->tree;
    int64_t size = layer->linear[K].outputs;
#pragma omp for collapse(2) schedule(static)
    EACH_PANEL_AND_KEY_HEAD {
        int64_t at = first * size + head * HEAD * PANEL;
        Head key;
        prepare(key, kept->qkv[K] + at, layer->k_norm, tree, first, 1);
        for (int i = 0; i < PANEL; i++) {
            int64_t to = (head * tree->nodes + tree->nodes_of[first + i]) * PADDED;
            for (int d = 0; d < PADDED; d++) {
                pass->keys[to + d] = d < HEAD ? key[d][i] : 0;
                pass->values[to + d] = d < HEAD ? kept->qkv[V][at + d * PANEL + i] : 0;
            }
        }
    }
}

static void attend(const Pass *pass, const Layer *layer, const Kept *kept) {
    const Tree *tree = &pass->tree;
    int64_t size = layer->linear[K].outputs;
    list_keys_and_values(pass, layer, kept);
#pragma omp for collapse(2) schedule(dynamic)
    EACH_PANEL_AND_KEY_HEAD {
        int64_t own = head * tree->nodes * PADDED;
        Seen seen = seen_by(tree, first, layer->window, pass->keys + own, pass->values + own);
        for (int h = 0; h < GROUP; h++) {
            int64_t at = first * GROUP * size + (head * GROUP + h) * HEAD * PANEL;
            Head queries, output;
            prepare(queries, kept->qkv[Q] + at, layer->q_norm, tree, first, layer->scale);
            weigh(tree, seen, layer->window, queries);
            weighted_sum(output, seen.values, seen.count, seen.weights);
            put(kept->attended + at / PER_WORD, output[0], HEAD);
        }
    }
}

// From `of_attended` to `of_qkv`.
static void attention_backwards(const Pass *pass, const Layer *layer, const Kept *kept, const Gradients *gradients) {
    const Tree *tree = &pass->tree;
    int64_t size = layer->linear[K].outputs;
    list_keys_and_values(pass, layer, kept);
#pragma omp for collapse(2) schedule(static, 1) ordered
    EACH_PANEL_AND_KEY_HEAD {
        int64_t own = head * tree->nodes * PADDED;
        Seen seen = seen_by(tree, first, layer->window, pass->keys + own, pass->values + own);
        memset(seen.of_keys, 0, seen.count * sizeof(float[PADDED]));
        memset(seen.of_values, 0, seen.count * sizeof(float[PADDED]));
        for (int h = 0; h < GROUP; h++) {
            int64_t at = first * GROUP * size + (head * GROUP + h) * HEAD * PANEL;
            Head queries, of_queries;
            prepare(queries, kept->qkv[Q] + at, layer->q_norm, tree, first, layer->scale);
            weigh(tree, seen, layer->window, queries);
            attend_backwards(of_queries, seen, queries, (float(*)[PANEL])(pass->of_attended + at));
            prepare_backwards(pass->of_qkv[Q], gradients->q_norm, of_queries, kept->qkv[Q], at, layer->q_norm, tree, first, layer->scale);
        }
        // A panel's own nodes come first, and no earlier panel has seen them.
#pragma omp ordered
        for (int64_t t = 0; t < seen.count && seen.nodes[t] >= 0; t++) {
            float *key = pass->of_keys + own + seen.nodes[t] * PADDED, *value = pass->of_values + own + seen.nodes[t] * PADDED;
#pragma omp simd
            for (int d = 0; d < PADDED; d++) {
                key[d] = seen.of_keys[t * PADDED + d] + (t < PANEL ? 0 : key[d]);
                value[d] = seen.of_values[t * PADDED + d] + (t < PANEL ? 0 : value[d]);
            }
        }
    }
#pragma omp for collapse(2) schedule(static)
    EACH_PANEL_AND_KEY_HEAD {
        int64_t at = first * size + head * HEAD * PANEL, from = (head * tree->nodes + first) * PADDED;
        Head of_key, of_value;
        for (int i = 0; i < PANEL; i++)
            for (int d = 0; d < HEAD; d++) {
                of_key[d][i] = pass->of_keys[from + i * PADDED + d];
                of_value[d][i] = pass->of_values[from + i * PADDED + d];
            }
        prepare_backwards(pass->of_qkv[K], gradients->k_norm, of_key, kept->qkv[K], at, layer->k_norm, tree, first, 1);
        put(pass->of_qkv[V] + at / PER_WORD, of_value[0], HEAD);
    }
}

void forward(const Pass *pass, const Layer *layer, const Kept *kept, float *output) {
    const Linear *l = layer->linear;
    int64_t width = l[Q].inputs, wide = l[UP].outputs;
#pragma omp parallel num_threads(pass->threads)
    {
        begin_products();
        EACH_RUN_OF_ROWS {
            Target qkv[3];
            for (int i = Q; i <= V; i++) qkv[i] = (Target){l + i, low_of(layer, kept, i, first), set, kept->qkv[i] + first * l[i].outputs};
            normalise(rows, pass->normed, kept->input + first * width, width, layer->attention_norm);
            project(rows, pass->normed, 3, qkv);
        }
        attend(pass, layer, kept);
        EACH_RUN_OF_ROWS {
            float *middle = kept->middle + first * width;
            Target o = {l + O, low_of(layer, kept, O, first), add, middle, kept->input + first * width};
            Target gate = {l + GATE, low_of(layer, kept, GATE, first), 0, from_row(kept->gate, first, wide)};
            Target up = {l + UP, low_of(layer, kept, UP, first), pass_gate, pass->wide, from_row(kept->up, first, wide)};
            Target down = {l + DOWN, low_of(layer, kept, DOWN, first), add, output + first * width, middle};
            project(rows, from_row(kept->attended, first, l[O].inputs), 1, &o);
            normalise(rows, pass->normed, middle, width, layer->mlp_norm);
            project(rows, pass->normed, 2, (Target[]){gate, up});
            project(rows, pass->wide, 1, &down);
        }
        end_products();
    }
}

// One run of rows on its way back through a layer.
typedef struct {
    const Pass *pass;
    const Layer *layer;
    const Kept *kept;
    const Gradients *gradients;
    int64_t first, rows, width;
    float *of_residual;
} Run;

// `target` says where x's gradient goes.
static void linear_backwards(Run run, int which, const Word *x, const Word *of_y, Target target) {
    const LinearGradient *gradient = run.gradients->linear + which;
    target.linear = &gradient->transposed, target.low = run.pass->of_low;
    project(run.rows, of_y, 1, &target);
    learn(gradient, run.rows, x, of_y, low_of(run.layer, run.kept, which, run.first), target.low, run.pass->turned);
}

// Through a layer whose output is added to the residual.
static void branch_end_backwards(Run run, int which, const Word *x, Target target) {
#pragma omp for schedule(static)
    for (int64_t row = 0; row < run.rows; row += PANEL)
        put(from_row(run.pass->of_y, row, run.width), run.of_residual + row * run.width, run.width);
    linear_backwards(run, which, x, run.pass->of_y, target);
}

// Through `count` layers from `which` on, and the norm of the residual `x` that they read.
static void branch_start_backwards(Run run, int which, int count, Word *const *of_ys, const float *x, Norm norm, float *of_norm) {
    float *of_normed = run.pass->of_normed;
    x += run.first * run.width;
    normalise(run.rows, run.pass->normed, x, run.width, norm);
    for (int i = 0; i < count; i++)
        linear_backwards(run, which + i, run.pass->normed, of_ys[i], (Target){0, 0, i ? add : set, of_normed, of_normed});
#pragma omp for schedule(static)
    for (int64_t row = 0; row < run.rows; row += PANEL) {
        float *of_weight = of_norm ? of_norm + (run.first + row) / PANEL * run.width : 0;
        norm_backwards(run.of_residual + row * run.width, of_weight, x + row * run.width, of_normed + row * run.width, run.width, norm);
    }
}

// `of_residual` comes as the output's gradient, and leaves as the input's.
void backward(const Pass *pass, const Layer *layer, const Kept *kept, const Gradients *gradients, float *of_residual) {
    const Linear *l = layer->linear;
    int64_t width = l[Q].inputs, wide = l[UP].outputs, queries = l[Q].outputs;
#pragma omp parallel num_threads(pass->threads)
    {
        begin_products();
        EACH_RUN_OF_ROWS {
            Run run = {pass, layer, kept, gradients, first, rows, width, of_residual + first * width};
            Gated gated = {from_row(kept->gate, first, wide), from_row(kept->up, first, wide), pass->of_gate, pass->of_up};
            branch_end_backwards(run, DOWN, pass->wide, (Target){0, 0, pass_gate_backwards, pass->wide, &gated});
            branch_start_backwards(run, GATE, 2, (Word *[]){pass->of_gate, pass->of_up}, kept->middle, layer->mlp_norm, gradients->mlp_norm);
            branch_end_backwards(run, O, from_row(kept->attended, first, queries), (Target){0, 0, set, pass->of_attended + first * queries});
        }
        attention_backwards(pass, layer, kept, gradients);
        EACH_RUN_OF_ROWS {
            Run run = {pass, layer, kept, gradients, first, rows, width, of_residual + first * width};
            Word *of_qkv[3];
            for (int i = Q; i <= V; i++) of_qkv[i] = from_row(pass->of_qkv[i], first, l[i].outputs);
            branch_start_backwards(run, Q, 3, of_qkv, kept->input, layer->attention_norm, gradients->attention_norm);
        }
        end_products();
    }
}

// The backward pass reads each weight transposed. Keeping those would double the model's size.
void transpose(Word *to, const Word *from, int64_t rows, int64_t columns, int64_t threads) {
    int64_t across = columns / PER_WORD, down = rows / PER_WORD;
#pragma omp parallel for schedule(static) num_threads(threads) if (rows * columns > 1 << 16)
    for (int64_t first = 0; first < down; first += LINE)
        for (int64_t column = 0; column < across; column++)
            for (int64_t row = first; row < least(first + LINE, down); row++) {
                Word one = from[row * PER_WORD * across + column], other = from[(row * PER_WORD + BF16) * across + column];
                for (int e = 0; e < PER_WORD; e++) to[(column * PER_WORD + e) * down + row] = BF16 ? of_two_rows(one, other, e) : one;
            }
}
