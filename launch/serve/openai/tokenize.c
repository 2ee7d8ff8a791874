#include "launch/serve/openai/tokenize.h"

#include "core/config/json.h"
#include "core/text.h"
#include "launch/common/text/detokenizer.h"
#include "launch/common/text/text_stream.h"
#include "launch/serve/server.h"

const char *token_label(Pool *pool, const Tokenizer *tokenizer, int32_t id)
{
    Text shown = token_display_text(tokenizer, id);
    const char *label = text_repair_utf8(pool, shown).bytes;
    if (text_equal(text_of(label), shown))
        return label;
    label = "bytes:";
    for (int64_t i = 0; i < shown.size; i++)
        label = pool_format(pool, "%s\\x%02x", label, (unsigned char)shown.bytes[i]);
    return label;
}

void token_ids_write(OutputBuffer *output, Tokens tokens, int64_t first)
{
    output_append(output, text_of("["));
    for (int64_t i = first; i < tokens.count; i++) {
        char item[16];
        output_append(output, (Text){item, snprintf(item, sizeof item, i > first ? ",%d" : "%d", tokens.ids[i])});
    }
    output_append(output, text_of("]"));
}

static void names_write(OutputBuffer *output, const Tokenizer *tokenizer, Tokens tokens)
{
    output_append(output, text_of("["));
    for (int64_t i = 0; i < tokens.count; i++) {
        Text name = tokenizer_id_to_token(tokenizer, tokens.ids[i]);
        json_t *string = json_stringn(name.bytes, (size_t)name.size);
        output_append(output, text_of(i ? "," : ""));
        output_append_json(output, string ? string : json_null());
    }
    output_append(output, text_of("]"));
}

bool tokenize_handle(HttpRequest *request, json_t *body, Error *error)
{
    static const Field naming_fields[] = {{"return_token_strs", FIELD_BOOLEAN}, {0}};
    bool is_chat = json_member(body, "messages") != NULL;
    bool named = false;
    PromptSettings settings = prompt_settings_default(request->server, is_chat);
    const OptionGroup groups[] = {{is_chat ? message_fields : prompt_fields, &settings}, {naming_fields, &named}};
    Prompts prompts;
    if (!is_chat && !json_is_string(json_member(body, "prompt")))
        return FAIL_FIELD(request, json_member(body, "prompt") ? "invalid_type" : "missing_required_parameter",
                          "prompt", error, "give a prompt that is a string, or messages");
    if (!json_body_fill_strict(request, body, groups, COUNT_OF(groups), error) ||
        !(is_chat ? prompts_from_chat : prompts_from_text)(request, body, settings, &prompts, error))
        return false;
    Tokens tokens = prompts.items->tokens;
    OutputBuffer *answer = &request->response_body;
    output_open_object(answer, json_pack("{s:I,s:I}", "count", (json_int_t)tokens.count, "max_model_len",
                                         (json_int_t)request->server->max_model_len));
    output_append(answer, text_of(",\"tokens\":"));
    token_ids_write(answer, tokens, 0);
    output_append(answer, text_of(named ? ",\"token_strs\":" : ",\"token_strs\":null"));
    if (named)
        names_write(answer, server_tokenizer(request->server), tokens);
    output_append(answer, text_of("}"));
    return request_finish_json(request);
}

/* Special tokens show, as in transformers. Only a first token loses the space that encoding put before it. */
bool detokenize_handle(HttpRequest *request, json_t *body, Error *error)
{
    static const Field fields[] = {{"tokens", FIELD_NODE}, {0}};
    const Tokenizer *tokenizer = server_tokenizer(request->server);
    Tokens tokens;
    Text text = {0};
    if (!json_body_fill_strict(request, body, &(OptionGroup){fields}, 1, error) ||
        !json_body_token_ids(request, "tokens", json_member(body, "tokens"), &tokens, error))
        return false;
    for (int64_t i = 0; i < tokens.count && text.size <= MAX_BODY_BYTES; i++) {
        bool opens = i == 0 && tokenizer_token_bytes(tokenizer, tokens.ids[0]).size;
        text_stream_append(&request->pool, &text,
                           opens ? tokenizer_decode(&request->pool, tokenizer, (Tokens){tokens.ids, 1})
                                 : token_display_text(tokenizer, tokens.ids[i]));
    }
    if (text.size > MAX_BODY_BYTES)
        return FAIL_FIELD(request, "array_above_max_length", "tokens", error,
                          "these tokens make more text than a request could hold; send fewer");
    text = text_repair_utf8(&request->pool, text);
    return request_respond_json(request, json_pack("{s:s%}", "prompt", text.bytes, (size_t)text.size));
}

/* The tokenizer's class, its special tokens by role, and its template. */
bool tokenizer_info_handle(HttpRequest *request, Error *error)
{
    const Tokenizer *tokenizer = server_tokenizer(request->server);
    json_t *info = json_pack("{s:n,s:n,s:n}", "tokenizer_class", "bos_token", "eos_token");
    for (int i = 0; i < tokenizer->files.count; i++) {
        TokenizerFile file = tokenizer->files.items[i];
        /* model_max_length is often 1e30, written out as a whole number. */
        json_t *config = strcmp(file.name, "tokenizer_config.json") == 0
                             ? json_loadb(file.text.bytes, (size_t)file.text.size, JSON_DECODE_INT_AS_REAL, NULL)
                             : NULL;
        json_object_update_existing(info, config);
        json_decref(config);
    }
    json_object_update_new(info, json_deep_copy(tokenizer->special_tokens));
    json_object_set_new(info, "chat_template",
                        tokenizer->chat_template ? json_string_lossy(tokenizer->chat_template) : json_null());
    return request_respond_json(request, info);
}
