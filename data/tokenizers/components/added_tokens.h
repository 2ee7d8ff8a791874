/* Added tokens, special ones among them, are matched before the model sees a text: some in the raw text, and some once
 * it is normalized. */
#pragma once

#include "data/tokenizers/components/steps.h"
#include "data/tokenizers/models/vocabulary.h"

typedef struct {
    int32_t id;
    bool special;        /* it decodes to no text */
    bool normalized;     /* it is matched in the normalized text */
    bool lstrip, rstrip; /* it takes the white space on that side with it */
    bool single_word;    /* it is not matched inside a word */
} AddedToken;

typedef struct {
    Vocabulary contents; /* maps a token's text to its index in `tokens` */
    AddedToken *tokens;
    Text *match_texts; /* each token's text as it is matched: normalized, if the token is */
    int32_t next_id;
    bool split_special_tokens; /* special tokens are not matched, so their text is encoded like any other */
} AddedVocabulary;

AddedVocabulary added_vocabulary_create(Pool *pool, int64_t capacity, const Vocabulary *vocabulary);

/* Adds a token, from an object with `content` and the flags. As in the tokenizers library, a token in the model's
 * vocabulary keeps its id, and any other gets the next free one, whatever id the file states. A repeated token replaces
 * the earlier flags. */
void added_token_read(TokenizerReader *reader, const json_t *token, const Vocabulary *vocabulary,
                      AddedVocabulary *added);

/* Appends the steps of `normalizer`, between the two searches for added tokens. */
void added_vocabulary_append_steps(TokenizerReader *reader, AddedVocabulary *added, const StepList *normalizer,
                                   StepList *steps);
