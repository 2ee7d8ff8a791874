#include "models/training/config/eval_prompts.h"

#include <string.h>

#include "core/config/json.h"
#include "data/loss_mask/sft.h"
#include "data/records/prompt_encoder.h"

enum { DEFAULT_REPLY_TOKENS = 128 };

/* A prompt such as 42 is text too. */
static json_t *prompt_write(const Node *prompt)
{
    return prompt->kind == NODE_SCALAR ? json_string_lossy(prompt->text) : json_from_node(prompt);
}

json_t *eval_prompts_write(const Node *list)
{
    json_t *prompts = json_array();
    for (int i = 0; i < list->count; i++)
        json_array_append_new(prompts, prompt_write(list->children[i]));
    return prompts;
}

static int64_t json_bytes(json_t *value)
{
    Pool pool = {0};
    int64_t bytes = (int64_t)strlen(json_format(&pool, json_own(&pool, value), JSON_ENCODE_ANY));
    pool_free(&pool);
    return bytes;
}

bool eval_prompts_check(const Node *list, Error *error)
{
    if (!list)
        return true;
    if (list->kind != NODE_LIST)
        return FAIL_NODE(list, error, "must be a list, such as [\"What is rain?\"]");
    if (list->count > MAX_EVAL_PROMPTS)
        return FAIL_NODE(list, error, "has %d prompts, and may have %d", list->count, MAX_EVAL_PROMPTS);
    for (int i = 0; i < list->count; i++) {
        const Node *prompt = list->children[i];
        if (prompt->kind != NODE_SCALAR && (prompt->kind != NODE_LIST || !prompt->count))
            return FAIL_NODE(prompt, error,
                             "must be a string, in quotes if it has a colon, or a list of messages, such as "
                             "[{role: user, content: Hello}]");
    }
    return json_bytes(eval_prompts_write(list)) <= MAX_EVAL_PROMPT_BYTES ||
           FAIL_NODE(list, error, "may have at most %d KiB of text in all", (int)(MAX_EVAL_PROMPT_BYTES / KIB));
}

/* Training gives a model that reads images BOS whatever its template, and ends an encoder's input with EOS. */
static Tokens special_tokens_add(Pool *pool, const EvalPromptSettings *settings, Tokens plain)
{
    const Tokenizer *tokenizer = settings->tokenizer;
    Tokens tokens = {POOL_NEW(pool, int32_t, plain.count + 2)};
    if (settings->model->vision && tokens_lack_begin(tokenizer, plain))
        tokens.ids[tokens.count++] = tokenizer->prefix_token_id;
    for (int64_t i = 0; i < plain.count; i++)
        tokens.ids[tokens.count++] = plain.ids[i];
    if (encoder_reads_prompts(&settings->model->encoder) && tokens_lack_end(tokenizer, plain))
        tokens.ids[tokens.count++] = tokenizer->eos_token_id;
    return tokens;
}

static bool prompt_tokenize(Pool *pool, const EvalPromptSettings *settings, const RecordEncoder *encoder,
                            json_t *prompt, Tokens *tokens, Error *error)
{
    Example example = {.prompt = json_string_text(prompt), .chat.messages = json_is_array(prompt) ? prompt : NULL};
    if (example.chat.messages && encoder_reads_prompts(&settings->model->encoder))
        return FAIL_INPUT(error, "an encoder-decoder model reads no messages; give a string");
    if (example.chat.messages && encoder->chat_error) {
        *error = *encoder->chat_error;
        return false;
    }
    if (!prompt_encode(pool, encoder, &example, tokens, error))
        return false;
    *tokens = special_tokens_add(pool, settings, *tokens);
    return true;
}

/* The last token of a reply is never computed, so it needs no position. */
static bool max_tokens_resolve(const Node *list, EvalPromptSettings settings, EvalPrompts *prompts, Error *error)
{
    const Model *model = settings.model;
    bool is_bounded = model->has_learned_positions && settings.tokenizer;
    int64_t room = is_bounded ? model->context_length + 1 - prompts->longest : MAX_REPLY_TOKENS;
    prompts->max_tokens = settings.max_tokens ? settings.max_tokens : min_i64(DEFAULT_REPLY_TOKENS, max_i64(1, room));
    return prompts->max_tokens <= room ||
           FAIL_NODE(list, error,
                     "has a prompt of %lld tokens, and with a reply of %lld that exceeds the model's %lld positions; "
                     "shorten it, or lower eval.max_tokens",
                     (long long)prompts->longest, (long long)prompts->max_tokens, (long long)model->context_length);
}

bool eval_prompts_encode(Pool *pool, const Node *list, EvalPromptSettings settings, EvalPrompts *prompts, Error *error)
{
    *prompts = (EvalPrompts){0};
    if (!list || !list->count)
        return true;
    if (vision_is_classifier(settings.model->vision))
        return FAIL_NODE(list, error, "cannot be answered by a classifier, which writes no text; remove the key");
    prompts->given = json_own(pool, json_array());
    prompts->tokens = POOL_NEW(pool, Tokens, list->count);
    prompts->count = list->count;
    RecordEncoder encoder = {0};
    if (settings.tokenizer)
        encoder = record_encoder_create(pool, settings.tokenizer, NULL, POOL_NEW(pool, ReadOptions, 1));
    bool strings_are_turns =
        settings.trains_on_chats && !encoder.chat_error && !encoder_reads_prompts(&settings.model->encoder);
    for (int i = 0; i < list->count; i++) {
        json_t *prompt = prompt_write(list->children[i]);
        if (json_is_string(prompt) && strings_are_turns)
            prompt = json_pack("[{s:s,s:o}]", "role", "user", "content", prompt);
        json_array_append_new(prompts->given, prompt);
        if (!settings.tokenizer) {
            prompts->tokens[i].count = json_bytes(json_incref(prompt));
        } else if (!prompt_tokenize(pool, &settings, &encoder, prompt, &prompts->tokens[i], error)) {
            node_prefix_path(list->children[i], error);
            return false;
        }
        prompts->longest = max_i64(prompts->longest, prompts->tokens[i].count);
    }
    return max_tokens_resolve(list, settings, prompts, error);
}
