/* Other programs' models: running, fine-tuning and converting them. The expected values are transformers'. */
#include <math.h>
#include <stdlib.h>

#include "tests/launch/support/shell.h"

static void models_enter(void)
{
    shell_enter();
    setenv("MODELS", MODELS, true);
    setenv("HF_HUB_OFFLINE", "1", true);
    setenv("HF_HOME", "no-cache", true);
}

TestSuite(models, .init = models_enter, .fini = suite_leave, .timeout = 600);

#define TUNE "minx-train \"$MODELS/recipe.yaml\" --json "

#define KEY_ADD(member) "sed -i '1a " member ",' m/config.json"

static void model_copy(const char *family, const char *folder)
{
    shell_ok("cp -r \"$MODELS/%s\" %s && chmod -R u+w %s", family, folder, folder);
}

static void expect_logits(const char *model, const char *family)
{
    json_t *result = json_parse_or_fail(
        shell_ok("minx-eval %s --inputs \"$MODELS/%s/expected.safetensors\" --json", model, family).out);
    cr_expect(json_is_true(json_at(result, "passed")) && NUMBER_AT(result, "max_error") < 1e-4, "%s", family);
}

static void expect_training(const char *family)
{
    bool pairs =
        json_object_get(json_read_or_fail(path_join(test_pool(), family, "config.json")), "decoder_start_token_id");
    shell_ok("rm -rf run && minx-train \"$MODELS/%s.yaml\" --set model.from=%s", pairs ? "pairs" : "recipe", family);
    expect_losses("run", family, 10);
}

/* Of every case that generate.py has stored, but for those with answers about images, which vision.c has. */
Test(models, each_family_gives_transformers_logits_and_losses)
{
    StringList names;
    int found = 0;
    ASSERT_OK(folder_list(test_pool(), MODELS, &names, test_error()));
    for (const char **name = names.items; name < names.items + names.count; name++) {
        if (!path_exists(pool_format(test_pool(), MODELS "/%s/losses.json", *name)) ||
            path_exists(pool_format(test_pool(), MODELS "/%s/answers.json", *name)))
            continue;
        model_copy(*name, *name);
        expect_logits(*name, *name);
        expect_training(*name);
        found++;
    }
    cr_expect_geq(found, 13);
}

Test(models, other_logits_fail_the_comparison_and_own_ones_pass_it)
{
    ShellRun run = shell_run(
        "minx-eval \"$MODELS/llama-yarn\" --inputs \"$MODELS/llama-linear/expected.safetensors\" --save a.safetensors");
    expect_exit(run, 1, "more than the --tolerance");
    shell_ok("mpirun -n 4 minx-eval \"$MODELS/llama-yarn\" --pipeline 2 --inputs "
             "\"$MODELS/llama-yarn/expected.safetensors\" "
             "--save b.safetensors && cmp a.safetensors b.safetensors");
    expect_exit(shell_run("minx-eval \"$MODELS/llama\" --inputs a.safetensors"), 2, "lacks the tensor input_ids");
}

Test(models, every_format_gives_back_the_same_tensors)
{
    for (int i = 0; i < 2; i++) {
        const char *family = i ? "gpt2" : "qwen2";
        shell_ok("minx-convert \"$MODELS/%s\" direct-%d --to hf", family, i);
        shell_ok("minx-convert direct-%d ours-%d --to checkpoint && minx-convert ours-%d torch-%d --to torch "
                 "--shard-size 9KB",
                 i, i, i, i);
        shell_ok("minx-convert torch-%d bare-%d.pt --to torch", i, i);
        shell_ok("minx-convert bare-%d.pt back-%d --to hf --config torch-%d/config.json && diff -r direct-%d back-%d",
                 i, i, i, i, i);
        expect_logits(pool_format(test_pool(), "ours-%d", i), family);
        expect_logits(pool_format(test_pool(), "back-%d", i), family);
    }
    EXPECT_CONTAINS(folder_listing("torch-0"), "pytorch_model.bin.index.json");
    EXPECT_CONTAINS(text_get("back-0/config.json").bytes, "bfloat16");
    expect_exit(shell_run(TUNE "--fork ours-0"), 2, "holds only weights; start from it with model.from");
}

Test(models, exports_do_not_depend_on_the_layout)
{
    const char *gpt2 = TUNE "--set model.from=\"$MODELS/gpt2\" --set model.config.resid_pdrop=0.1";
    shell_ok("%s --set output=one && mpirun -n 6 %s --set output=six --set parallel.tensor=3 --set parallel.shard=full",
             gpt2, gpt2);
    shell_ok("minx-convert one a --to hf && minx-convert six b --to hf && diff -r a b");
    cr_expect_str_eq(folder_listing("a"),
                     "config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json");
    double without_dropout = NUMBER_AT(json_read_or_fail(MODELS "/gpt2/losses.json"), "0");
    cr_expect_gt(fabs(NUMBER_AT(run_metrics("one"), "0.loss") - without_dropout), 1e-3);
    cr_expect_str_eq(shell_ok("minx-generate a --prompt 'Sum é' --max-tokens 9 --json").out,
                     shell_ok("minx-generate six --prompt 'Sum é' --max-tokens 9 --json").out);
}

Test(models, a_fine_tune_resumes_without_its_source_but_not_with_another)
{
    model_copy("qwen3", "start");
    shell_ok(TUNE "--set model.from=start --set output=unbroken && " TUNE "--set model.from=start --stop-after 2");
    shell_ok("minx-convert start moved --to checkpoint && rm -r start");
    expect_exit(shell_run(TUNE "--set model.from=start --stop-after 4"), 0, "going on without model.from");
    expect_exit(shell_run(TUNE "--set model.from=unbroken"), 2, "model.from was ");
    expect_exit(shell_run(TUNE "--set model.from=moved --set model.config.rope_theta=9"), 2,
                "model.config.rope_theta was 10000");
    shell_ok(TUNE "--set model.from=moved");
    cr_expect(json_equal(run_metrics("run"), run_metrics("unbroken")));
}

Test(models, fp8_weights_give_the_logits_of_their_products_and_export_as_floats)
{
    expect_logits("\"$MODELS/minimax-fp8\"", "minimax-fp8");
    shell_ok("minx-convert \"$MODELS/minimax-fp8\" wide --to hf && ! grep quantization wide/config.json");
    expect_logits("wide", "minimax-fp8");
}

Test(models, minimax_is_the_same_on_any_ranks_and_refuses_what_it_cannot_compute)
{
    static const char *const cases[][2] = {
        {"s/sigmoid/softmax/", "scoring_func is supported only as sigmoid"},
        {"s/\"rotary_dim\": 6/\"rotary_dim\": 5/", "applies RoPE to 5 of a head's 10 columns"},
        {"s/\"rotary_dim\": 6/&, \"partial_rotary_factor\": 0.4/", "make rotary_dim and partial_rotary_factor agree"},
        {"s/weight_block_size/weights/", "needs a weight_block_size"},
    };
    const char *tune = TUNE "--set model.from=\"$MODELS/minimax\" --stop-after 3";
    shell_ok("%s && mpirun -n 4 %s --set output=four --set parallel.tensor=2 --set parallel.pipeline=2", tune, tune);
    cr_expect(json_equal(run_metrics("run"), run_metrics("four")));
    model_copy("minimax-fp8", "m");
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_exit(shell_run("sed '%s' \"$MODELS/minimax-fp8/config.json\" > m/config.json && minx-generate m --ids 1",
                              cases[i][0]),
                    2, cases[i][1]);
}

Test(models, rotary_settings_are_read_in_every_spelling)
{
    static const char *const spellings[] = {"rope_scaling={type: linear, factor: 3}",
                                            "rope_scaling={rope_type: linear, factor: 3}",
                                            "rope_parameters={rope_type: linear, factor: 3}"};
    shell_ok(TUNE "--set model.from=\"$MODELS/llama-linear\" --stop-after 1");
    for (int i = 0; i < COUNT_OF(spellings); i++) {
        shell_ok(TUNE "--set model.from=\"$MODELS/llama-yarn\" --stop-after 1 --set output=%d --set 'model.config.%s'",
                 i, spellings[i]);
        cr_expect(json_equal(run_metrics("run"), run_metrics(pool_format(test_pool(), "%d", i))), "%s", spellings[i]);
    }
    expect_exit(shell_run(TUNE "--set model.from=\"$MODELS/llama-linear\" --set model.config.rope_scaling=null"), 2,
                "rope_scaling was");
}

Test(models, keys_that_change_nothing_in_transformers_change_nothing)
{
    model_copy("llama-yarn", "m");
    shell_ok(KEY_ADD("\"rope_scaling\": {}, \"is_causal\": true, \"original_max_position_embeddings\": 16"));
    expect_logits("m", "llama-yarn");
}

Test(models, mistral_has_a_window_only_in_the_layers_that_say_so)
{
    const char *reply = "minx-generate %s --ids $(seq -s, 20) --max-tokens 2 --json";
    model_copy("mistral", "m");
    model_copy("mistral", "none");
    shell_ok(KEY_ADD("\"layer_types\": [\"full_attention\", \"full_attention\", \"full_attention\"]"));
    shell_ok("sed -i 's/window\": 5/window\": null/' none/config.json && minx-convert m exported --to hf");
    cr_expect_str_eq(shell_ok(reply, "exported").out, shell_ok(reply, "none").out);
    shell_ok("sed -i s/full_attention/sliding_attention/g m/config.json");
    expect_logits("m", "mistral");
}

Test(models, a_checkpoint_must_hold_just_the_tensors_of_the_config)
{
    shell_ok("minx-convert \"$MODELS/llama\" ours --to checkpoint");
    expect_exit(shell_run(TUNE "--set model.from=ours --set model.config.tie_word_embeddings=true"), 2,
                "ours holds the tensor lm_head.weight, for which the config has no place");
    expect_exit(shell_run(TUNE "--set model.from=ours --set model.config.num_hidden_layers=4"), 2,
                "ours lacks the tensor model.layers.3.");
}

Test(models, a_run_with_a_config_in_its_folder_is_still_a_run)
{
    const char *reply = shell_ok("minx-train recipe.yaml >&2 && minx-generate run --ids 1 --max-tokens 3 --json").out;
    shell_ok("cp \"$MODELS/llama/config.json\" run");
    cr_expect_str_eq(shell_ok("minx-generate run --ids 1 --max-tokens 3 --json").out, reply);
    shell_ok("cp \"$MODELS/llama/model.safetensors\" run");
    expect_exit(shell_run("minx-eval run --inputs \"$MODELS/llama/expected.safetensors\""), 0,
                "for the run, name run/checkpoints/step-00000010");
}

/* A run with a real tokenizer, whose own folder is then removed. */
static void chat_model_train(void)
{
    shell_ok("cp -r \"$FIXTURES/tokenizers/llama3\" words && chmod -R u+w words");
    text_put("words/chat_template.jinja",
             "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}");
    shell_ok("minx-train recipe.yaml --set tokenizer=words --set model.config.vocab_size=900 --stop-after 2 && mv "
             "words elsewhere");
}

Test(models, the_tokenizer_and_its_template_travel_with_the_weights)
{
    chat_model_train();
    shell_ok("minx-convert run hf --to hf && minx-convert hf ours --to checkpoint");
    const char *ids = shell_ok("minx-data tokenize elsewhere --file text.txt").out;
    cr_expect_str_eq(shell_ok("minx-data tokenize run --file text.txt").out, ids);
    cr_expect_str_eq(shell_ok("minx-data tokenize ours --file text.txt").out, ids);
    /* The template writes the first token that a plain prompt gets from the tokenizer, and there is only one. */
    cr_expect_str_eq(shell_ok("minx-generate ours --chat --system Add --prompt Two --max-tokens 3 --json").out,
                     shell_ok("minx-generate run --prompt 'system: Add\nuser: Two\n' --max-tokens 3 --json").out);
    expect_exit(shell_run("minx-train recipe.yaml --set model.config.vocab_size=900"), 2, "tokenizer was ");
    shell_ok("minx-train recipe.yaml --set model.config.vocab_size=900 --set tokenizer=elsewhere");
    shell_ok("echo >>ours/tokenizer.json");
    expect_exit(shell_run("minx-generate ours --prompt a"), 2, "tokenizer.json is damaged");
}

Test(models, any_listed_end_token_ends_a_reply)
{
    model_copy("mistral", "model");
    json_t *ids =
        json_at(json_parse_or_fail(shell_ok("minx-generate model --ids 1,2 --max-tokens 5 --json").out), "ids");
    text_put("model/generation_config.json",
             pool_format(test_pool(), "{\"eos_token_id\": [257, %d.0]}", (int)INTEGER_AT(ids, "0")));
    cr_expect_str_eq(shell_ok("minx-generate model --ids 1,2").out,
                     pool_format(test_pool(), "%d\n", (int)INTEGER_AT(ids, "0")));
    cr_expect(json_equal(
        json_at(json_parse_or_fail(shell_ok("minx-generate model --ids 1,2 --max-tokens 5 --ignore-eos --json").out),
                "ids"),
        ids));
    expect_exit(shell_run("minx-generate model --prompt a"), 2, "holds no tokenizer");
}

Test(models, a_text_has_the_loss_that_training_reports)
{
    shell_ok("head -c 150 text.txt >held.txt && printf x >>held.txt");
    json_t *run =
        json_parse_or_fail(shell_ok("minx-train recipe.yaml --json --set data.sources.text.validation=held.txt").out);
    /* Validation also counts the end token, so the texts differ by that one. */
    json_t *alone = json_parse_or_fail(shell_ok("minx-eval run --text held.txt --json").out);
    cr_expect(INTEGER_AT(alone, "tokens") == 150 && INTEGER_AT(alone, "length") == 40);
    cr_expect_float_eq(NUMBER_AT(alone, "loss"), NUMBER_AT(run, "val_loss"), 0.05);
    cr_expect_float_eq(NUMBER_AT(alone, "perplexity"), exp(NUMBER_AT(alone, "loss")), 1e-9);
    cr_expect(json_equal(
        json_parse_or_fail(shell_ok("mpirun -n 4 minx-eval run --text held.txt --json --tensor 1 --pipeline 2").out),
        alone));
}

Test(models, learned_positions_are_never_exceeded)
{
    json_t *reply = json_parse_or_fail(shell_ok("minx-generate \"$MODELS/gpt2\" --ids 1,2,3 --ignore-eos --json").out);
    cr_expect(json_array_size(json_at(reply, "ids")) == 38 && strcmp(TEXT_AT(reply, "finish_reason"), "length") == 0);
    expect_exit(shell_run("minx-generate \"$MODELS/gpt2\" --ids $(seq -s, 41)"), 2,
                "41 tokens and the model only 40 positions");
    expect_exit(shell_run(TUNE "--set model.from=\"$MODELS/gpt2\" --set curriculum.0.sequence_length=41"), 2,
                "at most the model's 40 positions");
}

Test(models, a_bad_model_is_named_and_nothing_is_written)
{
    static const struct {
        const char *family, *damage, *message;
    } cases[] = {
        {"llama", "truncate -s -10 m/model.safetensors", "m/model.safetensors"},
        {"llama", "rm m/config.json", "no config.json"},
        {"llama", "sed -i 's/\"mlp_bias\": true/\"mlp_bias\": false/' m/config.json",
         "_proj.bias, for which the config has no place"},
        {"llama", "sed -i 's/: 23/: 24/' m/config.json",
         "gate_proj.weight has the shape [23, 18], but the config asks for [24, 18]"},
        {"llama", "sed -i 's/embeddings\": false/embeddings\": true/' m/config.json", "lm_head.weight differs from"},
        {"qwen3", "sed -i 's/embeddings\": true/embeddings\": false/' m/config.json",
         "lacks the tensor lm_head.weight"},
        {"llama-linear", "sed -i s/linear/dynamic/ m/config.json", "m/config.json: rope_parameters.rope_type must be"},
        {"gpt2", "sed -i s/gelu_new/mish/ m/config.json", "activation_function must be"},
        {"gpt2", KEY_ADD("\"num_attention_heads\": 7"), "num_attention_heads is 7, but n_head is 3"},
        {"qwen2", KEY_ADD("\"is_causal\": false"), "is_causal is false"},
        {"llama-yarn", KEY_ADD("\"original_max_position_embeddings\": 8"), "is 8, but the RoPE scaling's is 16"},
        {"llama-yarn", KEY_ADD("\"rope_scaling\": {\"type\": \"linear\", \"factor\": 2}"), "would hide the rope_theta"},
        {"llama", "cp \"$MODELS/gpt2/model.safetensors\" m", "it has names such as transformer.h.0.attn"},
        {"mistral", "echo {} >m/tekken.json", "m/tekken.json is in"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        model_copy(cases[i].family, "m");
        shell_ok("%s", cases[i].damage);
        expect_exit(shell_run("minx-convert m out --to hf"), 2, cases[i].message);
        expect_exit(shell_run(TUNE "--set model.from=m"), 2, cases[i].message);
        shell_ok("rm -r m");
        cr_expect_str_eq(folder_listing("."), "recipe.yaml text.txt");
    }
    expect_exit(shell_run("minx-generate owner/name --ids 1"), 2, "HF_HUB_OFFLINE is set");
}

Test(models, an_existing_output_is_never_damaged)
{
    shell_ok("mkdir out empty && echo mine >out/notes");
    expect_exit(shell_run("minx-convert \"$MODELS/llama\" out --to hf"), 2, "already exists");
    expect_exit(shell_run("ulimit -f 8; minx-convert \"$MODELS/llama\" empty --to hf"), 1, "File too large");
    cr_expect(strcmp(folder_listing("."), "empty out recipe.yaml text.txt") == 0 &&
              strcmp(folder_listing("out"), "notes") == 0);
    shell_ok("minx-convert \"$MODELS/llama\" empty/ --to hf");
    const char *save = "minx-eval empty --inputs \"$MODELS/llama/expected.safetensors\" --save %s";
    expect_exit(shell_run(save, "empty/model.safetensors"), 2, "holds something other than logits");
    expect_exit(shell_run(save, "no/logits"), 2, "no is not a folder");
    for (int i = 0; i < 2; i++)
        shell_ok(save, "logits");
    expect_logits("empty", "llama");
}

Test(models, a_folder_with_only_hidden_files_is_filled_in_place)
{
    shell_ok("mkdir -p clone/.git && cd clone && minx-convert \"$MODELS/llama\" . --to checkpoint && LC_ALL=C ls -A "
             ">../seen");
    cr_expect_str_eq(text_get("seen").bytes, ".git\ngeneration_config.json\nmanifest.json\nrank-00000.h5\n");
    expect_logits("clone", "llama");
}
