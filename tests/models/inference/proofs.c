/* The parts of a proof that need no model. tests/launch/serve/proofs.c compares whole proofs with transformers'. */
#include "kernels/common/proof.h"
#include "models/inference/proofs/primitives.h"
#include "models/inference/proofs/validation.h"

#include "core/math/rng.h"
#include "tests/support/suite.h"

SUITE(proofs);

Test(proofs, seeds_are_the_words_of_sha256)
{
    /* FIPS 180's example. */
    Seeds seeds = seeds_of("%s%c", "ab", 'c');
    cr_expect(seeds.words[0] == 0xba7816bfu && seeds.words[1] == 0x8f01cfeau && seeds.words[7] == 0xf20015adu);
}

Test(proofs, a_pick_is_the_lowest_scores_with_the_highest_of_them_last)
{
    for (int64_t seed = 0; seed < 300; seed++) {
        Rng rng = rng_create("pick", seed);
        int64_t width = rng_integer(&rng, 1, 400);
        int64_t count = rng_one_in(&rng, 4) ? width : rng_integer(&rng, 1, width);
        const int32_t *picked = indices_pick(test_pool(), (uint32_t)seed, width, count);
        uint32_t threshold = noise_mix((uint32_t)picked[count - 1], (uint32_t)seed);
        int64_t found = 0;
        for (int32_t i = 0; i < width; i++)
            if (noise_mix((uint32_t)i, (uint32_t)seed) < threshold)
                cr_assert(found < count - 1 && picked[found++] == i, "seed %d", (int)seed);
        cr_assert_eq(found, count - 1);
    }
}

Test(proofs, vectors_are_little_endian_halves_and_nothing_else_decodes)
{
    float x[2];
    cr_expect_str_eq(vector_encode(test_pool(), (const float[]){1.0f, -2.0f}, 2), "ADwAwA==");
    cr_expect(vector_decode("ADwAwA==", x, 2) && x[0] == 1.0f && x[1] == -2.0f);
    /* The last two hold an infinity and a NaN. */
    const char *const wrong[] = {
        "", "ADw=", "ADwAwA", "ADwAwAAA", "AD=AwA==", "AD*AwA==", " ADwAwA=", "AHwAwA==", "AH4AwA=="};
    for (int i = 0; i < COUNT_OF(wrong); i++)
        cr_expect_not(vector_decode(wrong[i], x, 2), "%s", wrong[i]);
    for (int64_t count = 1; count < 40; count++) {
        float given[40];
        float decoded[40];
        for (int64_t i = 0; i < count; i++)
            given[i] = f16_to_float(f16_from_float(noise_normal((uint32_t)count, count, i)));
        cr_assert(vector_decode(vector_encode(test_pool(), given, count), decoded, count));
        for (int64_t i = 0; i < count; i++)
            cr_assert(decoded[i] == given[i]);
    }
}

Test(proofs, the_binomial_tail_is_the_sum_of_pascals_triangle)
{
    enum { MAX_TRIALS = 300 };
    const double chances[] = {0.0, 0.001, 0.1, 0.5, 0.97, 1.0};
    for (int c = 0; c < COUNT_OF(chances); c++) {
        double terms[MAX_TRIALS + 1] = {1.0};
        for (int trials = 1; trials <= MAX_TRIALS; trials++) {
            double tail = 0.0;
            for (int i = trials; i >= 0; i--) {
                terms[i] = terms[i] * (1.0 - chances[c]) + (i ? terms[i - 1] * chances[c] : 0.0);
                tail += terms[i];
                if (trials % 50 == 0 || trials < 5)
                    cr_assert(fabs(binomial_tail(i, trials, chances[c]) - tail) <= 1e-10 * tail + 1e-290);
            }
        }
    }
    cr_expect_float_eq(binomial_tail(50001, 100001, 0.5), 0.5, 1e-8);
}

Test(proofs, the_built_codebook_is_pytorchs_and_files_are_checked)
{
    static Codebook built;
    static Codebook read;
    codebook_build(&built);
    ASSERT_OK(codebook_read(SOURCE_FOLDER "/tests/fixtures/proofs/codebook.pt", &read, test_error()));
    for (int j = 0; j < CODEBOOK_POINTS; j++)
        for (int d = 0; d < CODEBOOK_WIDTH; d++)
            cr_assert_float_eq(built.points[j][d], read.points[j][d], 1e-6);
    bytes_put("floats", &built, sizeof built);
    ASSERT_OK(codebook_read("floats", &read, test_error()));
    cr_expect_str_eq(codebook_digest(&read).hex, codebook_digest(&built).hex);
    built.points[3][7] = NAN;
    bytes_put("floats", &built, sizeof built);
    expect_refused(codebook_read("floats", &read, test_error()), "row 3 is not of length 1");
    expect_refused(codebook_read(SOURCE_FOLDER "/tests/fixtures/models/llama/model.safetensors", &read, test_error()),
                   "is no codebook");
}

Test(proofs, a_hidden_state_that_is_not_finite_gives_no_proof)
{
    static Codebook codebook;
    ProofModel model = {.hidden_size = CODEBOOK_WIDTH, .layers = 1, .input_dtype = DTYPE_F32, .codebook = &codebook};
    float hidden_state[CODEBOOK_WIDTH] = {1.0f};
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        ProofChallenge challenge = {
            .model = &model, .scheme = scheme, .block_hash = "b", .public_key = "p", .seq_len = 1, .k_dim = 2};
        CustomInput *input = proof_create(test_pool(), &challenge, 0, NULL)->request.custom_input;
        hidden_state[200] = 2.0f;
        cr_expect(input->on_hidden_state(input, 0, hidden_state));
        hidden_state[200] = INFINITY;
        cr_expect_not(input->on_hidden_state(input, 0, hidden_state));
    }
}
