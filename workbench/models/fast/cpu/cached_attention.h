// The cache, and the attention of the GROUP queries that share one key head.
//
// Keys lie as [block][feature][LANES nodes], so that a vector of scores needs no sum across its lanes.
// Values lie as [node][PADDED features].
#pragma once
#include "numbers.h"

#define KEY_WORDS (HEAD / PER_WORD)
#define VALUE_WORDS (PADDED / PER_WORD)
#define EACH_QUERY UNROLLED for (int h = 0; h < GROUP; h++)

// Of one key head.
typedef struct {
    Word *keys, *values;
} Cache;

// Fetch the lines that `keep` will write.
static void expect(Cache cache, int64_t node) {
    for (int w = 0; w < KEY_WORDS; w++) __builtin_prefetch(cache.keys + (node / LANES * KEY_WORDS + w) * LANES, 1);
    for (int w = 0; w < VALUE_WORDS; w += LANES) __builtin_prefetch(cache.values + node * VALUE_WORDS + w, 1);
}

static void keep(Cache cache, int64_t node, const float key[HEAD], const float value[PADDED]) {
    Word *keys = cache.keys + node / LANES * LANES * KEY_WORDS + node % LANES, *values = cache.values + node * VALUE_WORDS;
    for (int w = 0; w < KEY_WORDS; w++) keys[w * LANES] = word_of(key + w * PER_WORD, 1);
    for (int w = 0; w < VALUE_WORDS; w += LANES)
        for (int i = 0; i < LANES; i++) values[w + i] = word_of(value + w * PER_WORD + i, LANES);
}

// `nodes` rise. Each query's row of `scores` has `room`, which exceeds `count` by LANES or more.
INLINE void score(float *scores, int64_t room, float queries[GROUP][HEAD], Cache cache, const int64_t *nodes, int64_t count) {
    for (int64_t t = 0, run; t < count; t += run) {
        int64_t lane = nodes[t] % LANES, first = nodes[t] - lane;
        for (run = least(LANES - lane, count - t); nodes[t + run - 1] != nodes[t] + run - 1;) run--;
        const Words *keys = (const Words *)(cache.keys + first * KEY_WORDS);
        const Words *next = (const Words *)(cache.keys + nodes[least(t + run, count - 1)] / LANES * LANES * KEY_WORDS);
        const Words *values = (const Words *)(cache.values + first * VALUE_WORDS);
        Vector sum[GROUP][2] = {0};
        for (int d = 0; d < HEAD / 2; d++) {
            for (int i = d * PAIR; i < (d + 1) * PAIR; i++) __builtin_prefetch(next + i), __builtin_prefetch(values + i, 0, 2);
            Vector even = of_pair(keys + d * PAIR, 0), odd = of_pair(keys + d * PAIR, 1);
            EACH_QUERY {
                sum[h][0] += even * queries[h][2 * d];
                sum[h][1] += odd * queries[h][2 * d + 1];
            }
        }
        EACH_QUERY {
            Vector both[2] = {sum[h][0] + sum[h][1]};
            *(Vector *)(scores + h * room + t) = *(Vector *)((float *)both + lane);
        }
    }
}

// In whole vectors. Returns the total, by which the weights have not been divided.
INLINE float exponentiate(float *x, int64_t count) {
    for (; count % LANES; count++) x[count] = -INFINITY;
    float top = x[0], total = 0;
#pragma omp simd reduction(max : top) simdlen(LANES)
    for (int64_t t = 0; t < count; t++) top = x[t] > top ? x[t] : top;
#pragma omp simd reduction(+ : total) simdlen(LANES)
    for (int64_t t = 0; t < count; t++) total += x[t] = exponential_or_zero(x[t] - top);
    return total;
}

static void attend_to(float out[GROUP][PADDED], float queries[GROUP][HEAD], Cache cache, const int64_t *nodes, int64_t count, float *scores) {
    int64_t room = count + LANES;
    float factor[GROUP];
    score(scores, room, queries, cache, nodes, count);
    for (int h = 0; h < GROUP; h++) factor[h] = 1 / exponentiate(scores + h * room, count);
    for (int d = 0; d < PADDED; d += 2 * LANES) {
        Vector sum[GROUP][2] = {0};
        for (int64_t t = 0; t < count; t++) {
            const Words *pair = (const Words *)(cache.values + nodes[t] * VALUE_WORDS + d / PER_WORD);
            Vector left = of_pair(pair, 0), right = of_pair(pair, 1);
            EACH_QUERY {
                sum[h][0] += left * scores[h * room + t];
                sum[h][1] += right * scores[h * room + t];
            }
        }
        EACH_QUERY for (int i = 0; i < 2; i++) ((Vector *)(out[h] + d))[i] = sum[h][i] * factor[h];
    }
}
