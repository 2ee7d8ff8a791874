/* The artifacts and verdicts of proofs: against transformers, across layouts, when a prover cheats, and in poc-matrix.
 */
#include <stdlib.h>

#include "core/math/rng.h"
#include "models/inference/proofs/primitives.h"
#include "models/inference/proofs/proof.h"
#include "tests/launch/serve/proof_helpers.h"

SHELL_SUITE(proofs);

#define EXACT "'exact': true"

static const char *const schemes[SCHEME_COUNT] = {[SCHEME_PREFILL] = PREFILL_PARAMS, [SCHEME_DECODE] = DECODE_PARAMS};

static bool is_fraud(json_t *verdict)
{
    return json_is_true(json_at(verdict, "fraud_detected"));
}

Test(proofs, agree_with_the_protocol_over_transformers)
{
    json_t *requests = json_read_or_fail(SOURCE_FOLDER "/tests/fixtures/proofs/expected.json");
    proof_model_create();
    server_start(0, PROOF_OPTIONS "prover");
    enum { REQUESTS = 4, FIRST_DECODE_REQUEST = 2, NONCES = 3 };
    cr_assert_eq(json_array_size(requests), REQUESTS);
    for (size_t i = 0; i < json_array_size(requests); i++) {
        json_t *request = json_array_get(requests, i);
        json_t *theirs = json_own(test_pool(), json_incref(json_at(request, "validation.artifacts")));
        json_t *verdict = post_json(PROOF_ROUTES "/generate", json_format(test_pool(), request, 0));
        cr_expect(INTEGER_AT(verdict, "n_total") == NONCES && NUMBER_AT(verdict, "max_distance") < 1e-3 &&
                  !is_fraud(verdict));
        json_object_del(request, "validation");
        json_t *ours = json_at(post_json(PROOF_ROUTES "/generate", json_format(test_pool(), request, 0)), "artifacts");
        for (size_t j = 0; i >= FIRST_DECODE_REQUEST && j < NONCES; j++)
            expect_json_equal(json_at(json_array_get(ours, j), "k_points_steps"),
                              json_at(json_array_get(theirs, j), "k_points_steps"));
    }
    server_stop();
}

/* With `debug` a decode artifact holds every step's whole vector. */
Test(proofs, are_the_same_on_any_layout_in_a_small_kv_cache_and_within_a_budget)
{
    static const struct {
        int ranks;
        const char *options;
    } layouts[] = {
        {0, "prover --kernels reference --max-sequences 1"},
        {4, "prover --tensor 2 --pipeline 2 --pass-tokens 13 --cache-tokens 160 --max-context 64"},
        {3, "container --tensor 1 --pipeline 3 --memory-budget 8GiB"},
    };
    proof_model_create();
    shell_ok("minx-convert prover container --to container");
    server_start(0, PROOF_OPTIONS "prover");
    json_t *expected[] = {artifacts_generate(PREFILL_PARAMS, 5, ""),
                          artifacts_generate(DECODE_PARAMS, 5, "'debug': true")};
    cr_expect_eq(json_array_size(json_at(expected[SCHEME_DECODE], "4.sph_values_steps")), DECODE_POINTS);
    server_stop();
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        server_start(layouts[i].ranks, quoted(PROOF_OPTIONS "%s", layouts[i].options));
        expect_json_equal(artifacts_generate(PREFILL_PARAMS, 5, "'batch_size': 0"), expected[SCHEME_PREFILL]);
        expect_json_equal(artifacts_generate(DECODE_PARAMS, 5, "'debug': true"), expected[SCHEME_DECODE]);
        for (int scheme = 0; scheme < SCHEME_COUNT; scheme++)
            cr_expect_eq(INTEGER_AT(artifacts_validate(schemes[scheme], expected[scheme], EXACT), "n_mismatch"), 0);
        server_stop();
    }
}

Test(proofs, an_emulated_gpu_gives_the_same_bits_and_in_fast_numerics_comes_close)
{
    static const char *const brief[] = {"'seq_len': 3", "'seq_len': 2, 'decode': true, 'max_tokens': 2"};
    proof_model_create();
    server_start(0, PROOF_OPTIONS "prover");
    json_t *expected[] = {artifacts_generate(brief[SCHEME_PREFILL], 2, ""),
                          artifacts_generate(brief[SCHEME_DECODE], 2, "'debug': true")};
    server_stop();
    shell_emulate_gpus("0");
    server_start(0, PROOF_OPTIONS "prover --max-context 16 --max-sequences 2");
    cr_expect_str_eq(TEXT_AT(proof_get("/versions"), "minx.device"), "cuda");
    for (int scheme = 0; scheme < SCHEME_COUNT; scheme++)
        expect_json_equal(artifacts_generate(brief[scheme], 2, "'debug': true"), expected[scheme]);
    server_stop();
    server_start(0, PROOF_OPTIONS "prover --max-context 16 --max-sequences 2 --numerics fast");
    double distance =
        NUMBER_AT(artifacts_validate(brief[SCHEME_PREFILL], expected[SCHEME_PREFILL], ""), "max_distance");
    cr_expect(distance > 0.0 && distance < 0.1, "%f", distance);
    cr_expect_lt(NUMBER_AT(artifacts_validate(brief[SCHEME_DECODE], expected[SCHEME_DECODE], ""), "max_distance"),
                 0.025);
    expect_proof_error(server_post(PROOF_ROUTES "/generate",
                                   proof_body(brief[SCHEME_PREFILL], "'nonces': [], 'stat_test': {" EXACT "}")),
                       400, "--numerics exact");
    server_stop();
}

/* Returns well-formed artifacts with random contents, for both schemes. */
static json_t *artifacts_invent(int count)
{
    Rng rng = rng_create("artifacts", 1);
    json_t *artifacts = json_own(test_pool(), json_array());
    for (int nonce = 0; nonce < count; nonce++) {
        float x[DEFAULT_K_DIM];
        json_t *points = json_array();
        for (int i = 0; i < COUNT_OF(x); i++)
            x[i] = (float)rng_uniform(&rng, -1, 1);
        for (int step = 0; step < DECODE_POINTS; step++)
            json_array_append_new(points, json_integer(rng_integer(&rng, 0, CODEBOOK_POINTS - 1)));
        vector_normalize(x, COUNT_OF(x));
        json_array_append_new(artifacts,
                              json_pack("{s:i,s:s,s:o}", "nonce", nonce, "vector_b64",
                                        vector_encode(test_pool(), x, COUNT_OF(x)), "k_points_steps", points));
    }
    return artifacts;
}

Test(proofs, cheaper_models_other_keys_and_guesses_are_fraud_within_20_nonces)
{
    enum { INT8, SHALLOW, OTHER_KEY, GUESSED, CHEATS, NONCES = 20 };
    json_t *cheats[CHEATS][SCHEME_COUNT];
    proof_model_create();
    shell_ok("minx-convert prover int8 --to container --dtype int8 && minx-train \"$FIXTURES/proofs/recipe.yaml\" "
             "--set output=shallow --set model.config.num_hidden_layers=2");
    for (int cheat = INT8; cheat <= SHALLOW; cheat++) {
        server_start(0, cheat == INT8 ? PROOF_OPTIONS "int8" : PROOF_OPTIONS "shallow");
        for (int scheme = 0; scheme < SCHEME_COUNT; scheme++)
            cheats[cheat][scheme] = artifacts_generate(schemes[scheme], NONCES, "");
        server_stop();
    }
    server_start(0, PROOF_OPTIONS "prover");
    for (int scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        cheats[OTHER_KEY][scheme] = artifacts_generate(schemes[scheme], NONCES, "'public_key': 'other'");
        cheats[GUESSED][scheme] = artifacts_invent(NONCES);
        json_t *honest = artifacts_validate(schemes[scheme], artifacts_generate(schemes[scheme], NONCES, ""), EXACT);
        cr_expect(!is_fraud(honest) && NUMBER_AT(honest, "p_value") == 1.0 && NUMBER_AT(honest, "max_distance") == 0.0);
        for (int cheat = 0; cheat < CHEATS; cheat++) {
            json_t *by_default = artifacts_validate(schemes[scheme], cheats[cheat][scheme], "");
            cr_expect(is_fraud(by_default), "%d in %d", cheat, scheme);
            /* The guesses name no numerics. */
            cr_expect_str_eq(TEXT_AT(by_default, "test"), cheat == GUESSED ? "statistical" : "exact");
            cr_expect_eq(json_array_size(json_at(by_default, "not_checked")), cheat == GUESSED ? 1 : 0);
            json_t *milder = artifacts_validate(schemes[scheme], cheats[cheat][scheme], "'exact': false");
            cr_expect(cheat == INT8 || is_fraud(milder));
            EXPECT_CONTAINS(TEXT_AT(milder, "not_checked.0"), "int8");
        }
    }
    server_stop();
}

Test(proofs, a_verdict_counts_malformed_artifacts_and_takes_either_limit)
{
    proof_model_create();
    server_start(0, PROOF_OPTIONS "prover");
    json_t *artifacts = artifacts_generate(PREFILL_PARAMS, 4, "");
    json_object_set_new(json_at(artifacts, "1"), "vector_b64", json_string("AAAA"));
    json_object_set_new(json_at(artifacts, "2"), "vector_b64", json_string(""));
    /* Three are scored and one of them mismatches. With p_mismatch 0.5, the p-value is 1 - 0.5^3. */
    json_t *verdict =
        artifacts_validate(PREFILL_PARAMS, artifacts, "'p_mismatch': 0.5, 'dist_threshold': 5, 'fraud_threshold': 0.9");
    cr_expect(is_fraud(verdict) && INTEGER_AT(verdict, "n_total") == 3 && INTEGER_AT(verdict, "n_excluded") == 1);
    cr_expect_float_eq(NUMBER_AT(verdict, "p_value"), 0.875, 1e-12);
    EXPECT_JSON(json_at(verdict, "mismatch_nonces"), "[1]");
    EXPECT_JSON(json_at(verdict, "excluded_nonces"), "[2]");
    cr_expect(is_fraud(artifacts_validate(PREFILL_PARAMS, artifacts, "'p_mismatch': 0.5, 'p_value_threshold': 0.9")));
    cr_expect_not(
        is_fraud(artifacts_validate(PREFILL_PARAMS, artifacts, "'p_mismatch': 0.5, 'p_value_threshold': 0.8")));
    EXPECT_JSON(json_at(artifacts_validate(PREFILL_PARAMS, artifacts, EXACT), "mismatch_nonces"), "[1, 2]");
    json_array_append(artifacts, json_at(artifacts, "0"));
    cr_expect_eq(INTEGER_AT(artifacts_validate(PREFILL_PARAMS, artifacts, ""), "n_total"), 4, "a repeat counts once");

    artifacts = artifacts_generate(DECODE_PARAMS, 4, "");
    const char *steps = json_format(test_pool(), json_at(artifacts, "0.k_points_steps"), 0);
    cr_expect_eq(INTEGER_AT(artifacts, "0.n_sphere_mismatches"), -1);
    cr_expect_eq(INTEGER_AT(artifacts_generate(DECODE_PARAMS, 1, quoted("'enforced_k_steps': {'0': %s}", steps)),
                            "0.n_sphere_mismatches"),
                 0);
    /* Nonce 1 gets a wrong last point, nonce 2 a point outside the codebook, and nonce 3 too few points. */
    json_integer_set(json_at(artifacts, "1.k_points_steps.30"),
                     (INTEGER_AT(artifacts, "1.k_points_steps.30") + 1) % CODEBOOK_POINTS);
    json_integer_set(json_at(artifacts, "2.k_points_steps.3"), CODEBOOK_POINTS);
    json_array_remove(json_at(artifacts, "3.k_points_steps"), 0);
    verdict = artifacts_validate(DECODE_PARAMS, artifacts, "'dist_threshold': 1");
    EXPECT_JSON(json_at(verdict, "mismatch_nonces"), "[2, 3]");
    cr_expect(INTEGER_AT(verdict, "per_nonce.1.n_sphere_mismatches") == 1 &&
              NUMBER_AT(verdict, "per_nonce.1.mismatch_margin_max") > 0);
    EXPECT_JSON(json_at(verdict, "per_nonce.2"),
                "{'nonce': 2, 'n_sphere_mismatches': 31, 'n_steps': 31, 'mismatch_margin_max': 2.0, 'mismatch': true}");
    server_stop();
}

#define MATRIX "minx-audit poc-matrix prover --seq-len 5 --max-tokens 3 --nonces 2 --json "

Test(proofs, the_matrix_passes_on_all_38_cells)
{
    proof_model_create();
    json_t *matrix = json_parse_or_fail(shell_ok(MATRIX "--memory-budget 8GiB").out);
    EXPECT_JSON(json_at(matrix, "cells"), "{'passed': 38, 'failed': 0, 'skipped': 0}");
    EXPECT_CONTAINS(TEXT_AT(matrix, "cross"), "other kernels and another layout");
    EXPECT_JSON(
        json_at(matrix, "scenarios.15.cross"),
        "{'result': 'pass', 'reason': null, 'artifacts': 6, 'mismatches': 0, 'max_distance': 0.0, 'answers': 0}");
    cr_expect_geq(INTEGER_AT(matrix, "scenarios.5.self.answers"), 3);
    expect_json_equal(json_read_or_fail("poc-matrix/matrix.json"), matrix);
    EXPECT_CONTAINS(text_get("poc-matrix/matrix.md").bytes, TEXT_AT(matrix, "prover.build_sha256"));
    EXPECT_CONTAINS(text_get("poc-matrix/matrix.md").bytes, "skipped: the prover does not run from the node image");
}

Test(proofs, the_matrix_takes_a_running_server_but_not_as_its_own_validator)
{
    proof_model_create();
    server_start(0, PROOF_OPTIONS "prover");
    const char *command = quoted("minx-audit poc-matrix --prover http://127.0.0.1:%d/ --json", test_server.port);
    expect_exit(shell_run("%s --validator http://localhost:%d", command, test_server.port), 2, "are one server");
    /* It allows no callback, so only the scenarios without a round pass. */
    json_t *matrix = json_parse_or_fail(shell_run("%s", command).out);
    EXPECT_JSON(json_at(matrix, "cells"), "{'passed': 2, 'failed': 17, 'skipped': 19}");
    EXPECT_CONTAINS(TEXT_AT(matrix, "scenarios.0.self.reason"), "--poc-callback");
    server_stop();
}

Test(proofs, the_matrix_fails_when_its_validator_has_other_weights)
{
    proof_model_create();
    shell_ok("minx-train \"$FIXTURES/proofs/recipe.yaml\" --set 'output=o|<b>' --set seed=5");
    ShellRun run = shell_run(MATRIX "--validator-model 'o|<b>'");
    /* Only the idle baseline has nothing to compare. */
    expect_exit(run, 1, "18 of 38 cells failed");
    EXPECT_CONTAINS(TEXT_AT(json_parse_or_fail(run.out), "scenarios.0.cross.reason"), "2 of 2 artifacts differ");
    EXPECT_CONTAINS(text_get("poc-matrix/matrix.md").bytes, "| o\\|\\<b\\> |");
    expect_exit(shell_run("minx-audit poc-matrix \"$FIXTURES/models/llama\""), 2, "hidden size of at least 256");
}
