/* Frozen parameters (`model.freeze`). tests/launch/models/vision.c compares a frozen run's losses with PyTorch's. */
#include "models/weights/formats/tensor_file.h"
#include "tests/launch/support/vision_models.h"

VISION_SUITE(freeze);

static float *values_of(const StoredTensor *tensor)
{
    float *values = POOL_NEW(test_pool(), float, stored_rows(tensor) * stored_columns(tensor));
    ASSERT_OK(
        stored_read(tensor, (Range){0, stored_rows(tensor)}, (Range){0, stored_columns(tensor)}, values, test_error()));
    return values;
}

/* Expects that training has changed every tensor except those whose names contain one of `kept`. */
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

Test(freeze, frozen_and_unused_tensors_reach_the_export_unchanged)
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

Test(freeze, a_frozen_moe_layer_still_adds_its_load_balancing_loss)
{
    shell_ok(TUNE "--set model.from='%s/mixtral-balanced' --set 'model.freeze=[model.layers, lm_head]'", MODELS);
    cr_expect_float_eq(NUMBER_AT(run_metrics("run"), "0.loss"),
                       NUMBER_AT(json_read_or_fail(MODELS "/mixtral-balanced/losses.json"), "0"), 1e-4);
}

static json_t *planned_memory(int tower_layers, const char *options)
{
    ShellRun run = shell_ok(CAPTIONS "--dry-run --set parallel.recompute=none --set model.from=null "
                                     "--set model.config=llava --set tokenizer=llava "
                                     "--set model.config.vision_config.num_hidden_layers=%d %s",
                            tower_layers, options);
    return json_at(json_parse_or_fail(run.out), "memory.0");
}

Test(freeze, a_frozen_tower_keeps_no_activations_gradients_or_moments)
{
    json_t *shallow_frozen = planned_memory(3, "--set model.freeze=vision_tower");
    json_t *deep_frozen = planned_memory(30, "--set model.freeze=vision_tower");
    json_t *deep_trained = planned_memory(30, "");
    static const char *const keys[] = {"gradients", "optimizer"};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        cr_expect_eq(INTEGER_AT(shallow_frozen, keys[i]), INTEGER_AT(deep_frozen, keys[i]), "%s", keys[i]);
        cr_expect_gt(INTEGER_AT(deep_trained, keys[i]), INTEGER_AT(deep_frozen, keys[i]), "%s", keys[i]);
    }
    json_int_t baseline = INTEGER_AT(shallow_frozen, "activations");
    json_int_t frozen_growth = INTEGER_AT(deep_frozen, "activations") - baseline;
    json_int_t trained_growth = INTEGER_AT(deep_trained, "activations") - baseline;
    cr_expect_lt(4 * frozen_growth, trained_growth);
}

Test(freeze, a_resume_and_a_fork_must_freeze_the_same_tensors)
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

Test(freeze, patterns_that_cannot_be_meant_are_refused)
{
    static const struct {
        const char *patterns, *message;
    } refusals[] = {
        {"[vision_tower, vision]", "is 'vision', which matches no tensor; they have names such as vision_tower."},
        {"*.q_proj", "q_proj.weight but not vision_tower.vision_model.encoder.layers.0.self_attn.v_proj.weight"},
        {"*", "leaves no tensor to train"},
        {"{a: b}", "must be a pattern"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++)
        expect_exit(shell_run(CAPTIONS "--set 'model.freeze=%s'", refusals[i].patterns), 2, refusals[i].message);
}
