// What choice.py does without top-p, in three passes over each state's logits.
#include "numbers.h"

#define BLOCK 128

// The first of `count` masses at which their sum reaches the goal, or the last that has any. Spends the goal.
static int64_t reach(const float *masses, int64_t count, double *goal) {
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!(masses[i] > 0)) continue;
        if (masses[found = i] >= *goal) return i;
        *goal -= masses[i];
    }
    *goal = INFINITY;
    return found;
}

// The `count` largest logits' words, largest first. Only blocks with a high peak can hold one.
static void likeliest(int64_t *best, int64_t count, const float *logits, int64_t words, const float *peaks) {
    int64_t found = 0;
    float bar = NAN;  // The last of a full list.
    for (int64_t start = 0; start < words; start += BLOCK) {
        if (peaks[start / BLOCK] <= bar) continue;
        for (int64_t word = start; word < least(start + BLOCK, words); word++) {
            if (logits[word] <= bar) continue;
            int64_t at = found < count ? found++ : count - 1;
            for (; at && logits[word] > logits[best[at - 1]]; at--) best[at] = best[at - 1];
            best[at] = word;
            if (found == count) bar = logits[best[count - 1]];
        }
    }
}

// Row i draws from the logits of state[i]. `tokens` is [rows][1 + top], and `measures` [rows][2 + top].
void choose(const float *all_logits, int64_t words, const int64_t *state, const float *draws, int64_t rows, float temperature, int64_t top, int64_t *tokens, float *measures, int64_t threads) {
    int64_t blocks = (words + BLOCK - 1) / BLOCK;
    float factor = temperature ? 1 / temperature : 1;
#pragma omp parallel for schedule(guided) num_threads(threads)
    for (int64_t row = 0; row < rows; row++) {
        const float *logits = all_logits + state[row] * words;
        float peaks[blocks], masses[blocks], within[BLOCK], highest = -INFINITY;
        double total = 0, moment = 0;
        for (int64_t block = 0; block < blocks; block++) {
            float peak = -INFINITY;
#pragma omp simd reduction(max : peak)
            for (int64_t word = block * BLOCK; word < least((block + 1) * BLOCK, words); word++) peak = logits[word] > peak ? logits[word] : peak;
            peaks[block] = peak, highest = peak > highest ? peak : highest;
        }
        for (int64_t block = 0; block < blocks; block++) {
            float mass = 0, weighted = 0;
#pragma omp simd reduction(+ : mass, weighted)
            for (int64_t word = block * BLOCK; word < least((block + 1) * BLOCK, words); word++) {
                float below = (logits[word] - highest) * factor, own = exponential_or_zero(below);
                mass += own, weighted += own * below;
            }
            masses[block] = mass, total += mass, moment += weighted;
        }
        int64_t *chosen = tokens + row * (1 + top);
        double goal = (1 - draws[row]) * total;
        int64_t start = reach(masses, blocks, &goal) * BLOCK, count = least(BLOCK, words - start);
        for (int64_t i = 0; i < count; i++) within[i] = exponential_or_zero((logits[start + i] - highest) * factor);
        if (temperature) chosen[0] = start + reach(within, count, &goal);
        else likeliest(chosen, 1, logits, words, peaks);
        if (top) likeliest(chosen + 1, top, logits, words, peaks);
        for (int64_t i = 0; i <= top; i++) measures[row * (2 + top) + i] = (logits[chosen[i]] - highest) * factor - log(total);
        measures[row * (2 + top) + 1 + top] = log(total) - moment / total;
    }
}
