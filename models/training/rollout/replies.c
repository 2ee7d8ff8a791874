#include "models/training/rollout/replies.h"

#include <string.h>

#include "core/buffer.h"
#include "core/config/json.h"
#include "core/text.h"
#include "data/tokenizers/decode_stream.h"

enum { REPLIES_AT_ONCE = 8 };

static const char *const finish_names[] = {
    [FINISH_STOP] = "stop", [FINISH_LENGTH] = "length", [FINISH_ERROR] = "error"};

GeneratorConfig replies_generator_config(const EvalPrompts *prompts)
{
    return (GeneratorConfig){
        .max_length = prompts->longest + prompts->max_tokens,
        .max_tokens = prompts->max_tokens,
        .group_size = 1,
        .max_sequences = min_i64(prompts->count, REPLIES_AT_ONCE),
    };
}

/* A reply that continues a text keeps the space that it begins with. */
static Text reply_decode(Pool *pool, const Tokenizer *tokenizer, GeneratedCompletion completion, bool starts_text)
{
    DecodeStream stream = {.tokenizer = tokenizer, .starts_text = starts_text};
    int64_t without_eos = completion.tokens.count - (completion.finish_reason == FINISH_STOP);
    Buffer text = {0};
    for (int64_t i = 0; i < without_eos; i++)
        buffer_append(&text, decode_stream_step(pool, &stream, completion.tokens.ids[i]));
    buffer_append(&text, decode_stream_finish(pool, &stream));
    return buffer_finish(pool, &text);
}

/* Returns a string of at most `limit` bytes as JSON, which counts each escape as its longest. A NUL becomes U+FFFD as
 * invalid UTF-8 does, since many readers of JSON refuse it. */
static json_t *reply_string(Pool *pool, Text bytes, int64_t limit)
{
    for (int64_t i = 0; i < bytes.size; i++)
        if (!bytes.bytes[i])
            bytes.bytes[i] = '\xff';
    Text text = text_repair_utf8(pool, bytes);
    int64_t size = 0;
    for (; size < text.size && limit >= (int64_t)strlen("\\u0000"); size++) {
        unsigned char byte = (unsigned char)text.bytes[size];
        limit -= byte < ' ' || byte == '"' || byte == '\\' ? (int64_t)strlen("\\u0000") : 1;
    }
    return json_stringn(text.bytes, (size_t)text_complete_utf8_size((Text){text.bytes, size}));
}

bool replies_generate(Pool *pool, TrainState *state, Arena workspace, const ModelAssets *assets,
                      const EvalPrompts *prompts, json_t **replies, Error *error)
{
    Pool scratch = {0};
    Generator *generator = NULL;
    if (!generator_open(&scratch, state, replies_generator_config(prompts), workspace, assets->generation_config,
                        &generator, error)) {
        pool_free(&scratch);
        return false;
    }
    GeneratorInput input = {
        .prompts = prompts->tokens, .prompt_count = prompts->count, .group_size = 1, .max_tokens = prompts->max_tokens};
    const GeneratedCompletion *completions = generator_run(&scratch, generator, input);
    *replies = json_own(pool, json_array());
    for (int i = 0; i < prompts->count; i++) {
        json_t *prompt = json_array_get(prompts->given, (size_t)i);
        bool starts_text = json_is_array(prompt) || encoder_reads_prompts(&state->placement->model->encoder);
        Text text = reply_decode(&scratch, &assets->tokenizer, completions[i], starts_text);
        json_array_append_new(*replies, json_pack("{s:O,s:o,s:I,s:s}", "prompt", prompt, "reply",
                                                  reply_string(&scratch, text, MAX_REPLY_BYTES / prompts->count),
                                                  "tokens", (json_int_t)completions[i].tokens.count, "finish_reason",
                                                  finish_names[completions[i].finish_reason]));
    }
    pool_free(&scratch);
    return true;
}

/* A reply that met logits that are not finite had room for another token. */
int64_t replies_max_tokens(const json_t *replies)
{
    int64_t most = 1;
    for (size_t i = 0; i < json_array_size(replies); i++) {
        const json_t *reply = json_array_get(replies, i);
        const char *reason = json_string_text(json_object_get(reply, "finish_reason")).bytes;
        int64_t tokens = min_i64(json_integer_value(json_object_get(reply, "tokens")), MAX_REPLY_TOKENS);
        most = max_i64(most, tokens + (strcmp(reason, finish_names[FINISH_ERROR]) == 0));
    }
    return most;
}

const char *reply_prompt_text(Pool *pool, const json_t *reply)
{
    const json_t *prompt = json_object_get(reply, "prompt");
    const json_t *content = json_object_get(json_array_get(prompt, json_array_size(prompt) - 1), "content");
    const json_t *shown = content ? content : prompt;
    return !shown || json_is_string(shown) ? json_string_text(shown).bytes : json_format(pool, shown, JSON_ENCODE_ANY);
}
