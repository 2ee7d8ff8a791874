#include <math.h>

#include "models/nn/ops/attention/relative_position.h"
#include "tests/support/model_fixture.h"
#include "tests/support/suite.h"

SUITE(t5);

Test(t5, every_distance_has_the_bucket_that_transformers_gives_it)
{
    json_t *cases = json_own(test_pool(), json_load_file(SOURCE_FOLDER "/tests/fixtures/models/buckets.json", 0, NULL));
    cr_assert_gt(json_array_size(cases), 0);
    /* Each case ends in a checksum of its buckets, weighted by their places. */
    for (size_t i = 0; i < json_array_size(cases); i++) {
        int count = 0, max_distance = 0, causal = 0;
        json_int_t sum = 0;
        cr_assert_eq(json_unpack(json_array_get(cases, i), "[i,i,b,I]", &count, &max_distance, &causal, &sum), 0);
        const int32_t *map =
            relative_position_buckets(test_pool(), (RelativePositionConfig){count, max_distance, causal});
        for (json_int_t index = 0; index <= 2 * (json_int_t)max_distance; index++)
            sum -= map[index] * (index + 1);
        cr_expect_eq(sum, 0, "%d buckets to %d, causal %d", count, max_distance, causal);
    }
}

/* Nothing scales the scores, so queries start smaller by sqrt(head_dim). */
Test(t5, weights_start_with_the_standard_deviations_of_transformers)
{
    static const struct {
        const char *ending;
        double variance;
    } expected[] = {{"shared.weight", 1},
                    {"Attention.q.weight", 1.0 / (64 * 16)},
                    {"Attention.k.weight", 1.0 / 64},
                    {"Attention.o.weight", 1.0 / 32},
                    {"wi.weight", 1.0 / 64},
                    {"wo.weight", 1.0 / 128}};
    TestProblem problem = {.model = {.vocab_size = 50,
                                     .hidden = 64,
                                     .intermediate = 128,
                                     .layers = 1,
                                     .heads = 2,
                                     .kv_heads = 2,
                                     .head_dim = 16,
                                     .tied = true,
                                     .config_keys = TEST_T5},
                           .batch = {.batch_size = 1, .sequence_length = 2, .encoder_length = 2},
                           .seed = 1};
    ModelFixture *fixture = model_fixture_open(test_pool(), &(World){.size = 1}, problem, (TestLayout){0});
    SliceList slices = placement_weight_slices(test_pool(), &fixture->placement, fixture->state.store->weights.shards);
    int checked = 0;
    for (const Slice *slice = slices.items; slice < slices.items + slices.count; slice++) {
        double squares = 0.0;
        for (int64_t i = 0; i < tensor_numel(slice->values); i++)
            squares += pow(((float *)slice->values.data)[i], 2);
        for (int i = 0; i < COUNT_OF(expected); i++) {
            if (strstr(slice->name, expected[i].ending)) {
                cr_expect_float_eq(squares / (double)tensor_numel(slice->values) / expected[i].variance, 1.0, 0.15,
                                   "%s", slice->name);
                checked++;
            }
        }
    }
    cr_expect_eq(checked, 14);
}
