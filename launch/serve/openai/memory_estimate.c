#include "launch/serve/openai/memory_estimate.h"

#include "launch/serve/openai/choice.h"

enum {
    USUAL_TOKENS = 1024,
    TEXT_BYTES = 8, /* of a token */
    ID_BYTES = 7,
    /* Of the JSON for one log-probability, and for the rest of a token's. */
    CHAT_LOGPROB_BYTES = 96,
    TEXT_LOGPROB_BYTES = 40,
    LOGGED_BYTES = 48,
    CHOICE_BYTES = 2 * KIB,   /* whatever its length */
    TEXT_COPIES = 6,          /* while one choice's text becomes JSON */
    WRITING_BYTES = 32 * KIB, /* the tree of one token's log-probabilities, or a block of the answer */
};

/* An array that doubles leaves all its smaller sizes standing. */
static int64_t grown_bytes(int64_t count, int64_t size)
{
    int64_t capacity = 1;
    while (capacity < count)
        capacity *= 2;
    return 2 * capacity * size;
}

int64_t completion_memory_estimate(const CompletionRequest *params)
{
    int64_t logprob = params->is_chat ? CHAT_LOGPROB_BYTES : TEXT_LOGPROB_BYTES;
    /* A great length is mostly a bound that replies stay far below, and plain text can take its memory as it comes. */
    bool is_costly = params->logprobs && params->max_tokens != LENGTH_UNSET;
    int64_t results = 0, answer = 0, longest_text = 0;
    for (const Prompt *prompt = params->prompts.items; prompt < params->prompts.items + params->prompts.count;
         prompt++) {
        int64_t tokens = min_i64(prompt->max_tokens, is_costly ? INT64_MAX : USUAL_TOKENS);
        int64_t logged = !params->logprobs ? 0 : tokens + (params->echo ? prompt->tokens.count : 0);
        int64_t text = tokens * TEXT_BYTES + (params->echo ? prompt->text.size : 0);
        results += params->n * (CHOICE_BYTES + grown_bytes(tokens, sizeof(int32_t)) + grown_bytes(text, 1) +
                                grown_bytes(logged, sizeof(LogprobEntry)));
        answer += params->n * (text + (params->return_token_ids ? tokens * ID_BYTES : 0) +
                               logged * (LOGGED_BYTES + (1 + params->top_logprobs) * logprob));
        longest_text = max_i64(longest_text, text);
    }
    return results + WRITING_BYTES + (params->stream ? 2 * MAX_UNSENT_BYTES : answer + TEXT_COPIES * longest_text);
}
