/* A model whose encoder reads the prompt, through the programs. */
#include <stdlib.h>

#include "core/buffer.h"
#include "tests/launch/support/test_server.h"

static void t5_enter(void)
{
    shell_enter();
    setenv("MODELS", SOURCE_FOLDER "/tests/fixtures/models", true);
}

TestSuite(t5, .init = t5_enter, .fini = suite_leave, .timeout = 600);

#define TUNE "minx-train \"$MODELS/pairs.yaml\" "
#define PROBE(folder) "minx-eval m --inputs \"$MODELS/" folder "/expected.safetensors\""

static void model_copy(const char *name)
{
    shell_ok("rm -rf m && cp -r \"$MODELS/%s\" m && chmod -R u+w m", name);
}

/* Stores a tensor of the copied model under `name` too, or if it `moves` under that alone. */
static void tensor_alias(const char *original, const char *name, bool moves)
{
    Text old = text_get("m/model.safetensors");
    int64_t size = *(const int64_t *)old.bytes;
    json_t *header = json_own(test_pool(), json_loadb(old.bytes + 8, (size_t)size, 0, NULL));
    Text values = text_slice(old, 8 + size, old.size);
    json_t *entry = json_deep_copy(json_object_get(header, original));
    Text added = text_slice(values, INTEGER_AT(entry, "data_offsets.0"),
                            INTEGER_AT(entry, moves ? "data_offsets.0" : "data_offsets.1"));
    if (moves)
        json_object_del(header, original);
    else
        json_object_set_new(entry, "data_offsets",
                            json_pack("[I,I]", (json_int_t)values.size, (json_int_t)values.size + added.size));
    json_object_set_new(header, name, entry);
    Text described = text_of(json_format(test_pool(), header, 0));
    Buffer file = {0};
    buffer_append(&file, (Text){(char *)&described.size, 8});
    buffer_append(&file, described);
    buffer_append(&file, values);
    buffer_append(&file, added);
    bytes_put("m/model.safetensors", file.bytes, file.size);
    free(file.bytes);
}

Test(t5, the_embedding_may_be_stored_under_any_or_all_of_its_names)
{
    model_copy("t5");
    tensor_alias("shared.weight", "decoder.embed_tokens.weight", true);
    shell_ok(PROBE("t5"));
    tensor_alias("decoder.embed_tokens.weight", "shared.weight", false);
    tensor_alias("shared.weight", "encoder.embed_tokens.weight", false);
    tensor_alias("shared.weight", "lm_head.weight", false);
    tensor_alias("decoder.final_layer_norm.weight",
                 "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight", false);
    shell_ok(PROBE("t5"));
    model_copy("flan-t5");
    tensor_alias("lm_head.weight", "encoder.embed_tokens.weight", false);
    expect_exit(shell_run(PROBE("flan-t5")), 2, "encoder.embed_tokens.weight differs from shared.weight");
}

static bool export_is_tied(const char *folder)
{
    shell_ok("minx-convert m %s --to hf", folder);
    return json_is_true(
        json_at(json_read_or_fail(path_join(test_pool(), folder, "config.json")), "tie_word_embeddings"));
}

Test(t5, a_head_of_its_own_is_found_in_the_spellings_of_transformers_4_and_5)
{
    model_copy("flan-t5");
    EXPECT_CONTAINS(text_get("m/config.json").bytes, "\"tie_word_embeddings\": true");
    cr_expect(!export_is_tied("five"));
    shell_ok(
        "sed -i '/scale_decoder\\|dense_act\\|is_gated/d; /tie_word/s/true/false/' m/config.json && " PROBE("flan-t5"));
    cr_expect(!export_is_tied("four"));
    shell_ok("diff -r four five");

    model_copy("t5");
    shell_ok("sed -i '/scale_decoder/s/true/false/' m/config.json");
    cr_expect(export_is_tied("unscaled"));
    expect_exit(shell_run(PROBE("t5")), 1, "more than the --tolerance");
}

Test(t5, what_it_cannot_take_is_refused)
{
    static const char *const cases[][2] = {
        {TUNE "--set model.config.feed_forward_proj=gated-tanh --set model.config.dense_act_fn=null",
         "feed_forward_proj must be"},
        {TUNE "--set model.config.relative_attention_max_distance=5", "to exceed half"},
        {TUNE "--set model.config.decoder_start_token_id=259", "must be below vocab_size"},
        {TUNE "--set model.from=\"$MODELS/llama\"", "encoder_length needs a model whose encoder"},
        {"minx-train \"$MODELS/recipe.yaml\" --set model.from=m", "text.txt:1: this model's encoder reads a prompt"},
        {"minx-eval m --inputs \"$MODELS/llama/expected.safetensors\"", "lacks the tensor decoder_input_ids"},
        {"minx-eval \"$MODELS/llama\" --inputs m/expected.safetensors", "holds decoder_input_ids"},
    };
    model_copy("t5");
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_exit(shell_run("%s", cases[i][0]), 2, cases[i][1]);
}

Test(t5, a_run_with_dropout_resumes_on_other_ranks_but_not_with_another_encoder_length)
{
    const char *tune =
        TUNE "--set model.config.dropout_rate=0.1 --set data.sources.pairs.validation=0.2 --set eval.every=5";
    shell_ok("%s --set output=unbroken && %s --stop-after 4", tune, tune);
    expect_exit(shell_run("%s --set curriculum.0.encoder_length=40", tune), 2, "curriculum[0].encoder_length");
    shell_ok("mpirun -n 4 %s --set parallel.tensor=2 --set parallel.pipeline=2", tune);
    cr_expect(json_equal(run_metrics("run"), run_metrics("unbroken")));
    cr_expect_gt(NUMBER_AT(run_metrics("run"), "9.val_loss"), 0.0);
    cr_expect_str_eq(TEXT_AT(json_parse_or_fail(shell_ok("minx-audit replay run --json").out), "verdict"), "identical");
}

/* Trains "run", with a tokenizer that puts a space before each text, until it knows two answers by heart. */
static void answers_teach(void)
{
    shell_ok("mkdir words && cp \"$FIXTURES/tokenizers/t5/tokenizer.json\" words");
    text_put("words/tokenizer_config.json", quoted("{'eos_token': '</s>', 'clean_up_tokenization_spaces': true}"));
    text_put("pairs.jsonl", quoted("{'prompt': 'one', 'completion': 'the first'}\n"
                                   "{'prompt': 'two and more', 'completion': 'a second .'}\n"));
    text_put("teach.yaml", "{output: run, tokenizer: words,"
                           " model: {config: {model_type: t5, vocab_size: 1024, d_model: 32, d_kv: 8, d_ff: 32, "
                           "num_heads: 2, num_layers: 1, dropout_rate: 0}},"
                           " data: {sources: {s: {path: pairs.jsonl}}}, curriculum: [{steps: 80, sequence_length: 24, "
                           "batch_size: 1, learning_rate: 2e-2}]}");
    shell_ok("minx-train teach.yaml --threads 1");
}

Test(t5, it_answers_as_it_was_taught)
{
    answers_teach();
    EXPECT_CONTAINS(shell_ok("minx-data batch teach.yaml --step 1").out,
                    "two and more⟦</s>⟧\n  decoder: ⟦<pad>⟧« a second .⟦</s>⟧»\n");
    json_t *reply = json_parse_or_fail(shell_ok("minx-generate run --prompt 'two and more' --json").out);
    cr_expect_str_eq(TEXT_AT(reply, "text"), "a second.");
    cr_expect_str_eq(TEXT_AT(reply, "finish_reason"), "stop");
    cr_expect_str_eq(shell_ok("mpirun -n 2 minx-generate run --prompt one --pipeline 2").out, "the first\n");
    expect_exit(shell_run("minx-eval run --text text.txt"), 2, "this model's encoder reads a prompt");

    server_start(0, "run --max-context 32");
    json_t *ids = json_at(post_json("/tokenize", "{'prompt': 'two and more'}"), "tokens");
    cr_expect_eq(json_integer_value(json_array_get(ids, json_array_size(ids) - 1)), 1, "the end token");
    json_t *answer =
        post_json(COMPLETIONS_ROUTE, pool_format(test_pool(), "{'prompt': %s, 'temperature': 0, 'max_tokens': 31}",
                                                 json_format(test_pool(), ids, 0)));
    cr_expect_str_eq(TEXT_AT(answer, "choices.0.text"), "a second.");
    cr_expect_eq(INTEGER_AT(answer, "usage.prompt_tokens"), (json_int_t)json_array_size(ids));
    cr_expect_eq(INTEGER_AT(answer, "usage.completion_tokens"), (json_int_t)json_array_size(json_at(reply, "ids")));
    json_t *both =
        stream_join_choices(post_stream(COMPLETIONS_ROUTE, "{'prompt': ['one', 'two and more'], 'temperature': 0}"));
    cr_expect_str_eq(TEXT_AT(both, "0.text"), "the first");
    cr_expect_str_eq(TEXT_AT(both, "1.text"), "a second.");
    /* The space is a token of its own, and is held back until it is known that no punctuation follows. */
    int before_mark = (int)json_array_size(json_at(reply, "ids")) - 2;
    const char *cut =
        pool_format(test_pool(), "{'prompt': 'two and more', 'temperature': 0, 'max_tokens': %d}", before_mark);
    cr_expect_str_eq(TEXT_AT(stream_join_choices(post_stream(COMPLETIONS_ROUTE, cut)), "0.text"), "a second ");
    cr_expect_str_eq(shell_ok("minx-generate run --prompt 'two and more' --max-tokens %d", before_mark).out,
                     "a second \n");
    expect_api_error(server_post(COMPLETIONS_ROUTE, "{'prompt': 'one', 'echo': true}"), 400, "echo has no meaning");
    expect_api_error(server_post(COMPLETIONS_ROUTE, "{'prompt': 'one', 'max_tokens': 32}"), 400,
                     "maximum context length");
    const char *overlong = "one";
    for (int i = 0; i < 32; i++)
        overlong = pool_format(test_pool(), "%s one", overlong);
    expect_api_error(server_post(COMPLETIONS_ROUTE, pool_format(test_pool(), "{'prompt': '%s'}", overlong)), 400,
                     "maximum context length");
    expect_api_error(server_post(CHAT_ROUTE, "{'messages': [{'role': 'user', 'content': 'one'}]}"), 400,
                     "use /v1/completions");
    server_stop();
}
