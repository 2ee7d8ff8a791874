/* The lr scheduler, the curriculum, gradient clipping and AdamW, against their formulas. */
#include <math.h>

#include "kernels/reference/reference.h"
#include "optim/adamw.h"
#include "optim/curriculum.h"
#include "tests/support/suite.h"

SUITE(optim);

static Curriculum curriculum_of(const char *text)
{
    Curriculum curriculum;
    ASSERT_OK(curriculum_read(test_pool(), yaml_of(text), (StringList){0}, &curriculum, test_error()));
    return curriculum;
}

/* `expected` has the lr of each step of a stage of 6 steps, with a batch of 8. */
static void expect_lrs(const char *schedule, const double expected[6])
{
    Curriculum curriculum = curriculum_of(
        pool_format(test_pool(), "[{steps: 6, sequence_length: 1, batch_size: 8, learning_rate: %s}]", schedule));
    for (int step = 1; step <= 6; step++)
        cr_expect_float_eq(curriculum_stage_lr(curriculum.stages, step), expected[step - 1], 1e-14, "%s at step %d",
                           schedule, step);
}

Test(optim, the_lr_scheduler_follows_its_formulas)
{
    expect_lrs("{peak: 5, final: 1, warmup_steps: 2}", (double[]){2.5, 5, 3 + M_SQRT2, 3, 3 - M_SQRT2, 1});
    expect_lrs("{peak: 5, final: 1, warmup_steps: 2, decay: linear}", (double[]){2.5, 5, 4, 3, 2, 1});
    expect_lrs("{peak: 4, warmup_steps: 4, decay: constant, reference_batch: 2}", (double[]){4, 8, 12, 16, 16, 16});
    expect_lrs("{peak: 6, warmup_steps: 6}", (double[]){1, 2, 3, 4, 5, 6});
    expect_lrs("{peak: 5, final: 1, warmup_ratio: 0.2, decay: linear}", (double[]){2.5, 5, 4, 3, 2, 1});
    expect_lrs("2", (double[]){2, 2, 2, 2, 2, 2});
}

Test(optim, steps_count_across_stages)
{
    Curriculum curriculum = curriculum_of("[{steps: 3, sequence_length: 2, batch_size: 5, learning_rate: 1},"
                                          " {tokens: 101, sequence_length: 25, batch_size: 2, learning_rate: 1}]");
    CurriculumPosition position = curriculum_locate(&curriculum, 4);
    cr_expect(position.stage == 1 && position.step == 1);
    cr_expect(curriculum_steps(&curriculum) == 6 && curriculum_tokens(&curriculum, 5) == 130);
    for (int step = 1; step <= 6; step++)
        cr_expect_eq(curriculum_ends_stage(&curriculum, step), step % 3 == 0);
}

/* Clips a gradient whose sum of squares has these second and third limbs. A square of 1 is 1 << 24 in the third limb,
 * or 1 << 56 in the second. */
static ClipResult clip_result(int64_t second, int64_t third, int64_t overflow, double max_norm)
{
    ClipResult clip;
    Tensor totals = tensor_shape(DTYPE_I64, 1, SUM_SQUARES_LIMBS + 2);
    totals.data = (int64_t[]){0, second, third, 0, 0, 0, 0, overflow};
    reference_clip_gradient_norm(NULL, &(ClipGradientNormArgs){&clip, totals, max_norm});
    return clip;
}

Test(optim, the_norm_ignores_how_ranks_divided_the_squares)
{
    cr_expect_eq(clip_result(0, 25 << 24, 0, 1.0).norm, 5.0);
    cr_expect_eq(clip_result((int64_t)9 << 56, 16 << 24, 0, 1.0).norm, 5.0);
    cr_expect(clip_result(0, 25 << 24, 0, 10.0).scale == GRADIENT_RESOLUTION &&
              clip_result(0, 25 << 24, 0, 0.0).scale == GRADIENT_RESOLUTION);
    cr_expect_float_eq(clip_result(0, 16 << 24, 0, 1.0).scale / GRADIENT_RESOLUTION, 0.25, 1e-6);
    cr_expect(!clip_result(0, 1, 0, 1.0).diverged && clip_result(0, 1, 7, 1.0).diverged);
}

/* The algorithm in torch.optim.AdamW's documentation, in double precision. */
Test(optim, adamw_follows_the_published_algorithm)
{
    OptimizerConfig optimizer;
    ASSERT_OK(optimizer_read(yaml_of("{betas: [0.8, 0.95], eps: 1e-3, weight_decay: 0.2, clip_norm: 2}"), &optimizer,
                             test_error()));
    float state[3] = {0.5f};
    double weight = 0.5;
    double first = 0.0;
    double second = 0.0;
    for (int step = 1; step <= 30; step++) {
        double gradient = 3.0 * sin(step);
        int64_t integer = llrint(gradient / GRADIENT_RESOLUTION);
        ClipResult clip = clip_result(0, llrint(gradient * gradient * 0x1p24), 0, optimizer.clip_norm);
        AdamwArgs args = {.clip = &clip, .factors = adamw_factors(&optimizer, 0.05, step, true)};
        Tensor scalar = tensor_shape(DTYPE_F32, 1, 1);
        args.weights = scalar;
        args.first_moment = scalar;
        args.second_moment = scalar;
        args.gradient = scalar;
        args.weights.data = &state[0];
        args.first_moment.data = &state[1];
        args.second_moment.data = &state[2];
        args.gradient.data = &integer;
        reference_adamw(NULL, &args);

        gradient *= fmin(1.0, 2.0 / (fabs(gradient) + 1e-6));
        first = 0.8 * first + 0.2 * gradient;
        second = 0.95 * second + 0.05 * gradient * gradient;
        weight -= 0.05 * (0.2 * weight + first / (1 - pow(0.8, step)) / (sqrt(second / (1 - pow(0.95, step))) + 1e-3));
        cr_assert_float_eq(state[0], weight, 1e-6, "step %d", step);
        cr_assert_eq(integer, 0);
    }
}
