/* Detokenization, stop strings and logprobs in minx-serve, with a model that is built to generate fixed scripts. */
#include <math.h>

#include "core/buffer.h"
#include "data/tokenizers/tokenizer.h"
#include "tests/launch/support/test_server.h"

enum { HIDDEN_SIZE = 32, VOCAB_SIZE = 553 };

/* The model follows each token with the next in its row. <0x61> is the byte of "a". */
static const char *const scripts[][9] = {
    {"<0x61>", "<0xE2>", "<0x82>", "<0xAC>", "<0xF0>", "<0x9F>", "</s>"},
    {"<0x62>", "<0x6F>", "<0x45>", "ND", "!x", "<0x7A>", "</s>"},
    {"<0x63>", "EN", "</s>"},
    {"<0x64>", "<0x70>", "<unk>", "<0x71>", "</s>", "<0x72>", "<0x72>"},
    {"<0x01>", "▁t", "<s>", "<0x75>", "<0x76>", "</s>"},
};

/* The token of a byte, in Llama 2's vocabulary. */
#define BYTE(character) (3 + (character))

/* The first always has a logit of minus infinity. After the second, a logit overflows. */
enum { IMPOSSIBLE = BYTE('y'), POISON = BYTE('f') };

typedef struct {
    float embedding[VOCAB_SIZE][HIDDEN_SIZE], head[VOCAB_SIZE][HIDDEN_SIZE], ones[HIDDEN_SIZE],
        zeros[HIDDEN_SIZE][HIDDEN_SIZE];
} ScriptedWeights;

/* The one layer adds nothing, so each token that has an axis of its own picks its successor through the head. */
static void weights_script(ScriptedWeights *weights)
{
    Tokenizer tokenizer;
    int axis = 0;
    ASSERT_OK(tokenizer_open(test_pool(), "scripted", &tokenizer, test_error()));
    for (int row = 0; row < COUNT_OF(scripts); row++) {
        for (const char *const *token = scripts[row]; token[1]; token++) {
            weights->embedding[tokenizer_token_to_id(&tokenizer, token[0])][axis] = 1.0f;
            weights->head[tokenizer_token_to_id(&tokenizer, token[1])][axis] = 10.0f;
            weights->head[IMPOSSIBLE][axis] = -3e38f;
            axis++;
        }
    }
    weights->embedding[POISON][axis] = 1.0f;
    weights->head[POISON][axis] = 3e38f;
    for (int i = 0; i < HIDDEN_SIZE; i++)
        weights->ones[i] = 1.0f;
}

typedef struct {
    const char *name;
    const void *values;
    int rows; /* 1 for a vector */
} StoredTensor;

static void safetensors_write(const char *path, const StoredTensor *tensors, int count)
{
    json_t *header = json_own(test_pool(), json_object());
    Buffer values = {0};
    for (int i = 0; i < count; i++) {
        int rows = tensors[i].rows;
        json_t *shape = rows == 1 ? json_pack("[i]", HIDDEN_SIZE) : json_pack("[i,i]", rows, HIDDEN_SIZE);
        json_int_t first = values.size;
        buffer_append(&values, (Text){(char *)tensors[i].values, rows * HIDDEN_SIZE * (int64_t)sizeof(float)});
        json_t *entry = json_pack("{s:s,s:o,s:[I,I]}", "dtype", "F32", "shape", shape, "data_offsets", first,
                                  (json_int_t)values.size);
        json_object_set_new(header, tensors[i].name, entry);
    }
    Text text = text_of(json_format(test_pool(), header, 0));
    Buffer file = {0};
    BUFFER_PUSH(&file, int64_t, text.size);
    buffer_append(&file, text);
    buffer_append(&file, buffer_text(&values));
    bytes_put(path, file.bytes, file.size);
    free(values.bytes);
    free(file.bytes);
}

static void weights_write(const ScriptedWeights *weights)
{
    const StoredTensor tensors[] = {
        {"model.embed_tokens.weight", weights->embedding, VOCAB_SIZE},
        {"lm_head.weight", weights->head, VOCAB_SIZE},
        {"model.norm.weight", weights->ones, 1},
        {"model.layers.0.input_layernorm.weight", weights->ones, 1},
        {"model.layers.0.post_attention_layernorm.weight", weights->ones, 1},
        {"model.layers.0.self_attn.q_proj.weight", weights->zeros, HIDDEN_SIZE},
        {"model.layers.0.self_attn.k_proj.weight", weights->zeros, HIDDEN_SIZE},
        {"model.layers.0.self_attn.v_proj.weight", weights->zeros, HIDDEN_SIZE},
        {"model.layers.0.self_attn.o_proj.weight", weights->zeros, HIDDEN_SIZE},
        {"model.layers.0.mlp.gate_proj.weight", weights->zeros, HIDDEN_SIZE},
        {"model.layers.0.mlp.up_proj.weight", weights->zeros, HIDDEN_SIZE},
        {"model.layers.0.mlp.down_proj.weight", weights->zeros, HIDDEN_SIZE},
    };
    safetensors_write("scripted/model.safetensors", tensors, COUNT_OF(tensors));
}

static void scripted_enter(void)
{
    shell_enter();
    shell_ok("cp -r \"$FIXTURES/tokenizers/llama2\" scripted");
    text_put(
        "scripted/tokenizer_config.json",
        quoted("{'tokenizer_class': 'PreTrainedTokenizerFast', 'eos_token': '</s>', 'added_tokens_decoder': {"
               "'550': {'content': 'ND', 'normalized': false}, '551': {'content': '!x', 'normalized': false},"
               "'552': {'content': 'EN', 'normalized': false}}, 'chat_template': '<s>{{ messages[0].content }}'}"));
    text_put("scripted/config.json",
             quoted("{'model_type': 'llama', 'vocab_size': %d, 'hidden_size': %d, 'intermediate_size': %d, "
                    "'num_hidden_layers': 1, 'num_attention_heads': 1, 'max_position_embeddings': 64}",
                    VOCAB_SIZE, HIDDEN_SIZE, HIDDEN_SIZE));
    text_put("scripted/generation_config.json", quoted("{'eos_token_id': [2, 0]}"));
    ScriptedWeights *weights = POOL_NEW(test_pool(), ScriptedWeights, 1);
    weights_script(weights);
    weights_write(weights);
    server_start(0, "scripted");
}

static void scripted_leave(void)
{
    server_stop();
    suite_leave();
}

TestSuite(serve_text, .init = scripted_enter, .fini = scripted_leave, .timeout = 600);

/* Completes a prompt of one byte, streamed and not. A stream cannot take back what it has sent, so equal text shows
 * that nothing leaked. */
static void expect_output(char first, const char *fields, const char *text, const char *finish)
{
    const char *body = quoted("{'prompt': [%d]%s}", BYTE(first), fields);
    json_t *choices = json_at(post_json(COMPLETIONS_ROUTE, body), "choices");
    cr_expect_str_eq(TEXT_AT(choices, "0.text"), text, "%s gave '%s'", body, TEXT_AT(choices, "0.text"));
    cr_expect_str_eq(TEXT_AT(choices, "0.finish_reason"), finish, "%s", body);
    expect_json_equal(stream_join_choices(post_stream(COMPLETIONS_ROUTE, body)), choices);
}

Test(serve_text, a_character_may_span_tokens_and_an_output_may_end_inside_one)
{
    expect_output('a', ", 'max_tokens': 3", "€", "length");
    expect_output('a', ", 'max_tokens': 2", "\uFFFD", "length");
    expect_output('a', "", "€\uFFFD", "stop");
    json_t *response = post_json(COMPLETIONS_ROUTE, quoted("{'prompt': [%d], 'logprobs': 0}", BYTE('a')));
    json_t *logprobs = json_at(response, "choices.0.logprobs");
    cr_expect_str_eq(TEXT_AT(logprobs, "tokens.0"), "bytes:\\xe2");
    cr_expect_str_eq(TEXT_AT(logprobs, "tokens.5"), "</s>");
    EXPECT_JSON(json_at(logprobs, "text_offset"), "[0, 0, 0, 1, 1, 1]");
}

Test(serve_text, no_part_of_a_stop_leaks_and_held_text_is_released)
{
    expect_output('b', "", "oEND!xz", "stop");
    expect_output('b', ", 'stop': 'END!'", "o", "stop");
    expect_output('b', ", 'stop': 'END!', 'max_tokens': 4", "o", "stop");
    expect_output('b', ", 'stop': 'END!', 'max_tokens': 3", "oEND", "length");
    expect_output('b', ", 'stop': ['', 'END?']", "oEND!xz", "stop");
    expect_output('b', ", 'stop': ['x', 'D!']", "oEN", "stop");
    expect_output('b', ", 'stop': ['b', 'bo', 'z'], 'echo': true", "boEND!x", "stop");
    expect_output('c', ", 'stop': 'END!'", "EN", "stop");
    expect_output('a', ", 'stop': '€'", "", "stop");
    /* A stream has sent a token's offset before it knows of the stop. */
    json_t *response =
        post_json(COMPLETIONS_ROUTE, quoted("{'prompt': [%d], 'stop': 'END!', 'logprobs': 0}", BYTE('b')));
    EXPECT_JSON(json_at(response, "choices.0.logprobs.text_offset"), "[0, 1, 2, 4]");
}

Test(serve_text, a_stop_may_name_a_special_token_but_only_whole)
{
    expect_output(1, "", " tuv", "stop");
    expect_output(1, ", 'stop': '<s>'", " t", "stop");
    expect_output(1, ", 'stop': 't<s>u'", " ", "stop");
    expect_output(1, ", 'stop': '<s>uv'", " t", "stop");
    expect_output(1, ", 'stop': 'v</s>'", " tu", "stop");
    expect_output(1, ", 'stop': 'tu'", " ", "stop");
    expect_output(1, ", 'stop': ['<', 's', 's>u', '<s>x']", " tuv", "stop");
    expect_output('d', ", 'ignore_eos': true, 'stop': '</s>'", "pq", "stop");
}

Test(serve_text, a_chat_s_output_loses_the_space_that_a_completion_keeps)
{
    const char *chat = "{'messages': [{'role': 'user', 'content': '\\u0001'}]";
    json_t *choices = json_at(post_json(CHAT_ROUTE, quoted("%s}", chat)), "choices");
    cr_expect_str_eq(TEXT_AT(choices, "0.message.content"), "tuv");
    expect_json_equal(stream_join_choices(post_stream(CHAT_ROUTE, quoted("%s}", chat))), choices);
    json_t *continued = post_json(CHAT_ROUTE, quoted("%s, 'add_generation_prompt': false}", chat));
    cr_expect_str_eq(TEXT_AT(continued, "choices.0.message.content"), " tuv");
    cr_expect_str_eq(shell_ok("minx-generate scripted --prompt '\001' --chat").out, "tuv\n");
    cr_expect_str_eq(shell_ok("minx-generate scripted --prompt '\001'").out, " tuv\n");
}

/* As in transformers, they stop after the whole token, which stays. They match across special tokens, and may start in
 * the prompt. */
Test(serve_text, the_model_s_stop_strings_end_an_output_in_both_programs)
{
    static const struct {
        char first;
        const char *text;
    } cases[] = {{'b', "oEND!x"}, {1, " tu"}, {'d', "p"}, {'a', "€"}};
    server_stop();
    text_put("scripted/generation_config.json", quoted("{'stop_strings': ['D!', 's>u', 'dp', '€', 'a']}"));
    server_start(0, "scripted");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        expect_output(cases[i].first, "", cases[i].text, "stop");
        json_t *generated =
            json_parse_or_fail(shell_ok("minx-generate scripted --ids %d --json", BYTE(cases[i].first)).out);
        cr_expect_str_eq(TEXT_AT(generated, "text"), cases[i].text);
        cr_expect_str_eq(TEXT_AT(generated, "finish_reason"), "stop");
    }
    expect_output('b', ", 'stop': 'ND'", "oE", "stop");
    expect_output('b', ", 'stop': '!xz'", "oEND!x", "stop");
}

Test(serve_text, any_listed_end_token_ends_an_output_and_none_under_ignore_eos)
{
    expect_output('d', "", "p", "stop");
    expect_output('q', "", "", "stop");
    expect_output('d', ", 'ignore_eos': true, 'max_tokens': 6", "pqrr", "length");
}

Test(serve_text, null_fields_count_as_absent_and_minus_infinity_is_a_finite_number)
{
    expect_output('r',
                  ", 'model': null, 'max_tokens': null, 'temperature': null, 'top_p': null, 'seed': null, 'n': null, "
                  "'stop': null, 'logit_bias': null, 'logprobs': null, 'echo': null, 'stream_options': null, "
                  "'tools': null, 'suffix': null, 'unheard_of': null",
                  "rrrrrrrrrrrrrrrr", "length");
    const char *body =
        quoted("{'prompt': [%d, %d], 'echo': true, 'logprobs': 0, 'max_tokens': 0}", BYTE('a'), IMPOSSIBLE);
    cr_expect_lt(NUMBER_AT(post_json(COMPLETIONS_ROUTE, body), "choices.0.logprobs.token_logprobs.1"), -1e38);
}

Test(serve_text, logits_that_are_not_finite_fail_only_their_request)
{
    expect_api_error(server_post(COMPLETIONS_ROUTE, quoted("{'prompt': [[%d], [%d]]}", BYTE('a'), POISON)), 500,
                     "not finite");
    expect_api_error(server_post(COMPLETIONS_ROUTE, quoted("{'prompt': [%d], 'stream': true}", POISON)), 500,
                     "not finite");
    expect_output('c', "", "EN", "stop");
}

Test(serve_text, six_ids_are_scored_in_seven_entries_and_only_a_text_gets_a_bos_token)
{
    json_t *response =
        post_json(COMPLETIONS_ROUTE, "{'prompt': [[101, 114, 72, 550, 551, 101]], 'echo': true, 'logprobs': 1, "
                                     "'max_tokens': 1, 'temperature': 0, 'seed': 1234}");
    json_t *logprobs = json_at(response, "choices.0.logprobs");
    EXPECT_JSON(json_at(logprobs, "tokens"), "['b', 'o', 'E', 'ND', '!x', 'b', 'o']");
    EXPECT_JSON(json_at(logprobs, "text_offset"), "[0, 1, 2, 3, 5, 7, 8]");
    cr_expect(json_is_null(json_at(logprobs, "token_logprobs.0")) && json_is_null(json_at(logprobs, "top_logprobs.0")));
    cr_expect_eq(json_array_size(json_at(logprobs, "token_logprobs")), 7);
    /* The script's token has a logit of 10 times the root of the hidden size, and the prompt's has 0. */
    cr_expect_float_eq(NUMBER_AT(logprobs, "token_logprobs.5"), -10.0 * sqrt(HIDDEN_SIZE), 1e-2);
    cr_expect_float_eq(NUMBER_AT(logprobs, "top_logprobs.5.z"), 0.0, 1e-6);
    cr_expect_eq(INTEGER_AT(response, "usage.prompt_tokens"), 6);
    response = post_json(COMPLETIONS_ROUTE, "{'prompt': 'the the', 'echo': true, 'logprobs': 0, 'max_tokens': 0}");
    cr_expect_str_eq(TEXT_AT(response, "choices.0.logprobs.tokens.0"), "<s>");
    cr_expect_str_eq(TEXT_AT(response, "choices.0.text"), "the the");
    json_t *offsets = json_at(response, "choices.0.logprobs.text_offset");
    const char *last = TEXT_AT(response, quoted("choices.0.logprobs.tokens.%zu", json_array_size(offsets) - 1));
    cr_expect_eq(json_integer_value(json_array_get(offsets, json_array_size(offsets) - 1)),
                 strlen("the the") - strlen(last));
}

Test(serve_text, the_tokenizer_is_offered_as_in_vllm)
{
    json_t *encoded = post_json("/tokenize", "{'prompt': 'EN</s>', 'return_token_strs': true}");
    EXPECT_JSON(encoded,
                "{'count': 3, 'max_model_len': 64, 'tokens': [1, 552, 2], 'token_strs': ['<s>', 'EN', '</s>']}");
    EXPECT_JSON(json_at(post_json("/tokenize", "{'messages': [{'role': 'user', 'content': 'EN'}]}"), "tokens"),
                "[1, 552]");
    encoded = post_json("/tokenize", "{'prompt': 'the €', 'add_special_tokens': false}");
    const char *ids = json_format(test_pool(), json_at(encoded, "tokens"), 0);
    EXPECT_JSON(post_json("/detokenize", quoted("{'tokens': %s}", ids)), "{'prompt': 'the €'}");
    EXPECT_JSON(post_json("/detokenize", quoted("{'tokens': [1, %s}", ids + 1)), "{'prompt': '<s> the €'}");
    EXPECT_JSON(json_parse_or_fail(server_get("/tokenizer_info").body),
                "{'tokenizer_class': 'PreTrainedTokenizerFast', 'bos_token': '<s>', 'eos_token': '</s>', "
                "'chat_template': '<s>{{ messages[0].content }}'}");
}
