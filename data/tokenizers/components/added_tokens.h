/* Added tokens are found before the model sees a text: some in the text as it is, and some once it is normalised. */
#pragma once

#include "data/tokenizers/components/steps.h"
#include "data/tokenizers/models/vocabulary.h"

typedef struct {
    int32_t id;
    bool special;        /* it stands for no text */
    bool normalized;     /* it is found in the normalised text */
    bool lstrip, rstrip; /* it takes the white space on that side with it */
    bool single_word;    /* it is not found inside a word */
} AddedToken;

typedef struct {
    Vocabulary contents; /* to the index of each token */
    AddedToken *tokens;
    Text *match_texts; /* each content, normalised if its token is */
    int32_t next_id;
    bool split_special_tokens; /* special tokens are not looked for */
} AddedVocabulary;

AddedVocabulary added_vocabulary_create(Pool *pool, int64_t capacity, const Vocabulary *vocabulary);

/* Takes an object with `content` and the flags. A token that the model has keeps its id, and any other gets the next
 * one, whatever id the file states: so does the tokenizers library. A content that comes again replaces the flags. */
void added_token_read(TokenizerReader *reader, const json_t *token, const Vocabulary *vocabulary,
                      AddedVocabulary *added);

/* Appends the steps of `normalizer`, between the two searches for added tokens. */
void added_vocabulary_append_steps(TokenizerReader *reader, AddedVocabulary *added, const StepList *normalizer,
                                   StepList *steps);
