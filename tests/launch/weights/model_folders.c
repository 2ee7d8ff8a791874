/* A model's folder means here what it means to transformers, or is refused by name. */
#include <math.h>
#include <stdlib.h>

#include "tests/launch/support/shell.h"

static void folders_enter(void)
{
    shell_enter();
    setenv("MODELS", MODELS, true);
    setenv("HF_HUB_OFFLINE", "1", true);
    setenv("HF_HOME", "cache", true);
}

TestSuite(model_folders, .init = folders_enter, .fini = suite_leave, .timeout = 600);

#define TUNE "minx-train \"$MODELS/recipe.yaml\" "
#define COMMIT "0123456789abcdef0123456789abcdef01234567"

static void model_copy(const char *family, const char *folder)
{
    shell_ok("cp -r \"$MODELS/%s\" %s && chmod -R u+w %s", family, folder, folder);
}

/* `changes` is a JSON object. */
static void config_change(const char *path, const char *changes)
{
    json_t *config = json_read_or_fail(path);
    json_object_update(config, json_parse_or_fail(changes));
    text_put(path, json_format(test_pool(), config, JSON_INDENT(1)));
}

/* Returns the bytes of a tensor within the content of a safetensors file. */
static Text tensor_bytes_find(Text file, const char *name)
{
    int64_t size = 0;
    memcpy(&size, file.bytes, sizeof size);
    json_t *entry =
        json_object_get(json_parse_or_fail(pool_strndup(test_pool(), file.bytes + sizeof size, (size_t)size)), name);
    cr_assert(entry, "%s", name);
    int64_t first = INTEGER_AT(entry, "data_offsets.0");
    return (Text){file.bytes + sizeof size + size + first, INTEGER_AT(entry, "data_offsets.1") - first};
}

static void last_element_change(const char *path, const char *name)
{
    Text file = text_get(path);
    Text tensor = tensor_bytes_find(file, name);
    tensor.bytes[tensor.size - 2] ^= 1;
    bytes_put(path, file.bytes, file.size);
}

Test(model_folders, a_tied_head_is_dropped_only_if_all_of_it_is_a_copy)
{
    shell_ok("minx-train recipe.yaml --set model.config.tie_word_embeddings=false --stop-after 1 && minx-convert run m "
             "--to hf");
    config_change("m/config.json", "{\"tie_word_embeddings\": true}");
    Text file = text_get("m/model.safetensors");
    Text head = tensor_bytes_find(file, "lm_head.weight");
    memcpy(head.bytes, tensor_bytes_find(file, "model.embed_tokens.weight").bytes, (size_t)head.size);
    bytes_put("m/model.safetensors", file.bytes, file.size);
    shell_ok("minx-generate m --ids 1 --max-tokens 1");
    last_element_change("m/model.safetensors", "lm_head.weight");
    expect_exit(shell_run("minx-generate m --ids 1"), 2, "lm_head.weight differs from model.embed_tokens.weight");
}

Test(model_folders, a_moved_starting_model_is_known_by_all_of_its_weights)
{
    model_copy("qwen3", "start");
    const char *frozen = TUNE "--set 'model.freeze=[model.norm.weight]'";
    shell_ok("%s --set model.from=start --stop-after 1 && mv start moved && cp -r moved other", frozen);
    last_element_change("other/model.safetensors", "model.embed_tokens.weight");
    expect_exit(shell_run("%s --set model.from=other --stop-after 2", frozen), 2, "model.from was ");
    shell_ok("%s --set model.from=moved --stop-after 2", frozen);

    model_copy("vit", "vit");
    const char *relabelled = "minx-train \"$MODELS/classes.yaml\" --set output=new-head "
                             "--set 'model.config.id2label=[red, green, blue, grey, pink, teal, plum]'";
    shell_ok("%s --set model.from=vit --stop-after 1 && mv vit vit-moved", relabelled);
    shell_ok("%s --set model.from=vit-moved --stop-after 2", relabelled);
}

static int64_t kv_heads_of(const char *config)
{
    shell_ok("rm -rf run && minx-train recipe.yaml --stop-after 1 %s", config);
    return INTEGER_AT(json_read_or_fail("run/checkpoints/step-00000001/manifest.json"), "config.num_key_value_heads");
}

Test(model_folders, a_config_without_kv_heads_has_the_default_of_transformers)
{
    static const struct {
        const char *type, *more;
        int64_t kv_heads;
    } cases[] = {{"llama", "", 64},
                 {"mistral", "", 8},
                 {"mixtral", "", 8},
                 {"qwen2", "", 32},
                 {"qwen3", "", 32},
                 {"minimax_m2", ", \"num_local_experts\": 8", 8},
                 {"mistral", ", \"num_key_value_heads\": null", 64}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put("config.json",
                 pool_format(test_pool(),
                             "{\"model_type\": \"%s\", \"vocab_size\": 257, \"hidden_size\": 64, \"head_dim\": 2, "
                             "\"intermediate_size\": 64, \"num_hidden_layers\": 1, \"num_attention_heads\": 64%s}",
                             cases[i].type, cases[i].more));
        cr_expect_eq(kv_heads_of("--set model.config=config.json"), cases[i].kv_heads, "%s", cases[i].type);
    }
    shell_ok(
        "sed -i '/num_key_value_heads/d; s/llama/mistral/; s/heads: 6/heads: 16/; s/size: 12/size: 32/' recipe.yaml");
    cr_expect_eq(kv_heads_of(""), 16);
}

Test(model_folders, numbers_that_only_python_writes_fail_only_the_key_that_needs_them)
{
    model_copy("llama", "m");
    const char *before = shell_ok("minx-generate m --ids 1 --max-tokens 3").out;
    shell_ok("sed -i '1a \"limits\": [-Infinity, Infinity, NaN, \"\\\\\"NaN\"],' m/config.json");
    cr_expect_str_eq(shell_ok("minx-generate m --ids 1 --max-tokens 3").out, before);
    shell_ok("sed -i 's/\"rms_norm_eps\": [^,]*/\"rms_norm_eps\": NaN/' m/config.json");
    expect_exit(shell_run("minx-generate m --ids 1"), 2, "rms_norm_eps must be");
}

Test(model_folders, settings_for_generation_come_from_the_config_only_where_their_own_file_is_absent)
{
    model_copy("llama", "m");
    config_change("m/config.json", "{\"repetition_penalty\": 1.5, \"bad_words_ids\": [[7]]}");
    shell_ok("minx-convert m old --to hf && echo '{}' >m/generation_config.json && minx-convert m new --to hf");
    cr_expect_eq(NUMBER_AT(json_read_or_fail("old/generation_config.json"), "repetition_penalty"), 1.5);
    cr_expect_eq(INTEGER_AT(json_read_or_fail("old/generation_config.json"), "bad_words_ids.0.0"), 7);
    cr_expect_null(json_object_get(json_read_or_fail("new/generation_config.json"), "repetition_penalty"));
}

Test(model_folders, a_dry_run_refuses_the_weights_and_the_output_that_the_run_would)
{
    static const char *const cases[][2] = {
        {"model.from=m --set model.config.vocab_size=300", "but the config asks for [300, "},
        {"model.from=ours --set model.config.vocab_size=300", "but the config asks for [300, "},
        {"model.from=m --set model.config.num_hidden_layers=1", "for which the config has no place"},
        {"model.from=bare", "holds no weights"},
        {"model.from=m --set output=text.txt/run", "Not a directory"},
    };
    model_copy("llama", "m");
    shell_ok("minx-convert m ours --to checkpoint && mkdir bare && cp m/config.json bare");
    for (int i = 0; i < COUNT_OF(cases); i++)
        for (int dry = 0; dry < 2; dry++)
            expect_exit(shell_run(TUNE "--set %s %s", cases[i][0], dry ? "--dry-run" : ""), 2, cases[i][1]);
    shell_ok(TUNE "--set model.from=bare --dry-run --hardware h100");

    /* Weights that are still on the hub are known by their config. */
    text_put("cache/hub/models--owner--model/snapshots/" COMMIT "/config.json", text_get("m/config.json").bytes);
    shell_ok(TUNE "--set model.from=owner/model@" COMMIT " --set tokenizer=bytes --dry-run");
    expect_exit(shell_run(TUNE "--set model.from=owner/model@" COMMIT
                               " --set tokenizer=bytes --dry-run --set model.config.vocab_size=300"),
                2, "but the config asks for [300, ");
}

Test(model_folders, a_prompt_gets_the_token_that_its_tokenizer_puts_after_a_text)
{
    shell_ok("mkdir words && cp \"$FIXTURES/tokenizers/llama2-model/tokenizer.model\" words && printf the >prompt.txt");
    text_put("words/tokenizer_config.json",
             "{\"tokenizer_class\": \"LlamaTokenizer\", \"add_bos_token\": true, \"add_eos_token\": true}");
    shell_ok("minx-train recipe.yaml --stop-after 1 --set tokenizer=words --set model.config.vocab_size=640");
    int word =
        (int)INTEGER_AT(json_parse_or_fail(shell_ok("minx-data tokenize run --file prompt.txt --json").out), "ids.0");
    cr_expect_str_eq(shell_ok("minx-generate run --prompt the --max-tokens 2 --json").out,
                     shell_ok("minx-generate run --ids 1,%d,2 --max-tokens 2 --json", word).out);
}

/* Turns the fixture's classifier into one with a single label, 21 weights of 0 and a bias of 1, so that its logit is
 * 1. */
static void classifier_shrink(const char *path)
{
    Text file = text_get(path);
    Text bias = tensor_bytes_find(file, "classifier.bias");
    Text body = {bias.bytes, file.bytes + file.size - bias.bytes};
    json_t *header = json_parse_or_fail(
        pool_strndup(test_pool(), file.bytes + sizeof(int64_t), (size_t)(body.bytes - file.bytes) - sizeof(int64_t)));
    json_object_update(
        header, json_parse_or_fail(
                    "{\"classifier.bias\": {\"dtype\": \"BF16\", \"shape\": [1], \"data_offsets\": [0, 2]},"
                    "\"classifier.weight\": {\"dtype\": \"BF16\", \"shape\": [1, 21], \"data_offsets\": [2, 44]},"
                    "\"classifier.unused\": {\"dtype\": \"BF16\", \"shape\": [44], \"data_offsets\": [44, 132]}}"));
    const uint16_t bias_and_weights[1 + 21] = {0x3f80}; /* 1.0 in bf16, and then zeros */
    memcpy(body.bytes, bias_and_weights, sizeof bias_and_weights);
    const char *text = json_format(test_pool(), header, JSON_COMPACT);
    int64_t size = (int64_t)strlen(text);
    char *bytes = POOL_NEW(test_pool(), char, (int64_t)sizeof size + size + body.size);
    char *end = mempcpy(stpcpy(mempcpy(bytes, &size, sizeof size), text), body.bytes, (size_t)body.size);
    bytes_put(path, bytes, end - bytes);
}

Test(model_folders, a_classifier_with_one_label_scores_it_by_a_sigmoid_and_is_not_trained)
{
    model_copy("vit", "m");
    config_change("m/config.json", "{\"id2label\": {\"0\": \"red\"}}");
    classifier_shrink("m/model.safetensors");
    json_t *answer = json_parse_or_fail(shell_ok("minx-generate m --image \"$MODELS/pictures/red/1.png\" --json").out);
    cr_expect_float_eq(NUMBER_AT(answer, "images.0.labels.0.score"), 1 / (1 + exp(-1)), 1e-6);
    expect_exit(shell_run("minx-train \"$MODELS/classes.yaml\" --set model.from=m --set "
                          "data.sources.tints.path=\"$MODELS/pictures/red\""),
                2, "has one label");
}
