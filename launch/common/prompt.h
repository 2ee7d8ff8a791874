/* Texts and conversations become the ids that a model reads. Any number of threads may call these. */
#pragma once

#include "data/chat.h"
#include "launch/common/inference.h"

/* With what the tokenizer puts before a text, if this one `begins` a document. */
MUST_CHECK bool prompt_of_text(Pool *pool, const Inference *inference, Text text, bool begins, Tokens *tokens,
                               Error *error);

/* The model must have a template. */
MUST_CHECK bool prompt_template(Pool *pool, const Inference *inference, const ChatTemplate **template, Error *error);

/* Supplies the chat's special tokens. A template that wants a first token writes it, so `begins` is seldom right. */
MUST_CHECK bool prompt_of_chat(Pool *pool, const Inference *inference, const ChatTemplate *template, Chat chat,
                               bool begins, Tokens *tokens, Error *error);

/* A prompt without tokens becomes the end token, which in training comes before each document. */
MUST_CHECK bool prompt_fill_empty(const Inference *inference, Tokens *tokens, Error *error);
