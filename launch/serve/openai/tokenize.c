#include "launch/serve/openai/tokenize.h"

#include "launch/common/text/detokenizer.h"
#include "launch/common/text/text_stream.h"
#include "launch/serve/http/request_body.h"
#include "launch/serve/openai/prompts.h"
#include "launch/serve/server.h"

void token_ids_write(OutputBuffer *output, Tokens tokens, int64_t first)
{
    output_append_string(output, "[");
    for (int64_t i = first; i < tokens.count; i++) {
        char item[sizeof ",-2147483648"];
        int size = snprintf(item, sizeof item, i > first ? ",%d" : "%d", tokens.ids[i]);
        output_append(output, (Text){item, size});
    }
    output_append_string(output, "]");
}

/* Writes each token as the vocabulary names it, or null if that name is not UTF-8. */
static void token_strs_write(OutputBuffer *output, const Tokenizer *tokenizer, Tokens tokens)
{
    output_append_string(output, "[");
    for (int64_t i = 0; i < tokens.count; i++) {
        Text name = tokenizer_id_to_token(tokenizer, tokens.ids[i]);
        json_t *string = json_stringn(name.bytes, (size_t)name.size);
        if (i > 0)
            output_append_string(output, ",");
        output_append_json(output, string ? string : json_null());
    }
    output_append_string(output, "]");
}

bool tokenize_handle(HttpRequest *request, json_t *body, Error *error)
{
    static const Field token_strs_field[] = {{.key = "return_token_strs", .type = FIELD_BOOLEAN}, {0}};
    const json_t *prompt = json_member(body, "prompt");
    bool is_chat = json_member(body, "messages") != NULL;
    if (!is_chat && !json_is_string(prompt))
        return FAIL_FIELD(request, prompt ? "invalid_type" : "missing_required_parameter", "prompt", error,
                          "give a prompt that is a string, or messages");
    PromptSettings settings = prompt_settings_default(request->server, is_chat);
    bool return_token_strs = false;
    const OptionGroup groups[] = {
        {is_chat ? chat_prompt_fields : text_prompt_fields, &settings},
        {token_strs_field, &return_token_strs},
    };
    Prompts prompts;
    if (!json_body_fill_strict(request, body, groups, COUNT_OF(groups), error) ||
        !prompts_parse(request, body, settings, &prompts, error))
        return false;

    Tokens tokens = prompts.items[0].tokens;
    OutputBuffer *output = &request->response_body;
    output_open_object(output, json_pack("{s:I,s:I}", "count", (json_int_t)tokens.count, "max_model_len",
                                         (json_int_t)request->server->max_model_len));
    output_append_string(output, ",\"tokens\":");
    token_ids_write(output, tokens, 0);
    output_append_string(output, ",\"token_strs\":");
    if (return_token_strs)
        token_strs_write(output, server_tokenizer(request->server), tokens);
    else
        output_append_string(output, "null");
    output_append_string(output, "}");
    return request_finish(request, JSON_CONTENT_TYPE);
}

/* Special tokens are shown, as in transformers. Only a first token loses the space that encoding put before it. */
static Text token_text(Pool *pool, const Tokenizer *tokenizer, int32_t id, bool is_first)
{
    if (is_first && tokenizer_token_bytes(tokenizer, id).size)
        return tokenizer_decode(pool, tokenizer, (Tokens){&id, 1});
    return token_display_text(tokenizer, id);
}

bool detokenize_handle(HttpRequest *request, json_t *body, Error *error)
{
    static const Field fields[] = {{.key = "tokens", .type = FIELD_NODE}, {0}};
    const Tokenizer *tokenizer = server_tokenizer(request->server);
    Pool *pool = &request->pool;
    Tokens tokens;
    if (!json_body_fill_strict(request, body, &(OptionGroup){fields}, 1, error) ||
        !json_body_token_ids(request, "tokens", json_member(body, "tokens"), &tokens, error))
        return false;
    Text text = {0};
    for (int64_t i = 0; i < tokens.count; i++) {
        text_stream_append(pool, &text, token_text(pool, tokenizer, tokens.ids[i], i == 0));
        if (text.size > MAX_BODY_BYTES)
            return FAIL_FIELD(request, "array_above_max_length", "tokens", error,
                              "these tokens make more text than a request could hold; send fewer");
    }
    text = text_repair_utf8(pool, text);
    return request_respond_json(request, json_pack("{s:s%}", "prompt", text.bytes, (size_t)text.size));
}

/* Responds with the tokenizer's class, its special tokens by role, and its chat template. */
static bool tokenizer_info_write(HttpRequest *request, Error *error)
{
    const Tokenizer *tokenizer = server_tokenizer(request->server);
    json_t *info = json_pack("{s:n,s:n,s:n}", "tokenizer_class", "bos_token", "eos_token");
    for (int i = 0; i < tokenizer->files.count; i++) {
        TokenizerFile file = tokenizer->files.items[i];
        if (strcmp(file.name, "tokenizer_config.json") != 0)
            continue;
        /* model_max_length is often 1e30, written out as an integer. */
        json_t *config = json_loadb(file.text.bytes, (size_t)file.text.size, JSON_DECODE_INT_AS_REAL, NULL);
        json_object_update_existing(info, config);
        json_decref(config);
    }
    json_object_update_new(info, json_deep_copy(tokenizer->special_tokens));
    json_t *template = tokenizer->chat_template ? json_string_lossy(tokenizer->chat_template) : json_null();
    json_object_set_new(info, "chat_template", template);
    return request_respond_json(request, info);
}

/* The config may be large, so a worker parses it. */
bool tokenizer_info_handle(HttpRequest *request, Error *error)
{
    request_run_on_worker(request, tokenizer_info_write);
    return true;
}
