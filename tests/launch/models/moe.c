/* Mixtures of experts through the programs. tests/launch/models/families.c compares them with transformers. */
#include <math.h>
#include <stdlib.h>

#include "tests/launch/support/test_server.h"

static void experts_enter(void)
{
    shell_enter();
    setenv("MODELS", SOURCE_FOLDER "/tests/fixtures/models", true);
}

TestSuite(experts, .init = experts_enter, .fini = suite_leave, .timeout = 600);

#define TUNE "minx-train \"$MODELS/recipe.yaml\" --json --set model.from=\"$MODELS/mixtral-balanced\" "

/* The second model stacks its experts, as transformers does in memory. */
Test(experts, either_form_is_read_and_each_expert_is_written_apart_with_its_bits)
{
    for (int i = 0; i < 2; i++) {
        const char *model = i ? "mixtral-balanced" : "mixtral";
        cr_assert_eq(shell_run("grep -q experts.gate_up_proj \"$MODELS/%s/model.safetensors\"", model).status, !i);
        shell_ok("minx-convert \"$MODELS/%s\" direct --to hf && minx-convert direct ours --to checkpoint", model);
        shell_ok("minx-convert ours back --to hf && diff -r direct back && ! grep -q F32 back/model.safetensors");
        shell_ok("grep -q layers.2.block_sparse_moe.experts.3.w3.weight back/model.safetensors");
        shell_ok("minx-eval back --inputs \"$MODELS/%s/expected.safetensors\" && rm -r direct ours back", model);
    }
}

Test(experts, exports_and_replies_do_not_depend_on_the_layout)
{
    shell_ok(TUNE "--set output=one && mpirun -n 6 " TUNE
                  "--set output=six --set parallel.tensor=2 --set parallel.shard=full");
    shell_ok("minx-convert one a --to hf && minx-convert six b --to hf && diff -r a b");
    json_t *reply =
        json_parse_or_fail(shell_ok("minx-generate one --ids 5,6,7 --max-tokens 9 --ignore-eos --json").out);
    server_start(4, "b --tensor 2 --pipeline 2");
    json_t *answer = post_json(COMPLETIONS_ROUTE,
                               quoted("{'prompt': [5, 6, 7], 'max_tokens': 9, 'temperature': 0, 'ignore_eos': true, "
                                      "'logprobs': 0}"));
    for (size_t i = 0; i < 9; i++)
        cr_expect_eq((float)json_number_value(json_array_get(json_at(answer, "choices.0.logprobs.token_logprobs"), i)),
                     (float)json_number_value(json_array_get(json_at(reply, "logprobs"), i)));
    server_stop();
}

static double first_loss(const char *output, const char *setting)
{
    shell_ok(TUNE "--stop-after 1 --set output=%s --set model.config.%s", output, setting);
    return NUMBER_AT(run_metrics(output), "0.loss");
}

/* A router that spreads its probabilities evenly has a balancing loss of the experts that a token takes. */
Test(experts, balancing_and_jitter_act_only_in_training)
{
    double plain = first_loss("plain", "output_router_logits=false");
    double balanced = first_loss("balanced", "router_jitter_noise=0");
    cr_expect_float_eq(balanced - plain, 0.5 * 3, 0.1);
    cr_expect_gt(fabs(first_loss("jittered", "router_jitter_noise=0.3") - balanced), 1e-4);

    const char *evaluate = "minx-eval m --text text.txt --json";
    shell_ok("minx-convert plain m --to hf");
    const char *before = shell_ok("%s", evaluate).out;
    shell_ok("sed -i 's/router_logits\": false/router_logits\": true/; s/noise\": 0.0/noise\": 0.3/' m/config.json");
    shell_ok("grep -c 'router_logits\": true\\|noise\": 0.3' m/config.json | grep -qx 2");
    cr_expect_str_eq(shell_ok("%s", evaluate).out, before);
}

Test(experts, bad_configs_and_files_are_named)
{
    static const char *const cases[][3] = {
        {"mixtral", "s/per_tok\": 2/per_tok\": 6/",
         "num_experts_per_tok asks for 6 experts a token, but num_local_experts is 5"},
        {"mixtral", "s/local_experts\": 5/local_experts\": 1025/", "num_local_experts must be"},
        {"mixtral", "1a \"num_experts\": 4,", "num_experts is 4, but num_local_experts is 5"},
        {"mixtral", "s/local_experts\": 5/local_experts\": 6/",
         "gate.weight has the shape [5, 18], but the config asks for [6, 18]"},
        {"mixtral", "s/: 23/: 24/", "experts.0.w1.weight has the shape [23, 18], but the config asks for [24, 18]"},
        {"mixtral", "s/: 23/: 1048576/; s/local_experts\": 5/local_experts\": 512/", "stack to 2^30 rows"},
        {"mixtral-balanced", "s/: 23/: 24/",
         "gate_up_proj has the shape [4, 46, 18], but the config asks for [4, 48, 18]"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        shell_ok("rm -rf m && cp -r \"$MODELS/%s\" m && chmod -R u+w m && sed -i '%s' m/config.json", cases[i][0],
                 cases[i][1]);
        expect_exit(shell_run("minx-generate m --ids 1"), 2, cases[i][2]);
    }
    shell_ok("cp \"$MODELS/mixtral/\"* m && LC_ALL=C sed -i 's/experts.3.w2/experts.9.w2/' m/model.safetensors");
    expect_exit(shell_run("minx-generate m --ids 1"), 2,
                "lacks the tensor model.layers.0.block_sparse_moe.experts.3.w2.weight");
}
