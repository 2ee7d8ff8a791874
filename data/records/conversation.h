/* A conversation as ids, with a flag on those that count in the loss: the assistant's, or a completion's. */
#pragma once

#include "data/chat.h"
#include "data/tokenizer.h"

/* What a chat template takes for today: 26 July 2024, as Llama 3.1's does. */
#define TRAINING_DATE ((time_t)1721952000)

typedef struct {
    Tokens tokens;
    bool *counted;
} Conversation;

/* A tokenizer's template, and how it ends the assistant's turns. */
typedef struct {
    const Tokenizer *tokenizer;
    const ChatTemplate *compiled;
    Text closing;       /* what it writes after the last turn's content */
    bool has_end_token; /* in that text */
} ChatFormat;

/* If the template `takes_parts`, a message's content is a list of them. */
MUST_CHECK bool chat_format_open(Pool *pool, const Tokenizer *tokenizer, bool takes_parts, ChatFormat *format,
                                 Error *error);

/* Every message has a role. The assistant's turns count from messages[first_counted] on. `tools` may be NULL. */
MUST_CHECK bool conversation_of_chat(Pool *pool, const ChatFormat *format, json_t *messages, json_t *tools,
                                     size_t first_counted, Conversation *conversation, Error *error);

/* The prompt and the completion are encoded apart, each as a document is. All of the completion counts. */
Conversation conversation_of_pair(Pool *pool, const Tokenizer *tokenizer, Text prompt, Text completion);

/* `text` is a prompt of `prompt_bytes`, and then its completion. */
Conversation conversation_of_completion(Pool *pool, const Tokenizer *tokenizer, Text text, int64_t prompt_bytes);
