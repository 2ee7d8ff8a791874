/* `model.freeze`. tests/launch/models/vision.c compares a frozen run's losses with PyTorch's. */
#include "models/weights/formats/tensor_file.h"
#include "tests/launch/support/vision_models.h"

VISION_SUITE(freezing);

static float *values_of(const StoredTensor *tensor)
{
    float *values = POOL_NEW(test_pool(), float, stored_rows(tensor) * stored_columns(tensor));
    ASSERT_OK(
        stored_read(tensor, (Range){0, stored_rows(tensor)}, (Range){0, stored_columns(tensor)}, values, test_error()));
    return values;
}

/* Just the tensors whose names hold one of `kept` are in the run as they were in the model. */
static void expect_kept(const char *model, const char *const *kept)
{
    TensorFile before, after;
    shell_ok("rm -rf before after && minx-convert %s before --to hf && minx-convert run after --to hf && rm -r run",
             model);
    ASSERT_OK(tensor_file_open(test_pool(), "before", &before, test_error()));
    ASSERT_OK(tensor_file_open(test_pool(), "after", &after, test_error()));
    cr_assert_eq(before.count, after.count);
    for (int i = 0; i < before.count; i++) {
        const StoredTensor *tensor = &before.tensors[i];
        size_t bytes = (size_t)(stored_rows(tensor) * stored_columns(tensor)) * sizeof(float);
        bool stays = false;
        for (const char *const *name = kept; *name; name++)
            stays |= strstr(tensor->name, *name) != NULL;
        cr_expect_eq(memcmp(values_of(tensor), values_of(&after.tensors[i]), bytes) == 0, stays, "%s", tensor->name);
    }
}

#define TUNE "minx-train '" MODELS "/recipe.yaml' --stop-after 2 "

Test(freezing, frozen_and_unused_tensors_reach_the_export_unchanged)
{
    shell_ok(CAPTIONS "--stop-after 2");
    expect_kept("llava", (const char *[]){"encoder.layers.2.", "post_layernorm", NULL});
    shell_ok(CAPTIONS "--stop-after 2 --set 'model.freeze=[vision_tower, language_model]'");
    expect_kept("llava", (const char *[]){"vision_tower", "language_model", NULL});
    shell_ok(CLASSES "--stop-after 2 --set model.freeze=vit");
    expect_kept("vit", (const char *[]){"vit.", NULL});
    shell_ok(TUNE "--set model.from='%s/gpt2' --set 'model.freeze=[wpe, lm_head, \"h.[01]\"]'", MODELS);
    expect_kept("'" MODELS "/gpt2'", (const char *[]){"wpe", "wte", "h.0.", "h.1.", NULL});
}

Test(freezing, frozen_experts_still_add_their_balancing_loss)
{
    shell_ok(TUNE "--set model.from='%s/mixtral-balanced' --set 'model.freeze=[model.layers, lm_head]'", MODELS);
    cr_expect_float_eq(NUMBER_AT(run_metrics("run"), "0.loss"),
                       NUMBER_AT(json_read_or_fail(MODELS "/mixtral-balanced/losses.json"), "0"), 1e-4);
}

Test(freezing, a_frozen_tower_keeps_no_activations_gradients_or_moments)
{
    const char *plan =
        CAPTIONS "--dry-run --set parallel.recompute=none --set model.from=null --set model.config=llava "
                 "--set tokenizer=llava --set model.config.vision_config.num_hidden_layers=%d %s";
    json_t *memory[3];
    for (int i = 0; i < 3; i++)
        memory[i] =
            json_at(json_parse_or_fail(shell_ok(plan, i ? 30 : 3, i < 2 ? "--set model.freeze=vision_tower" : "").out),
                    "memory.0");
    for (const char *const *key = (const char *[]){"gradients", "optimizer", NULL}; *key; key++) {
        cr_expect_eq(INTEGER_AT(memory[0], *key), INTEGER_AT(memory[1], *key), "%s", *key);
        cr_expect_gt(INTEGER_AT(memory[2], *key), INTEGER_AT(memory[1], *key), "%s", *key);
    }
    json_int_t shallow = INTEGER_AT(memory[0], "activations");
    cr_expect_lt(4 * (INTEGER_AT(memory[1], "activations") - shallow), INTEGER_AT(memory[2], "activations") - shallow);
}

Test(freezing, a_resume_and_a_fork_must_freeze_the_same_tensors)
{
    const char *hash = TEXT_AT(json_parse_or_fail(shell_ok(FROZEN "--stop-after 1").out), "curriculum_hash");
    expect_exit(shell_run(FROZEN "--set model.freeze=null"), 2, "model.freeze froze other tensors in the 1 steps");
    expect_exit(shell_run(FROZEN "--set model.freeze=vision_tower --fork run --set output=fork"), 2,
                "model.freeze froze");
    shell_ok(FROZEN "--stop-after 2 --set 'model.freeze=[language_model.model.layers.0.mlp.*, vision_tower.]'");
    cr_expect_str_eq(
        hash, TEXT_AT(json_parse_or_fail(shell_ok(FROZEN "--dry-run --set model.freeze=null --set output=free").out),
                      "curriculum_hash"));
}

Test(freezing, patterns_that_cannot_be_meant_are_refused)
{
    static const char *const refusals[][2] = {
        {"[vision_tower, vision]", "is 'vision', which matches no tensor; they have names such as vision_tower."},
        {"*.q_proj", "q_proj.weight but not vision_tower.vision_model.encoder.layers.0.self_attn.v_proj.weight"},
        {"*", "leaves no tensor to train"},
        {"{a: b}", "must be a pattern"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++)
        expect_exit(shell_run(CAPTIONS "--set 'model.freeze=%s'", refusals[i][0]), 2, refusals[i][1]);
}
