#include "models/inference/likeliest.h"

#include <math.h>

#include "core/draw.h"
#include "tests/support/suite.h"

SUITE(likeliest);

enum { MOST_IDS = 300 };

/* By taking the likeliest that is left, again and again. */
static void selection_keep(const Softmax *softmax, int64_t most, double mass, float *kept)
{
    double sum = 0.0;
    bool taken[MOST_IDS] = {0};
    for (int turn = 0; turn < min_i64(softmax->count, most) && sum < mass; turn++) {
        int best = -1;
        for (int id = 0; id < softmax->count; id++)
            if (!taken[id] && (best < 0 || softmax->logits[id] > softmax->logits[best]))
                best = id;
        taken[best] = true;
        sum += kept[best] = softmax->weights[best];
    }
}

Test(likeliest, keeps_what_a_full_sort_would_at_any_spread_and_with_ties)
{
    static const double temperatures[] = {1e-300, 0.01, 0.7, 1, 2, 1e300};
    static const float steps[] = {0.0f, 1e-4f, 0.02f, 1.0f, 1e35f};
    for (int seed = 0; seed < 600; seed++) {
        Draw draw = draw_begin("likeliest", seed);
        int count = (int)draw_integer(&draw, 1, MOST_IDS);
        float step = steps[seed % COUNT_OF(steps)];
        float logits[MOST_IDS];
        float weights[MOST_IDS];
        Softmax softmax = {count, logits, -INFINITY, temperatures[seed % COUNT_OF(temperatures)], weights};
        for (int id = 0; id < count; id++) {
            logits[id] = id && draw_chance(&draw, 20) ? -INFINITY : step * (float)draw_integer(&draw, -50, 50);
            softmax.largest = fmaxf(softmax.largest, logits[id]);
        }
        double total = 0.0;
        for (int id = 0; id < count; id++)
            total += weights[id] = (float)exp((logits[id] - softmax.largest) / softmax.temperature);
        int64_t most = draw_integer(&draw, 1, 2 * (int64_t)count);
        double mass = total * (double)draw_integer(&draw, 1, 1200) / 1000.3;

        float expected[MOST_IDS] = {0};
        selection_keep(&softmax, most, mass, expected);
        likeliest_keep(softmax, most, mass, (int32_t[MOST_IDS]){0});
        cr_assert_arr_eq(weights, expected, (size_t)count * sizeof(float), "seed %d", seed);
    }
}
