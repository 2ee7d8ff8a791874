/* minx-audit diff: between runs, checkpoints and exports. */
#include "tests/launch/support/audit_fixture.h"

AUDIT_SUITE(audit_diff);

/* The recipe's model has an embedding, a last norm, and in each of its 3 layers 7 matrices and 2 norms. */
enum { WEIGHT_COUNT = 2 + 3 * (7 + 2), MATRIX_COUNT = 1 + 3 * 7 };

Test(audit_diff, layouts_paths_and_spellings_leave_the_results_alone)
{
    shell_ok("cp text.txt moved.txt && mpirun -n 2 " TRAIN "--set output=other --set curriculum.1.parallel.tensor=2 "
             "--set data.sources.text.path=moved.txt --set curriculum.0.mixture.text=3 --set curriculum.1.name=late");
    json_t *result = audit_json(0, "diff run other");
    cr_expect(json_is_null(json_at(result, "first_differing_step")) && INTEGER_AT(result, "agreeing_steps") == 10);
    cr_expect_eq(json_array_size(json_at(result, "changes_results")), 0);
    cr_expect_eq(INTEGER_AT(json_find_item(json_at(result, "leaves_results"), "key", "layout.tensor"), "b"), 2);
    cr_expect(json_find_item(json_at(result, "leaves_results"), "key", "recipe.data.sources.text.path"));
    /* Each weight has two moments in the optimizer. */
    cr_expect_eq(INTEGER_AT(result, "tensors.compared"), 3 * WEIGHT_COUNT);
    cr_expect_eq(json_array_size(json_at(result, "tensors.differing")), 0);
}

Test(audit_diff, the_key_and_the_first_step_at_which_runs_differ_are_named)
{
    shell_ok(TRAIN "--set output=other --set curriculum.1.learning_rate.peak=0.02");
    json_t *result = audit_json(1, "diff run other");
    cr_expect(json_equal(
        json_at(result, "changes_results"),
        json_parse_or_fail("[{\"key\": \"recipe.curriculum[1].learning_rate.peak\", \"a\": 0.01, \"b\": 0.02}]")));
    cr_expect(INTEGER_AT(result, "first_differing_step") == 7 && INTEGER_AT(result, "agreeing_steps") == 6);
    cr_expect_str_eq(TEXT_AT(result, "metrics.0.key"), "lr");
    EXPECT_CONTAINS(shell_run("minx-audit diff run other").out, "They part at step 7:\n  lr: 0.01 -> 0.02\n");
    json_t *before = audit_json(1, "diff " STEP_6 " other/checkpoints/step-00000006");
    cr_expect(json_is_null(json_at(before, "first_differing_step")));
    cr_expect_eq(json_array_size(json_at(before, "tensors.differing")), 0);
}

Test(audit_diff, other_data_and_operators_change_results)
{
    bit_flip("text.txt", 8 * 100);
    shell_ok(TRAIN "--set output=other");
    manifest_edit("other/checkpoints/step-00000010", "operator_versions.matmul", json_integer(99));
    manifest_edit("other/checkpoints/step-00000010", "environment.compiler", json_string("another"));
    shell_ok("sed -i 's/\"zlib\": \"/&0./' other/minx.lock");
    json_t *result = audit_json(1, "diff run other");
    json_t *changes = json_at(result, "changes_results");
    cr_expect_eq(json_array_size(changes), 2);
    cr_expect(json_find_item(changes, "key", "data.sources.text.sha256"));
    cr_expect(json_find_item(changes, "key", "operator_versions.matmul"));
    cr_expect(json_find_item(json_at(result, "leaves_results"), "key", "environment.compiler"));
    cr_expect(json_find_item(json_at(result, "leaves_results"), "key", "lock.libraries.zlib"));
    cr_expect_str_eq(TEXT_AT(result, "metrics.0.key"), "batch_digest");
}

/* AdamW's first step moves every element by the learning rate, so a norm's 12 weights of 1 end up 0.01 apart. */
Test(audit_diff, the_size_of_a_difference_is_that_of_the_update)
{
    const char *train = TRAIN "--stop-after 1 --set optimizer.eps=1e-20 --set curriculum.0.learning_rate";
    shell_ok("%s=0.01 --set output=a && %s=0.02 --set output=b", train, train);
    json_t *differing = json_at(audit_json(1, "diff a b"), "tensors.differing");
    cr_expect_eq(json_array_size(differing), WEIGHT_COUNT, "the moments do not depend on the learning rate");
    json_t *norm = json_find_item(differing, "name", "weights/model.norm.weight");
    cr_expect(INTEGER_AT(norm, "differing") == 12 && INTEGER_AT(norm, "elements") == 12);
    cr_expect_float_eq(NUMBER_AT(norm, "largest"), 0.01, 1e-6);
    cr_expect_float_eq(NUMBER_AT(norm, "relative"), 0.01, 3e-4);
}

Test(audit_diff, other_validation_settings_leave_the_results_alone_and_another_eos_token_does_not)
{
    shell_ok(TRAIN "--set output=other --set eval.max_sequences=2");
    EXPECT_CONTAINS(coverage_text(audit_json(0, "diff run other"), "not_checked"), "the validation losses of");
    shell_ok(TRAIN "--set output=third --set model.config.eos_token_id=10");
    cr_expect_str_eq(TEXT_AT(audit_json(1, "diff run third"), "changes_results.0.key"), "generation.eos_token_id");
}

Test(audit_diff, every_export_matches_its_checkpoint_and_no_other)
{
    static const struct {
        const char *name, *options, *rounded_to;
    } exports[] = {
        {"hf", "hf --shard-size 10kB"},
        {"alone/w.safetensors", "hf"},
        {"half", "hf --dtype bf16", "bf16"},
        {"torch", "torch --dtype f16", "f16"},
        {"converted", "checkpoint"},
        {"container", "container --dtype bf16", "bf16"},
        {"int8", "container --dtype int8", "int8"},
        {"fp8", "container --dtype fp8", "fp8"},
    };
    for (int i = 0; i < COUNT_OF(exports); i++) {
        const char *name = exports[i].name;
        shell_ok("minx-convert run %s --to %s", name, exports[i].options);
        json_t *result = audit_json(0, pool_format(test_pool(), i % 2 ? "diff run %s" : "diff %s run", name));
        cr_expect_eq(INTEGER_AT(result, "tensors.compared"), WEIGHT_COUNT);
        if (exports[i].rounded_to)
            EXPECT_CONTAINS(coverage_text(result, "proved"),
                            pool_format(test_pool(), "rounded to %s", exports[i].rounded_to));
        else
            cr_expect_eq(json_array_size(json_at(result, "tensors.rounded_to")), 0);
        result = audit_json(1, pool_format(test_pool(), "diff run/checkpoints/step-00000008 %s", name));
        cr_expect_geq(json_array_size(json_at(result, "tensors.differing")), MATRIX_COUNT, "%s", name);
    }
    audit_json(0, "diff half container");
    EXPECT_CONTAINS(coverage_text(audit_json(0, "diff alone/w.safetensors hf"), "not_checked"), "the model's config");
    expect_exit(shell_run("minx-audit diff alone/w.safetensors alone/w.safetensors"), 2, "config.json");
}

Test(audit_diff, one_bit_or_one_setting_of_an_export_is_named)
{
    static const char *const edits[][2] = {
        {"sed -i 's/\"rope_theta\": 10000/&0/' e/config.json", "model.rope_theta"},
        {"sed -i 's/2048/4096/' e/config.json", "context_length"},
        {"echo '{\"eos_token_id\": 256, \"suppress_tokens\": [7]}' >e/generation_config.json",
         "generation.suppress_tokens"},
        {"echo '{{ messages }}' >e/chat_template.jinja", "chat_sha256"},
        {"sed -i 's/\"a\": 97/\"a\": 98/; s/\"b\": 98/\"b\": 97/' e/tokenizer.json", "tokenizer"},
        {"sed -i 's/\"decoder\": {/\"decoder\": {\"type\": \"Fuse\"}, \"unused\": {/' e/tokenizer.json", "tokenizer"},
    };
    shell_ok("minx-convert run half --to hf --dtype bf16");
    for (int i = 0; i < COUNT_OF(edits); i++) {
        shell_ok("rm -rf e && cp -r half e && %s", edits[i][0]);
        cr_expect(json_find_item(json_at(audit_json(1, "diff run e"), "changes_results"), "key", edits[i][1]), "%s",
                  edits[i][1]);
    }
    bit_flip("half/model.safetensors", 8 * (path_size("half/model.safetensors") - 2));
    json_t *differing = json_at(audit_json(1, "diff run half"), "tensors.differing");
    cr_expect(json_array_size(differing) == 1 && INTEGER_AT(differing, "0.differing") == 1);
}

/* GPT2Tokenizer builds its own pre-tokenizer, and transformers saves that in the place of the one that it has read. */
Test(audit_diff, what_transformers_rewrites_without_effect_is_no_difference)
{
    shell_ok("minx-convert run a --to hf && cp -r a b && sed -i 's/\"use_regex\": false/\"use_regex\": true/' "
             "b/tokenizer.json && sed -i '1s/{/{\"use_cache\": true,/' b/generation_config.json");
    json_t *changes = json_at(audit_json(1, "diff a b"), "changes_results");
    cr_expect(json_array_size(changes) == 1 && json_find_item(changes, "key", "tokenizer"));
    shell_ok("sed -i s/PreTrainedTokenizerFast/GPT2Tokenizer/ a/tokenizer_config.json b/tokenizer_config.json");
    cr_expect(json_find_item(json_at(audit_json(0, "diff a b"), "leaves_results"), "key", "generation.use_cache"));
}

/* Exports change these families' configs, tokenizers or tensors' names. */
Test(audit_diff, what_minx_convert_changes_on_purpose_is_no_difference)
{
    static const char *const tunings[][2] = {
        {"mixtral-balanced", "recipe"}, {"gpt2", "recipe"}, {"t5", "pairs"}, {"llava", "captions"}, {"vit", "classes"},
    };
    for (int i = 0; i < COUNT_OF(tunings); i++) {
        shell_ok("rm -rf run e && minx-train " MODELS "/%s.yaml --set model.from=" MODELS "/%s --stop-after 1 --set "
                 "output=run && minx-convert run e --to hf --dtype f16",
                 tunings[i][1], tunings[i][0]);
        audit_json(0, "diff run e");
        audit_json(0, "verify run");
        EXPECT_CONTAINS(coverage_text(audit_json(0, "replay run"), "proved"), "the settings for generation");
    }
    shell_ok("minx-train " MODELS "/pairs.yaml --stop-after 1 --set output=pieces --set "
             "tokenizer=\"$FIXTURES/tokenizers/t5-model\" --set 'model={config: {model_type: t5, vocab_size: 3000, "
             "d_model: 2, d_kv: 2, d_ff: 2, num_layers: 1, num_heads: 1}}' --set data.sources.pairs.overlong=truncate");
    shell_ok("minx-convert pieces p --to hf && minx-audit diff pieces p");
    shell_ok("minx-convert " MODELS "/minimax-fp8 c --to container && minx-audit diff c " MODELS "/minimax-fp8");
}

Test(audit_diff, different_models_are_compared_as_far_as_they_can_be)
{
    shell_ok("minx-convert run weights --to checkpoint");
    json_t *tensors = json_at(audit_json(0, "diff run weights"), "tensors");
    cr_expect(INTEGER_AT(tensors, "compared") == WEIGHT_COUNT && !json_array_size(json_at(tensors, "differing")));
    shell_ok(TRAIN "--set output=other --set model.config.num_hidden_layers=2 --set model.config.vocab_size=260");
    json_t *differing = json_at(audit_json(1, "diff run other"), "tensors.differing");
    cr_expect_str_eq(TEXT_AT(json_find_item(differing, "name", "weights/model.embed_tokens.weight"), "mismatch"),
                     "257 x 12 -> 260 x 12");
    cr_expect(json_find_item(differing, "mismatch", "only in A"));
    shell_ok("cp -r run damaged");
    bit_flip("damaged/checkpoints/step-00000010/rank-00000.h5", 77);
    EXPECT_CONTAINS(TEXT_AT(audit_json(1, "diff run damaged"), "notes.0"), "rank-00000.h5 has the SHA-256");
    expect_exit(shell_run("minx-audit diff run nowhere"), 2, "nowhere does not exist");
}
