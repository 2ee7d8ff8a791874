#include "models/inference/sampling.h"

#include <math.h>

#include "tests/support/suite.h"

SUITE(sampling);

static const Model model = {.leaves = 2, .vocabulary = 4};

Test(sampling, a_tie_goes_to_the_lower_id)
{
    Sample sample = sampling_draw(&(Sampling){0}, &model, (float[]){-100, 3, 3, -100}, 0, (float[4]){0});
    cr_expect_eq(sample.id, 1);
    cr_expect_float_eq(sample.logprob, log(0.5), 1e-6);
}

Test(sampling, draws_follow_the_tempered_softmax)
{
    enum { DRAWS = 20000 };
    const float logits[] = {logf(1), logf(2), -INFINITY, logf(3)};
    double shares[4] = {0};
    for (int i = 0; i < DRAWS; i++)
        shares[sampling_draw(&(Sampling){0.5, 1}, &model, logits, i, (float[4]){0}).id] += 1.0 / DRAWS;
    cr_expect(fabs(shares[0] - 1.0 / 14) < 0.01 && fabs(shares[1] - 4.0 / 14) < 0.01 && shares[2] == 0.0);
}
