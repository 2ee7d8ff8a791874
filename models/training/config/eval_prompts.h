/* The recipe's `eval.prompts`, which the model answers at each evaluation. Each is a string or a list of messages. */
#pragma once

#include "models/nn/model.h"
#include "models/weights/assets/model_assets.h"

/* With these limits, a step's prompts and replies fit into a line of the metrics. */
enum {
    MAX_EVAL_PROMPTS = 64,
    MAX_EVAL_PROMPT_BYTES = 256 * KIB, /* of all prompts together, as JSON */
    MAX_REPLY_BYTES = 704 * KIB,       /* of all replies together, as JSON */
    MAX_REPLY_TOKENS = 32768,
};

typedef struct {
    json_t *given;  /* an array; a string that goes through the chat template has become a list of one message */
    Tokens *tokens; /* [count] */
    int count;
    int64_t longest;    /* the most tokens in a prompt */
    int64_t max_tokens; /* of a reply */
} EvalPrompts;

/* Checks the form and the size of the list, which may be NULL. */
MUST_CHECK bool eval_prompts_check(const Node *list, Error *error);

/* Returns a checked list as a new array. */
json_t *eval_prompts_write(const Node *list);

typedef struct {
    const Model *model;
    const Tokenizer *tokenizer; /* NULL in a plan for another machine, which allows a token for each byte */
    bool trains_on_chats;       /* then a string is the user's turn of a chat, if there is a template */
    int64_t max_tokens;         /* 0 for the default */
} EvalPromptSettings;

/* Tokenizes a checked list as training tokenizes its prompts. */
MUST_CHECK bool eval_prompts_encode(Pool *pool, const Node *list, EvalPromptSettings settings, EvalPrompts *prompts,
                                    Error *error);
