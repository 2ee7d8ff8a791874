/* The prompt of minx-generate, from a text, a chat message or a list of ids. */
#include "launch/generate/prompt_options.h"

#include <string.h>

#include "core/config/json.h"
#include "core/number.h"
#include "core/text.h"
#include "launch/common/text/chat_prompt.h"

static bool ids_parse(Pool *pool, const char *list, int64_t vocab_size, Tokens *tokens, Error *error)
{
    char *rest = pool_format(pool, "%s", list);
    while (rest) {
        const char *item = strsep(&rest, ", ");
        if (!item[0])
            continue;
        int64_t id = 0;
        if (!number_parse_integer(item, &id) || id < 0 || id >= vocab_size)
            return FAIL_INPUT(error, "--ids must list numbers from 0 to %lld, not '%s'", (long long)vocab_size - 1,
                              item);
        POOL_APPEND(pool, tokens->ids, tokens->count, (int32_t)id);
    }
    return tokens->count > 0 || FAIL_INPUT(error, "--ids needs at least one id");
}

static void message_append(json_t *messages, const char *role, const char *content)
{
    json_array_append_new(messages, json_pack("{s:s,s:o}", "role", role, "content", json_string_lossy(content)));
}

static PromptImages image_files(const GenerateSettings *settings)
{
    return (PromptImages){.locations = settings->images, .allow_files = true};
}

static bool chat_encode(const Inference *inference, const GenerateSettings *settings, time_t now, Tokens *tokens,
                        EncoderInputs *images, Error *error)
{
    Pool *pool = inference->session->pool;
    if (!prompt_has_chat_template(inference))
        return FAIL_INPUT(error, "%s has no chat template; drop --chat, or use a model that is tuned for chat",
                          settings->inference.model);
    json_t *messages = json_own(pool, json_array());
    if (settings->system)
        message_append(messages, "system", settings->system);
    message_append(messages, "user", settings->prompt);
    ChatPrompt prompt = {
        .chat = {.messages = messages, .add_generation_prompt = true, .now = now},
        .images = image_files(settings),
        .add_special_tokens = chat_adds_special_tokens(inference),
    };
    return prompt_chat_format(pool, inference, &prompt.format, error) &&
           prompt_from_chat(pool, inference, prompt, tokens, images, error);
}

/* Unless the prompt says where its images go, they come first, each on a line of its own. */
static Text text_with_image_tokens(const Inference *inference, const GenerateSettings *settings)
{
    const char *text = settings->prompt;
    const char *image_token = inference->image_chat.image_token;
    if (settings->images.count && !strstr(text, image_token))
        for (int i = 0; i < settings->images.count; i++)
            text = pool_format(inference->session->pool, "%s\n%s", image_token, text);
    return text_of(text);
}

static bool completion_encode(const Inference *inference, const GenerateSettings *settings, Tokens *tokens,
                              EncoderInputs *images, Error *error)
{
    Pool *pool = inference->session->pool;
    bool ok = false;
    if (settings->ids)
        ok = ids_parse(pool, settings->ids, inference->model.vocab_size, tokens, error);
    else
        ok = prompt_from_text(pool, inference, text_with_image_tokens(inference, settings), true, tokens, error);
    return ok && prompt_add_images(pool, inference, image_files(settings), tokens, images, error);
}

bool prompt_options_read(const Inference *inference, const GenerateSettings *settings, time_t now, Tokens *tokens,
                         EncoderInputs *images, Error *error)
{
    /* Only a dry run gets here without a prompt, or without a tokenizer. It allows a token for each byte. */
    if (!settings->ids && (!settings->prompt || !inference->assets.has_tokenizer)) {
        tokens->count = 1 + (settings->prompt ? (int64_t)strlen(settings->prompt) : 0);
        return true;
    }
    bool ok = settings->chat ? chat_encode(inference, settings, now, tokens, images, error)
                             : completion_encode(inference, settings, tokens, images, error);
    return ok && prompt_fill_empty(inference, tokens, error);
}
