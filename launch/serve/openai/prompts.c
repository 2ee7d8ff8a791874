#include "launch/serve/openai/prompts.h"

#include "launch/common/text/chat_prompt.h"
#include "launch/serve/openai/message_keys.h"
#include "launch/serve/server.h"

enum { MAX_PROMPTS = 1024 };

#define AT(member) offsetof(PromptSettings, member)

const Field text_prompt_fields[] = {
    {.key = "prompt", .type = FIELD_NODE},
    {FIELD("add_special_tokens", FIELD_BOOLEAN, AT(add_special_tokens))},
    {0},
};

const Field chat_prompt_fields[] = {
    {.key = "messages", .type = FIELD_NODE},
    {.key = "chat_template_kwargs", .type = FIELD_NODE},
    {FIELD("add_special_tokens", FIELD_BOOLEAN, AT(add_special_tokens))},
    {FIELD("add_generation_prompt", FIELD_BOOLEAN, AT(add_generation_prompt))},
    {0},
};

PromptSettings prompt_settings_default(const Server *server, bool is_chat)
{
    return (PromptSettings){
        .is_chat = is_chat,
        .add_special_tokens = !is_chat || chat_adds_special_tokens(&server->inference),
        .add_generation_prompt = true,
    };
}

/* `value` is a text, or a list of token ids. */
static bool text_prompt_parse(HttpRequest *request, const json_t *value, PromptSettings settings, Prompt *prompt,
                              Error *error)
{
    const Server *server = request->server;
    if (json_is_string(value)) {
        prompt->text = text_copy(&request->pool, json_string_text(value));
        if (!prompt_from_text(&request->pool, &server->inference, prompt->text, settings.add_special_tokens,
                              &prompt->tokens, error))
            return request_set_error_details(request, "invalid_value", "prompt");
        return true;
    }
    if (!json_array_size(value))
        return FAIL_FIELD(request, value ? "invalid_type" : "missing_required_parameter", "prompt", error,
                          "prompt must be a string, a list of token ids, or a list of either");
    if (!json_body_token_ids(request, "prompt", value, &prompt->tokens, error))
        return false;
    prompt->text = tokenizer_decode(&request->pool, server_tokenizer(server), prompt->tokens);
    return true;
}

static bool text_prompts_parse(HttpRequest *request, json_t *body, PromptSettings settings, Prompts *prompts,
                               Error *error)
{
    const json_t *value = json_member(body, "prompt");
    bool is_batch = json_array_size(value) && !json_is_number(json_array_get(value, 0));
    prompts->count = is_batch ? (int64_t)json_array_size(value) : 1;
    if (prompts->count > MAX_PROMPTS)
        return FAIL_FIELD(request, "array_above_max_length", "prompt", error, "a request may have at most %d prompts",
                          MAX_PROMPTS);
    prompts->items = POOL_NEW(&request->pool, Prompt, prompts->count);
    for (int64_t i = 0; i < prompts->count; i++) {
        const json_t *item = is_batch ? json_array_get(value, (size_t)i) : value;
        if (!text_prompt_parse(request, item, settings, &prompts->items[i], error))
            return false;
    }
    return true;
}

static const char *no_messages_error_code(const json_t *messages)
{
    if (!messages)
        return "missing_required_parameter";
    return json_is_array(messages) ? "empty_array" : "invalid_type";
}

static bool chat_prompt_parse(HttpRequest *request, json_t *body, PromptSettings settings, Prompt *prompt, Error *error)
{
    const Server *server = request->server;
    json_t *messages = json_member(body, "messages");
    if (!server->chat_format)
        return FAIL_FIELD(request, "unsupported_parameter", "messages", error, "%s", server->chat_error.message);
    if (!json_array_size(messages))
        return FAIL_FIELD(request, no_messages_error_code(messages), "messages", error,
                          "messages must list at least one message");
    if (!message_keys_check(request, body, error))
        return false;
    bool too_long = false;
    ChatPrompt chat = {
        .format = server->chat_format,
        .chat = {.messages = messages,
                 .add_generation_prompt = settings.add_generation_prompt,
                 .variables = json_member(body, "chat_template_kwargs"),
                 .now = time(NULL)},
        .images = {.max_tokens = server->max_model_len, .too_long = &too_long},
        .add_special_tokens = settings.add_special_tokens,
    };
    if (!prompt_from_chat(&request->pool, &server->inference, chat, &prompt->tokens, &prompt->encoder_inputs, error))
        return request_set_error_details(request, too_long ? "context_length_exceeded" : "invalid_value", "messages");
    return true;
}

bool prompts_parse(HttpRequest *request, json_t *body, PromptSettings settings, Prompts *prompts, Error *error)
{
    if (!settings.is_chat)
        return text_prompts_parse(request, body, settings, prompts, error);
    *prompts = (Prompts){.items = POOL_NEW(&request->pool, Prompt, 1), .count = 1};
    return chat_prompt_parse(request, body, settings, &prompts->items[0], error);
}
