/* `model.lora` in a recipe. tests/peers/lora.py compares its losses with PEFT's. */
#include "tests/launch/support/shell.h"

SHELL_SUITE(lora);

#define TRAIN "minx-train '" MODELS "/recipe.yaml' "
#define ADAPT(family) TRAIN "--set 'model={from: \"" MODELS "/" family "\", lora: {rank: 3}}' "
#define LOGITS_SAVE "minx-eval '%s' --inputs '" MODELS "/%s/expected.safetensors' --save %s"

Test(lora, a_new_adapter_gives_the_bits_of_its_base)
{
    static const char *const families[] = {"gpt2", "minimax"};
    for (int i = 0; i < COUNT_OF(families); i++) {
        const char *base = path_join(test_pool(), MODELS, families[i]);
        shell_ok("rm -rf run *.safetensors && " TRAIN "--set 'model={from: \"%s\", lora: {}}' --stop-after 1 "
                 "--set curriculum.0.learning_rate=0",
                 base);
        shell_ok(LOGITS_SAVE, "run", families[i], "ours.safetensors");
        shell_ok(LOGITS_SAVE, base, families[i], "theirs.safetensors");
        shell_ok("cmp ours.safetensors theirs.safetensors");
    }
}

Test(lora, fast_numerics_follow_exact_ones)
{
#define BRIEF ADAPT("mixtral") "--set curriculum.0.sequence_length=9 --set curriculum.0.batch_size=1 --stop-after 2 "
    shell_ok(BRIEF "--set output=exact");
    shell_emulate_gpus("0,1");
    shell_ok("mpirun -n 2 " BRIEF "--set numerics=fast --set 'parallel={tensor: 2, sequence: true}'");
    json_t *exact = run_metrics("exact"), *fast = run_metrics("run");
    cr_expect_float_eq(NUMBER_AT(fast, "1.loss"), NUMBER_AT(exact, "1.loss"), 0.1);
    cr_expect_float_eq(NUMBER_AT(fast, "0.grad_norm") / NUMBER_AT(exact, "0.grad_norm"), 1.0, 0.05);
}

Test(lora, it_needs_a_language_model_to_adapt_and_no_other_freezing)
{
    expect_exit(shell_run("minx-train recipe.yaml --set model.lora.rank=2"), 2, "needs a model to adapt");
    expect_exit(shell_run(ADAPT("llama") "--set model.freeze=lm_head"), 2, "cannot be used with `lora`");
    expect_exit(shell_run(ADAPT("llava")), 2, "not supported for LlavaForConditionalGeneration");
    expect_exit(shell_run(ADAPT("vit")), 2, "not supported for ViTForImageClassification");
}
