#include "tests/launch/audited.h"

AUDITED_SUITE(audit_diff);

Test(audit_diff, layouts_paths_and_spellings_leave_the_results_alone)
{
    shell_ok("cp text.txt moved.txt && mpirun -n 2 " TRAIN "--set output=other --set curriculum.1.parallel.tensor=2 "
             "--set data.sources.text.path=moved.txt --set curriculum.0.mixture.text=3 --set curriculum.1.name=late");
    json_t *result = audit_of(0, "diff run other");
    cr_expect(json_is_null(json_at(result, "first_differing_step")) && INTEGER_AT(result, "agreeing_steps") == 10);
    cr_expect_eq(json_array_size(json_at(result, "changes_results")), 0);
    cr_expect_eq(INTEGER_AT(item_with(json_at(result, "leaves_results"), "key", "layout.tensor"), "b"), 2);
    cr_expect(item_with(json_at(result, "leaves_results"), "key", "recipe.data.sources.text.path"));
    /* The embedding, the last norm and nine tensors in each of three blocks, with two moments each. */
    cr_expect_eq(INTEGER_AT(result, "tensors.compared"), 3 * 29);
    cr_expect_eq(json_array_size(json_at(result, "tensors.differing")), 0);
}

Test(audit_diff, the_key_and_the_step_at_which_runs_part_are_named)
{
    shell_ok(TRAIN "--set output=other --set curriculum.1.learning_rate.peak=0.02");
    json_t *result = audit_of(1, "diff run other");
    cr_expect(
        json_equal(json_at(result, "changes_results"),
                   json_of("[{\"key\": \"recipe.curriculum[1].learning_rate.peak\", \"a\": 0.01, \"b\": 0.02}]")));
    cr_expect(INTEGER_AT(result, "first_differing_step") == 7 && INTEGER_AT(result, "agreeing_steps") == 6);
    cr_expect_str_eq(TEXT_AT(result, "metrics.0.key"), "lr");
    EXPECT_CONTAINS(shell_run("minx-audit diff run other").out, "They part at step 7:\n  lr: 0.01 -> 0.02\n");
    json_t *before = audit_of(1, "diff " STEP_6 " other/checkpoints/step-00000006");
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
    json_t *result = audit_of(1, "diff run other");
    json_t *changes = json_at(result, "changes_results");
    cr_expect_eq(json_array_size(changes), 2);
    cr_expect(item_with(changes, "key", "data.sources.text.sha256"));
    cr_expect(item_with(changes, "key", "operator_versions.matmul"));
    cr_expect(item_with(json_at(result, "leaves_results"), "key", "environment.compiler"));
    cr_expect(item_with(json_at(result, "leaves_results"), "key", "lock.libraries.zlib"));
    cr_expect_str_eq(TEXT_AT(result, "metrics.0.key"), "batch_digest");
}

/* AdamW's first step moves every element by the rate, so a norm's weights of 1 end up 0.01 apart. */
Test(audit_diff, the_size_of_a_difference_is_that_of_the_update)
{
    const char *train = TRAIN "--stop-after 1 --set optimizer.eps=1e-20 --set curriculum.0.learning_rate";
    shell_ok("%s=0.01 --set output=a && %s=0.02 --set output=b", train, train);
    json_t *differing = json_at(audit_of(1, "diff a b"), "tensors.differing");
    cr_expect_eq(json_array_size(differing), 29, "the moments do not depend on the rate");
    json_t *norm = item_with(differing, "name", "weights/model.norm.weight");
    cr_expect(INTEGER_AT(norm, "differing") == 12 && INTEGER_AT(norm, "elements") == 12);
    cr_expect_float_eq(NUMBER_AT(norm, "largest"), 0.01, 1e-6);
    cr_expect_float_eq(NUMBER_AT(norm, "relative"), 0.01, 3e-4);
}

Test(audit_diff, unlike_checkpoints_are_compared_as_far_as_they_can_be)
{
    shell_ok("minx-convert run weights --to checkpoint");
    json_t *tensors = json_at(audit_of(0, "diff run weights"), "tensors");
    cr_expect(INTEGER_AT(tensors, "compared") == 29 && !json_array_size(json_at(tensors, "differing")));
    shell_ok(TRAIN "--set output=other --set model.config.num_hidden_layers=2 --set model.config.vocab_size=260");
    json_t *differing = json_at(audit_of(1, "diff run other"), "tensors.differing");
    cr_expect_str_eq(TEXT_AT(item_with(differing, "name", "weights/model.embed_tokens.weight"), "mismatch"),
                     "257 x 12 -> 260 x 12");
    cr_expect(item_with(differing, "mismatch", "only in A"));
    shell_ok("cp -r run damaged");
    bit_flip("damaged/checkpoints/step-00000010/rank-00000.h5", 77);
    EXPECT_CONTAINS(TEXT_AT(audit_of(1, "diff run damaged"), "notes.0"), "rank-00000.h5 has the SHA-256");
    expect_exit(shell_run("minx-audit diff run nowhere"), 2, "nowhere does not exist");
}
