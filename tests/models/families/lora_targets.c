/* Which modules `model.lora` selects, and what they cost. tests/peers/lora.py compares their training with PEFT's. */
#include "models/families/lora_targets.h"

#include "models/training/flops.h"
#include "tests/support/model_fixture.h"
#include "tests/support/suite.h"

SUITE(lora_targets);

#define LLAMA "model_type: llama"
#define MIXTRAL "model_type: mixtral, num_local_experts: 3"

enum { HIDDEN = 8, INTERMEDIATE = 10, VOCAB_SIZE = 11, KV_SIZE = 4 };

static bool adapted_build(const char *family, int layers, const char *keys, Model *model)
{
    TestModel shape = {.vocab_size = VOCAB_SIZE,
                       .hidden = HIDDEN,
                       .intermediate = INTERMEDIATE,
                       .layers = layers,
                       .heads = 4,
                       .kv_heads = 2,
                       .head_dim = 2,
                       .tied = true,
                       .config_keys = family};
    *model = test_model_build(test_pool(), shape);
    LoraConfig config;
    return lora_config_read(yaml_of(keys), &config, test_error()) && model_add_lora(model, &config, test_error());
}

/* `expected` has each module's name from its layer's number on, its rank and its scale. */
static void expect_modules(const char *family, int layers, const char *keys, const char *expected)
{
    Model model;
    ASSERT_OK(adapted_build(family, layers, keys, &model));
    const char *found = "";
    for (int i = 0; i < model.lora->modules.count; i++) {
        const LoraModule *module = &model.lora->modules.items[i];
        found = pool_format(test_pool(), "%s%s%s %d %g", found, i ? ", " : "", strpbrk(module->name, "0123456789"),
                            (int)module->rank, (double)module->scale);
    }
    cr_expect_str_eq(found, expected, "%s selects %s", keys, found);
}

Test(lora_targets, all_linear_takes_the_layers_linear_modules_under_transformers_names)
{
    expect_modules(LLAMA, 1, "{}",
                   "0.self_attn.q_proj 16 2, 0.self_attn.k_proj 16 2, 0.self_attn.v_proj 16 2, "
                   "0.self_attn.o_proj 16 2, 0.mlp.gate_proj 16 2, 0.mlp.up_proj 16 2, 0.mlp.down_proj 16 2");
    expect_modules("model_type: gpt2", 1, "{targets: all-linear, rank: 4, use_rslora: true}",
                   "0.attn.c_attn 4 16, 0.attn.c_proj 4 16, 0.mlp.c_fc 4 16, 0.mlp.c_proj 4 16");
}

Test(lora_targets, a_stack_that_is_named_by_its_pieces_has_the_rank_of_both)
{
    expect_modules(MIXTRAL, 1, "{rank: 4, exclude_modules: '.*self_attn.*'}",
                   "0.mlp.gate 4 8, 0.mlp.experts.gate_up_proj 8 8, 0.mlp.experts.down_proj 4 8");
    expect_modules(MIXTRAL, 1, "{rank: 4, targets: [w1, w3]}", "0.mlp.experts.gate_up_proj 8 8");
    expect_modules(MIXTRAL, 1, "{rank: 4, targets: [], target_parameters: [gate_up_proj]}",
                   "0.mlp.experts.gate_up_proj 4 8");
}

Test(lora_targets, names_regexes_layers_and_patterns_narrow_and_vary_the_choice)
{
    expect_modules(LLAMA, 2, "{targets: [v_proj, 1.mlp.up_proj]}",
                   "0.self_attn.v_proj 16 2, 1.self_attn.v_proj 16 2, 1.mlp.up_proj 16 2");
    expect_modules(LLAMA, 2, "{targets: '.*1.*[qo]_proj'}", "1.self_attn.q_proj 16 2, 1.self_attn.o_proj 16 2");
    expect_modules(LLAMA, 3, "{targets: [k_proj], layers_to_transform: [0, 2]}",
                   "0.self_attn.k_proj 16 2, 2.self_attn.k_proj 16 2");
    expect_modules(LLAMA, 2,
                   "{targets: [q_proj], rank_pattern: {1.self_attn.q_proj: 2, q_proj: 4}, alpha_pattern: {'0.*': 1}}",
                   "0.self_attn.q_proj 4 0.25, 1.self_attn.q_proj 2 16");
}

Test(lora_targets, only_the_adapter_and_the_modules_to_save_train)
{
    Model model;
    ASSERT_OK(adapted_build(LLAMA, 3, "{targets: [up_proj], layers_to_transform: 1, modules_to_save: [norm]}", &model));
    const char *trained = "";
    for (const ParameterSpec *spec = model.parameters; spec < model.parameters + model.parameter_count; spec++) {
        cr_expect_eq(spec->in_base, spec->frozen);
        if (!spec->frozen)
            trained = pool_format(test_pool(), "%s%s ", trained, spec->parts[0].name);
    }
    cr_expect_str_eq(trained, "model.norm.weight model.layers.1.mlp.up_proj.lora_A.weight "
                              "model.layers.1.mlp.up_proj.lora_B.weight ");
    cr_expect_eq(model.frozen_units, 2);
}

Test(lora_targets, what_cannot_be_obeyed_is_refused_by_name)
{
    static const struct {
        const char *family, *keys, *message;
    } cases[] = {
        {LLAMA, "{targets: [q_proj, proj]}", "targets[1] matches no module"},
        {"model_type: gpt2", "{targets: [q_proj]}", "c_attn, c_proj or c_fc"},
        {LLAMA, "{targets: q_proj}", "write a list, such as [q_proj]"},
        {LLAMA, "{targets: '('}", "is not a regular expression"},
        {LLAMA, "{targets: '(.*.*)*[XY]'}", "backtracks too much"},
        {LLAMA, "{targets: []}", "matches no module"},
        {LLAMA, "{targets: [lm_head]}", "matches lm_head, but only"},
        {LLAMA, "{layers_to_transform: 2}", "layers_to_transform"},
        {LLAMA, "{targets: [q_proj], rank_pattern: {v_proj: 4}}", "v_proj matches no module"},
        {LLAMA, "{rank_pattern: {v_proj: 0}}", "rank_pattern.v_proj"},
        {LLAMA, "{modules_to_save: [lm_head]}", "ensure_weight_tying"},
        {LLAMA, "{modules_to_save: [k_proj]}", "name all or none"},
        {LLAMA, "{use_dora: true}", "use_dora"},
        {LLAMA, "{trainable_token_indices: 3}", "must be a list of token ids"},
        {LLAMA, "{trainable_token_indices: [3, 11]}", "trainable_token_indices[1]"},
        {LLAMA, "{trainable_token_indices: [3, 4, 3]}", "repeats 3"},
        {LLAMA, "{trainable_token_indices: {q_proj: [3]}}", "must name the embedding"},
        {LLAMA, "{trainable_token_indices: {embed_tokens: [3], lm_head: [4]}}", "cannot untie"},
        {LLAMA, "{trainable_token_indices: [3], modules_to_save: [lm_head], ensure_weight_tying: true}",
         "trains in full"},
        {MIXTRAL, "{targets: [w1, w2]}", "w1 but not"},
        {MIXTRAL, "{dropout: 0.1}", "has dropout"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Model model;
        expect_refused(adapted_build(cases[i].family, 2, cases[i].keys, &model), cases[i].message);
    }
}

/* For each token, a frozen weight costs 4 FLOPs, and a trained one 6. Nothing needs the gradient of the first QKV's
 * input. */
Test(lora_targets, model_flops_leave_out_the_gradients_that_nothing_needs)
{
    enum { LAYERS = 2, RANK = 3, TOKENS = 5, QKV = HIDDEN + 2 * KV_SIZE };
    Model model;
    ASSERT_OK(adapted_build(LLAMA, LAYERS, "{rank: 3, targets: [q_proj, v_proj]}", &model));
    int frozen = HIDDEN * (LAYERS * (QKV + HIDDEN + 3 * INTERMEDIATE) + VOCAB_SIZE);
    int trained = LAYERS * RANK * (2 * HIDDEN + HIDDEN + KV_SIZE);
    int skipped = HIDDEN * (QKV + 2 * RANK);
    ModelFlops flops = model_flops_count(&model, (BatchShape){.batch_size = 1, .sequence_length = TOKENS},
                                         test_backend_open(test_pool(), TEST_REFERENCE, 1));
    cr_expect_eq(flops.fixed, TOKENS * (4 * frozen + 6 * trained - 2 * skipped));
}
