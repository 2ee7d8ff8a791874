#include "models/inference/sampling.h"

#include <math.h>

#include "tests/support/suite.h"

SUITE(sampling);

enum { VOCABULARY = 5, DRAWS = 20000 };

static const Model model = {.leaves = 2, .vocabulary = VOCABULARY};

static int32_t greedy(Sampling sampling, const float *logits, Tokens history, int64_t prompt_count)
{
    return sampling_draw(drawer_create(test_pool(), &model), &sampling, logits, history, prompt_count);
}

Test(sampling, a_tie_goes_to_the_lower_id)
{
    const float logits[] = {-100, 3, 3, -100, -INFINITY};
    cr_expect_eq(greedy((Sampling){0}, logits, (Tokens){0}, 0), 1);
    cr_expect_eq(greedy((Sampling){.temperature = 9, .top_k = 1}, logits, (Tokens){0}, 0), 1);
    Sample sample = sampling_score(drawer_create(test_pool(), &model), logits, 2, MOST_TOP_LOGPROBS);
    cr_expect_float_eq(sample.token.logprob, log(0.5), 1e-6);
    cr_expect(sample.top_count == 5 && sample.top[0].id == 1 && sample.top[1].id == 2 && sample.top[2].id == 0);
    cr_expect(sample.top[1].logprob == sample.token.logprob && sample.top[4].logprob == -INFINITY);
}

Test(sampling, broken_logits_give_no_token)
{
    cr_expect_eq(greedy((Sampling){0}, (float[]){1, 2, NAN, 0, 0}, (Tokens){0}, 0), -1);
    cr_expect_eq(greedy((Sampling){0}, (float[]){1, 2, INFINITY, 0, 0}, (Tokens){0}, 0), -1);
}

Test(sampling, draws_follow_the_tempered_and_filtered_softmax)
{
    static const struct {
        Sampling sampling;
        double weights[VOCABULARY];
    } cases[] = {
        {{.temperature = 0.5}, {1, 4, 0, 16, 9}},
        {{.temperature = 1, .top_k = 3}, {0, 2, 0, 4, 3}},
        {{.temperature = 1, .top_k = 9, .top_p = 1}, {1, 2, 0, 4, 3}},
        {{.temperature = 1, .top_p = 0.75}, {0, 2, 0, 4, 3}},
        {{.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 0, 0, 4, 3}},
        {{.temperature = 1, .top_p = 1e-9}, {0, 0, 0, 1, 0}},
        {{.temperature = 0.5, .min_p = 0.3}, {0, 0, 0, 16, 9}},
    };
    const float logits[] = {logf(1), logf(2), -INFINITY, logf(4), logf(3)};
    Drawer *drawer = drawer_create(test_pool(), &model);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        double shares[VOCABULARY] = {0};
        double total = 0.0;
        for (int draw = 0; draw < DRAWS; draw++)
            shares[sampling_draw(drawer, &cases[i].sampling, logits, (Tokens){NULL, draw}, 0)] += 1.0 / DRAWS;
        for (int id = 0; id < VOCABULARY; id++)
            total += cases[i].weights[id];
        for (int id = 0; id < VOCABULARY; id++)
            cr_expect_float_eq(shares[id], cases[i].weights[id] / total, cases[i].weights[id] ? 0.01 : 0.0,
                               "case %d, id %d", i, id);
    }
}

/* The prompt is 0, and the reply so far 1, 2, 2. */
Test(sampling, penalties_and_biases_follow_their_definitions)
{
    Tokens history = {(int32_t[]){0, 1, 2, 2}, 4};
    cr_expect_eq(greedy((Sampling){.presence_penalty = 1}, (float[]){5, 5.9f, 5.9f, 0, 0}, history, 1), 0);
    cr_expect_eq(greedy((Sampling){.presence_penalty = 1}, (float[]){5, 5.9f, 6.1f, 0, 0}, history, 1), 2);
    cr_expect_eq(greedy((Sampling){.frequency_penalty = 1}, (float[]){5, 6.1f, 7, 0, 0}, history, 1), 1);
    cr_expect_eq(greedy((Sampling){.repetition_penalty = 2}, (float[]){5, 5, 5, 2.6f, 0}, history, 1), 3);
    cr_expect_eq(greedy((Sampling){.repetition_penalty = 2}, (float[]){0, 0, 5, 2.4f, 0}, history, 1), 2);
    cr_expect_eq(greedy((Sampling){.repetition_penalty = 2}, (float[]){-1, -1, -1, -3, -1.9f}, history, 1), 4);
    cr_expect_eq(greedy((Sampling){&(LogitBias){4, 5.5f}, 1}, (float[]){5, 5, 5, 5, 0}, history, 1), 4);
}
