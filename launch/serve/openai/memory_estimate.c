/* Typical sizes of generated text, token ids and log-probabilities, in memory and as JSON. */
#include "launch/serve/openai/memory_estimate.h"

#include "launch/serve/openai/choice.h"

enum {
    TYPICAL_TOKENS = 1024,
    TOKEN_TEXT_BYTES = 8,
    TOKEN_ID_JSON_BYTES = 7,
    /* The JSON of one log-probability in either API, and of the rest of a token's entry. */
    CHAT_LOGPROB_JSON_BYTES = 96,
    TEXT_LOGPROB_JSON_BYTES = 40,
    LOGPROB_ENTRY_JSON_BYTES = 48,
    CHOICE_BYTES = 2 * KIB,   /* whatever its length */
    TEXT_COPIES = 6,          /* exist at once while one choice's text becomes JSON */
    WRITING_BYTES = 32 * KIB, /* the JSON tree of one token's log-probabilities, or a block of the response */
};

/* An array in a pool doubles as it grows, and its earlier copies are not freed. */
static int64_t grown_bytes(int64_t count, int64_t size)
{
    int64_t capacity = 1;
    while (capacity < count)
        capacity *= 2;
    return 2 * capacity * size;
}

/* The memory of one choice, in bytes. */
typedef struct {
    int64_t text;
    int64_t state;    /* its tokens, text and log-probabilities while it is generated */
    int64_t response; /* its JSON in a response that is not streamed */
} ChoiceEstimate;

static ChoiceEstimate choice_estimate(const CompletionRequest *params, const Prompt *prompt)
{
    /* A large max_tokens is mostly a bound that outputs stay far below, and plain text can take its memory as it comes.
     * Log-probabilities are so costly that a limit which the request names is taken at its word. */
    int64_t tokens = prompt->max_tokens;
    if (!params->logprobs || params->max_tokens == LENGTH_UNSET)
        tokens = min_i64(tokens, TYPICAL_TOKENS);
    int64_t logprob_entries = 0;
    if (params->logprobs)
        logprob_entries = tokens + (params->echo ? prompt->tokens.count : 0);
    int64_t logprob_json = params->is_chat ? CHAT_LOGPROB_JSON_BYTES : TEXT_LOGPROB_JSON_BYTES;
    int64_t entry_json = LOGPROB_ENTRY_JSON_BYTES + (1 + params->top_logprobs) * logprob_json;

    ChoiceEstimate estimate = {.text = tokens * TOKEN_TEXT_BYTES + (params->echo ? prompt->text.size : 0)};
    estimate.state = CHOICE_BYTES + grown_bytes(tokens, sizeof(int32_t)) + grown_bytes(estimate.text, 1) +
                     grown_bytes(logprob_entries, sizeof(LogprobEntry));
    estimate.response = estimate.text + logprob_entries * entry_json;
    if (params->return_token_ids)
        estimate.response += tokens * TOKEN_ID_JSON_BYTES;
    return estimate;
}

int64_t completion_memory_estimate(const CompletionRequest *params)
{
    int64_t state = 0;
    int64_t response = 0;
    int64_t longest_text = 0;
    for (int64_t i = 0; i < params->prompts.count; i++) {
        ChoiceEstimate choice = choice_estimate(params, &params->prompts.items[i]);
        state += params->n * choice.state;
        response += params->n * choice.response;
        longest_text = max_i64(longest_text, choice.text);
    }
    int64_t output = params->stream ? 2 * MAX_UNSENT_BYTES : response + TEXT_COPIES * longest_text;
    return state + WRITING_BYTES + output;
}
