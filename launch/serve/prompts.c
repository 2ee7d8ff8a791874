#include "launch/serve/prompts.h"

#include "launch/common/pictures.h"
#include "launch/serve/server.h"

#define AT(member) offsetof(PromptSettings, member)

const Field prompt_fields[] = {
    {"prompt", FIELD_NODE},
    {"add_special_tokens", FIELD_BOOLEAN, AT(add_special_tokens)},
    {0},
};

const Field message_fields[] = {
    {"messages", FIELD_NODE},
    {"chat_template_kwargs", FIELD_NODE},
    {"add_special_tokens", FIELD_BOOLEAN, AT(add_special_tokens)},
    {"add_generation_prompt", FIELD_BOOLEAN, AT(add_generation_prompt)},
    {0},
};

/* A template writes its own first token, but as in transformers a processor of images adds one. */
PromptSettings prompts_defaults(const Server *server, bool is_chat)
{
    return (PromptSettings){.add_special_tokens = !is_chat || server->inference.model.vision,
                            .add_generation_prompt = true};
}

static bool prompt_read(Call *call, const json_t *value, PromptSettings settings, Prompt *prompt, Error *error)
{
    if (json_is_string(value)) {
        prompt->text = text_copy(&call->pool, body_text(value));
        return prompt_of_text(&call->pool, &call->server->inference, prompt->text, settings.add_special_tokens,
                              &prompt->tokens, error) ||
               call_blame(call, "invalid_value", "prompt");
    }
    if (!json_array_size(value))
        return FAIL_FIELD(call, value ? "invalid_type" : "missing_required_parameter", "prompt", error,
                          "prompt must be a string, a list of token ids, or a list of either");
    if (!body_ids(call, "prompt", value, &prompt->tokens, error))
        return false;
    prompt->text = tokenizer_decode(&call->pool, server_tokenizer(call->server), prompt->tokens);
    return true;
}

bool prompts_read(Call *call, json_t *body, PromptSettings settings, Prompts *prompts, Error *error)
{
    const json_t *value = body_get(body, "prompt");
    bool is_batch = json_array_size(value) && !json_is_number(json_array_get(value, 0));
    prompts->count = is_batch ? (int64_t)json_array_size(value) : 1;
    if (prompts->count > MOST_PROMPTS)
        return FAIL_FIELD(call, "array_above_max_length", "prompt", error, "a request may have at most %d prompts",
                          MOST_PROMPTS);
    prompts->items = POOL_NEW(&call->pool, Prompt, prompts->count);
    for (int64_t i = 0; i < prompts->count; i++)
        if (!prompt_read(call, is_batch ? json_array_get(value, (size_t)i) : value, settings, &prompts->items[i],
                         error))
            return false;
    return true;
}

/* Parts are joined by line feeds, as in vLLM. */
static bool content_join(json_t *message, size_t index, Error *error)
{
    const json_t *parts = json_object_get(message, "content");
    Buffer joined = {0};
    bool ok = !parts || json_is_array(parts);
    for (size_t i = 0; ok && i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const json_t *text = json_object_get(part, "text");
        ok = json_is_string(text) && text_equal(body_text(json_object_get(part, "type")), text_of("text"));
        buffer_append(&joined, text_of(i ? "\n" : ""));
        buffer_append(&joined, body_text(text));
    }
    json_object_set_new(message, "content", json_stringn(joined.size ? joined.bytes : "", (size_t)joined.size));
    free(joined.bytes);
    return ok || FAIL_INPUT(error, "messages[%zu].content must be a string or a list of parts of the type text", index);
}

/* Leaves a template nothing that is null, and content that is a string unless it may have images. */
static bool message_settle(json_t *message, size_t index, bool keeps_parts, Error *error)
{
    if (!json_is_string(json_object_get(message, "role")))
        return FAIL_INPUT(error, "messages[%zu] must be an object with a role and content", index);
    const char *key = NULL;
    const json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe (message, next, key, value) {
        if (json_is_null(value))
            json_object_del(message, key);
    }
    const json_t *content = json_object_get(message, "content");
    return json_is_string(content) || (keeps_parts && json_is_array(content)) || content_join(message, index, error);
}

bool prompts_read_chat(Call *call, json_t *body, PromptSettings settings, Prompts *prompts, Error *error)
{
    const Server *server = call->server;
    Chat chat = {body_get(body, "messages"), settings.add_generation_prompt,
                 .variables = body_get(body, "chat_template_kwargs"), .now = time(NULL)};
    if (!server->template)
        return FAIL_INPUT(error, "%s", server->chat_refusal.message);
    if (!json_array_size(chat.messages))
        return FAIL_INPUT(error, "messages must list at least one message");
    for (size_t i = 0; i < json_array_size(chat.messages); i++)
        if (!message_settle(json_array_get(chat.messages, i), i, server->inference.model.vision != NULL, error))
            return false;
    *prompts = (Prompts){POOL_NEW(&call->pool, Prompt, 1), 1};
    if (server->inference.model.vision)
        return prompt_of_image_chat(&call->pool, &server->inference, server->template, chat,
                                    (PromptImages){.most_tokens = server->context}, &prompts->items->tokens,
                                    &prompts->items->exhibits, error);
    return prompt_of_chat(&call->pool, &server->inference, server->template, chat, settings.add_special_tokens,
                          &prompts->items->tokens, error);
}
