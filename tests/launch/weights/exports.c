/* The EOS tokens, chat template and generation config of a run reach generation here and in its exports.
 * tests/peers/exports.py runs those exports in transformers. */
#include <stdlib.h>

#include "tests/launch/support/shell.h"

static void exports_enter(void)
{
    shell_enter();
    setenv("MODELS", MODELS, true);
}

TestSuite(exports, .init = exports_enter, .fini = suite_leave, .timeout = 600);

#define STEP "minx-train recipe.yaml --stop-after 1 "
#define WORDS STEP "--set model.config.vocab_size=640 --set tokenizer=\"$FIXTURES/tokenizers/llama3\" "
#define TUNE "rm -rf run && minx-train \"$MODELS/recipe.yaml\" --stop-after 1 --set model.from=base "

static json_t *generation_export(void)
{
    shell_ok("rm -rf out && minx-convert run out --to hf");
    return json_read_or_fail("out/generation_config.json");
}

static void expect_json(const json_t *value, const char *expected)
{
    const char *text = json_format(test_pool(), value, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
    cr_expect_str_eq(text, expected, "%s is not %s", text, expected);
}

Test(exports, the_token_that_ended_the_trained_turns_ends_replies)
{
    shell_ok("cp -r \"$FIXTURES/tokenizers/gpt2\" words && chmod -R u+w words");
    text_put("words/tokenizer_config.json",
             "{\"eos_token\": \"</s>\", \"additional_special_tokens\": [\"<|im_start|>\", \"<|im_end|>\"]}");
    text_put("chats.jsonl", "{\"messages\": [{\"role\": \"user\", \"content\": \"the work\"}, {\"role\": "
                            "\"assistant\", \"content\": \"of the\"}]}\n");
    text_put("chat.yaml",
             "output: run\ntokenizer: words\n"
             "model: {config: {model_type: llama, vocab_size: 453, hidden_size: 16, intermediate_size: 16, "
             "num_hidden_layers: 1, num_attention_heads: 1}}\n"
             "data: {chat_template: chatml, sources: {chats: {path: chats.jsonl}}}\n"
             "curriculum: [{steps: 60, sequence_length: 32, batch_size: 1, learning_rate: 3e-2}]\n");
    shell_ok("minx-train chat.yaml --threads 1");
    expect_json(json_at(generation_export(), "eos_token_id"), "[2,452]"); /* </s> and <|im_end|> */
    shell_ok("minx-convert run box --to container");
    for (const char *const *model = (const char *[]){"run", "out", "box", NULL}; *model; model++) {
        json_t *reply = json_parse_or_fail(shell_ok("minx-generate %s --chat --prompt 'the work' --json", *model).out);
        expect_json(json_at(reply, "text"), "\"of the\"");
        expect_json(json_at(reply, "finish_reason"), "\"stop\"");
    }
}

Test(exports, an_eos_token_in_the_recipe_ends_replies)
{
    shell_ok(STEP "--set output=plain");
    json_t *ids =
        json_at(json_parse_or_fail(shell_ok("minx-generate plain --prompt a --max-tokens 4 --json").out), "ids");
    int first = (int)INTEGER_AT(ids, "0");
    cr_assert_eq(json_array_size(ids), 4);
    shell_ok(STEP "--set model.config.eos_token_id=%d", first);
    expect_json(json_at(generation_export(), "eos_token_id"), pool_format(test_pool(), "[%d,256]", first));
    for (int i = 0; i < 2; i++)
        expect_json(
            json_at(json_parse_or_fail(shell_ok("minx-generate %s --prompt a --json", i ? "out" : "run").out), "ids"),
            pool_format(test_pool(), "[%d]", first));
}

Test(exports, eos_ids_from_another_tokenizers_config_are_dropped)
{
    expect_exit(shell_run(WORDS
                          "--set 'model.config.architectures=[LlamaForCausalLM]' --set model.config.pad_token_id=700 "
                          "--set 'model.config.eos_token_id=[0, 40]'"),
                0, "eos_token_id 40 belongs to another tokenizer");
    expect_json(generation_export(), "{\"bos_token_id\":1,\"eos_token_id\":[0,2]}");
    cr_expect(json_is_null(json_at(json_read_or_fail("out/config.json"), "pad_token_id")));
}

Test(exports, another_tokenizer_keeps_the_models_settings_but_for_ids_that_change_their_meaning)
{
    shell_ok(WORDS "&& minx-convert run base --to hf");
    const char *settings = "{\"eos_token_id\":[2,0,300],\"suppress_tokens\":[300],\"temperature\":0.5}";
    text_put("base/generation_config.json", settings);
    shell_ok(TUNE "--set tokenizer=\"$FIXTURES/tokenizers/llama3\"");
    expect_json(generation_export(),
                "{\"bos_token_id\":1,\"eos_token_id\":[2,0,300],\"suppress_tokens\":[300],\"temperature\":0.5}");
    shell_ok(TUNE "--set tokenizer=\"$FIXTURES/tokenizers/llama2\"");
    expect_json(generation_export(), "{\"bos_token_id\":1,\"eos_token_id\":[2,0],\"temperature\":0.5}");
    shell_ok(TUNE "--set tokenizer=bytes");
    expect_json(generation_export(), "{\"eos_token_id\":256,\"temperature\":0.5}");

    shell_ok(TUNE "--set model.config.eos_token_id=7");
    expect_json(json_at(generation_export(), "eos_token_id"), "[7,2]");
    shell_ok(TUNE "&& minx-train run/recipe.resolved.yaml --stop-after 2");
    expect_json(generation_export(), settings);
}

Test(exports, a_run_with_the_byte_tokenizer_keeps_its_chat_template)
{
    text_put("chat.jinja", "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}");
    shell_ok(STEP "--set data.chat_template=chat.jinja && minx-convert run out --to hf && cmp chat.jinja "
                  "out/chat_template.jinja");
    cr_expect_str_eq(shell_ok("minx-generate run --chat --prompt Two --max-tokens 3 --json").out,
                     shell_ok("minx-generate run --prompt 'user: Two\n' --max-tokens 3 --json").out);
}

Test(exports, a_t5_names_its_start_token_and_ends_each_prompt)
{
    shell_ok("minx-train \"$MODELS/pairs.yaml\" --stop-after 1 --set model.from=\"$MODELS/t5\" --set "
             "model.config.decoder_start_token_id=5");
    cr_expect_eq(INTEGER_AT(generation_export(), "decoder_start_token_id"), 5);
    cr_expect_eq(
        INTEGER_AT(json_parse_or_fail(shell_ok("minx-data tokenize out --file text.txt --json").out), "suffix_token"),
        256);
    cr_expect_str_eq(shell_ok("minx-generate out --prompt Two --max-tokens 3 --json").out,
                     shell_ok("minx-generate run --prompt Two --max-tokens 3 --json").out);
}

Test(exports, an_export_turns_the_load_balancing_loss_off)
{
    cr_assert(json_is_true(json_at(json_read_or_fail(MODELS "/mixtral-balanced/config.json"), "output_router_logits")));
    shell_ok("minx-convert \"$MODELS/mixtral-balanced\" out --to hf");
    cr_expect(json_is_false(json_at(json_read_or_fail("out/config.json"), "output_router_logits")));
}
