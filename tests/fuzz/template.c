/* Fuzzes the Jinja interpreter: it compiles any text as a chat template, and renders it. */
#include <string.h>

#include "core/config/json.h"
#include "core/text.h"
#include "data/chat/template.h"

static const char conversation[] =
    "[{\"role\": \"system\", \"content\": \" Be brief.\\n\"},"
    " {\"role\": \"user\", \"content\": \"Is Z\\u00fcrich warm? \\ud83d\\ude42\"},"
    " {\"role\": \"assistant\", \"content\": \"<think>Look.</think>\", \"tool_calls\": [{\"id\": \"call00001\","
    "  \"function\": {\"name\": \"weather\", \"arguments\": {\"days\": [1, 2.5, null, true]}}}]},"
    " {\"role\": \"tool\", \"content\": \"21\"}]";

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    Pool pool = {0};
    Error error = {0};
    Chat chat = {
        .messages = json_own(&pool, json_loads(conversation, 0, NULL)),
        .add_generation_prompt = true,
        .special_tokens = json_own(&pool, json_pack("{ssss}", "bos_token", "<s>", "eos_token", "</s>")),
        .variables = json_own(&pool, json_pack("{s[{s{ss}}]}", "tools", "function", "name", "weather")),
        .max_steps = 200000, /* so that long loops do not slow the search */
    };
    const ChatTemplate *compiled = NULL;
    RenderedChat rendered;
    if (chat_template_compile(&pool, pool_strndup(&pool, (const char *)bytes, size), "fuzz", &compiled, &error) &&
        chat_render_with_origins(&pool, compiled, &chat, &rendered, &error)) {
        Text text = rendered.text;
        ASSERT(memcmp(text_repair_utf8(&pool, text).bytes, text.bytes, (size_t)text.size + 1) == 0);
        ASSERT(rendered.span_count ? rendered.spans[rendered.span_count - 1].end == text.size : !text.size);
    } else {
        ASSERT(error.kind == ERROR_INPUT && strncmp(error.message, "fuzz:", 5) == 0);
    }
    pool_free(&pool);
    return 0;
}
