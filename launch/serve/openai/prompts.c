#include "launch/serve/openai/prompts.h"

#include "launch/common/text/chat_prompt.h"
#include "launch/serve/openai/message_keys.h"
#include "launch/serve/server.h"

#define AT(member) offsetof(PromptSettings, member)

const Field prompt_fields[] = {
    {"prompt", FIELD_NODE},
    {FIELD("add_special_tokens", FIELD_BOOLEAN, AT(add_special_tokens))},
    {0},
};

const Field message_fields[] = {
    {"messages", FIELD_NODE},
    {"chat_template_kwargs", FIELD_NODE},
    {FIELD("add_special_tokens", FIELD_BOOLEAN, AT(add_special_tokens))},
    {FIELD("add_generation_prompt", FIELD_BOOLEAN, AT(add_generation_prompt))},
    {0},
};

PromptSettings prompt_settings_default(const Server *server, bool is_chat)
{
    return (PromptSettings){.add_special_tokens = !is_chat || chat_adds_special_tokens(&server->inference),
                            .add_generation_prompt = true};
}

static bool prompt_read(HttpRequest *request, const json_t *value, PromptSettings settings, Prompt *prompt,
                        Error *error)
{
    if (json_is_string(value)) {
        prompt->text = text_copy(&request->pool, json_string_text(value));
        return prompt_from_text(&request->pool, &request->server->inference, prompt->text, settings.add_special_tokens,
                                &prompt->tokens, error) ||
               request_set_error_details(request, "invalid_value", "prompt");
    }
    if (!json_array_size(value))
        return FAIL_FIELD(request, value ? "invalid_type" : "missing_required_parameter", "prompt", error,
                          "prompt must be a string, a list of token ids, or a list of either");
    if (!json_body_token_ids(request, "prompt", value, &prompt->tokens, error))
        return false;
    prompt->text = tokenizer_decode(&request->pool, server_tokenizer(request->server), prompt->tokens);
    return true;
}

bool prompts_from_text(HttpRequest *request, json_t *body, PromptSettings settings, Prompts *prompts, Error *error)
{
    const json_t *value = json_member(body, "prompt");
    bool is_batch = json_array_size(value) && !json_is_number(json_array_get(value, 0));
    prompts->count = is_batch ? (int64_t)json_array_size(value) : 1;
    if (prompts->count > MAX_PROMPTS)
        return FAIL_FIELD(request, "array_above_max_length", "prompt", error, "a request may have at most %d prompts",
                          MAX_PROMPTS);
    prompts->items = POOL_NEW(&request->pool, Prompt, prompts->count);
    for (int64_t i = 0; i < prompts->count; i++)
        if (!prompt_read(request, is_batch ? json_array_get(value, (size_t)i) : value, settings, &prompts->items[i],
                         error))
            return false;
    return true;
}

bool prompts_from_chat(HttpRequest *request, json_t *body, PromptSettings settings, Prompts *prompts, Error *error)
{
    const Server *server = request->server;
    json_t *messages = json_member(body, "messages");
    if (!server->chat_format)
        return FAIL_FIELD(request, "unsupported_parameter", "messages", error, "%s", server->chat_error.message);
    const char *code = !messages                 ? "missing_required_parameter"
                       : json_is_array(messages) ? "empty_array"
                                                 : "invalid_type";
    if (!json_array_size(messages))
        return FAIL_FIELD(request, code, "messages", error, "messages must list at least one message");
    if (!message_keys_check(request, body, error))
        return false;
    bool too_long = false;
    ChatPrompt prompt = {
        .format = server->chat_format,
        .chat = {.messages = messages,
                 .add_generation_prompt = settings.add_generation_prompt,
                 .variables = json_member(body, "chat_template_kwargs"),
                 .now = time(NULL)},
        .images = {.max_tokens = server->max_model_len, .too_long = &too_long},
        .add_special_tokens = settings.add_special_tokens,
    };
    *prompts = (Prompts){POOL_NEW(&request->pool, Prompt, 1), 1};
    return prompt_from_chat(&request->pool, &server->inference, prompt, &prompts->items->tokens,
                            &prompts->items->encoder_inputs, error) ||
           request_set_error_details(request, too_long ? "context_length_exceeded" : "invalid_value", "messages");
}
