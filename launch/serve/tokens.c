#include "launch/serve/tokens.h"

#include "core/json.h"
#include "core/text.h"
#include "launch/common/detokenizer.h"
#include "launch/common/transcript.h"
#include "launch/serve/server.h"

const char *token_label(Pool *pool, const Tokenizer *tokenizer, int32_t id)
{
    Text shown = token_shown(tokenizer, id);
    const char *label = text_repair(pool, shown).bytes;
    if (text_equal(text_of(label), shown))
        return label;
    label = "bytes:";
    for (int64_t i = 0; i < shown.size; i++)
        label = pool_format(pool, "%s\\x%02x", label, (unsigned char)shown.bytes[i]);
    return label;
}

void tokens_write(Output *output, Tokens tokens, int64_t first)
{
    output_add(output, text_of("["));
    for (int64_t i = first; i < tokens.count; i++) {
        char item[16];
        output_add(output, (Text){item, snprintf(item, sizeof item, i > first ? ",%d" : "%d", tokens.ids[i])});
    }
    output_add(output, text_of("]"));
}

static void names_write(Output *output, const Tokenizer *tokenizer, Tokens tokens)
{
    output_add(output, text_of("["));
    for (int64_t i = 0; i < tokens.count; i++) {
        Text name = tokenizer_name(tokenizer, tokens.ids[i]);
        json_t *string = json_stringn(name.bytes, (size_t)name.size);
        output_add(output, text_of(i ? "," : ""));
        output_add_json(output, string ? string : json_null());
    }
    output_add(output, text_of("]"));
}

bool tokens_encode(Call *call, json_t *body, Error *error)
{
    static const Field naming_fields[] = {{"return_token_strs", FIELD_BOOLEAN}, {0}};
    bool is_chat = member_get(body, "messages") != NULL;
    bool named = false;
    PromptSettings settings = prompts_defaults(call->server, is_chat);
    const OptionGroup groups[] = {{is_chat ? message_fields : prompt_fields, &settings}, {naming_fields, &named}};
    Prompts prompts;
    if (!is_chat && !json_is_string(member_get(body, "prompt")))
        return FAIL_FIELD(call, member_get(body, "prompt") ? "invalid_type" : "missing_required_parameter", "prompt",
                          error, "give a prompt that is a string, or messages");
    if (!body_fill_strictly(call, body, groups, COUNT_OF(groups), error) ||
        !(is_chat ? prompts_read_chat : prompts_read)(call, body, settings, &prompts, error))
        return false;
    Tokens tokens = prompts.items->tokens;
    Output *answer = &call->answer;
    output_open_object(answer, json_pack("{s:I,s:I}", "count", (json_int_t)tokens.count, "max_model_len",
                                         (json_int_t)call->server->context));
    output_add(answer, text_of(",\"tokens\":"));
    tokens_write(answer, tokens, 0);
    output_add(answer, text_of(named ? ",\"token_strs\":" : ",\"token_strs\":null"));
    if (named)
        names_write(answer, server_tokenizer(call->server), tokens);
    output_add(answer, text_of("}"));
    return call_finish(call);
}

/* Special tokens show, as in transformers. Only a first token loses the space that encoding put before it. */
bool tokens_decode(Call *call, json_t *body, Error *error)
{
    static const Field fields[] = {{"tokens", FIELD_NODE}, {0}};
    const Tokenizer *tokenizer = server_tokenizer(call->server);
    Tokens tokens;
    Text text = {0};
    if (!body_fill_strictly(call, body, &(OptionGroup){fields}, 1, error) ||
        !body_ids(call, "tokens", member_get(body, "tokens"), &tokens, error))
        return false;
    for (int64_t i = 0; i < tokens.count && text.size <= MOST_BODY_BYTES; i++) {
        bool opens = i == 0 && tokenizer_spell(tokenizer, tokens.ids[0]).size;
        transcript_add(&call->pool, &text,
                       opens ? tokenizer_decode(&call->pool, tokenizer, (Tokens){tokens.ids, 1})
                             : token_shown(tokenizer, tokens.ids[i]));
    }
    if (text.size > MOST_BODY_BYTES)
        return FAIL_FIELD(call, "array_above_max_length", "tokens", error,
                          "these tokens make more text than a request could hold; send fewer");
    text = text_repair(&call->pool, text);
    return call_answer(call, json_pack("{s:s%}", "prompt", text.bytes, (size_t)text.size));
}

/* The tokenizer's class, its special tokens by role, and its template. */
bool tokens_describe(Call *call, Error *error)
{
    const Tokenizer *tokenizer = server_tokenizer(call->server);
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
                        tokenizer->chat_template ? json_text(tokenizer->chat_template) : json_null());
    return call_answer(call, info);
}
