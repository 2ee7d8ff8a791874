/* The sections of tokenizer.json, each read by the file of its name. They follow the behaviour of Hugging Face's
 * tokenizers library, which defines the format. A NULL part is an absent one. */
#pragma once

#include "core/sha256.h"
#include "data/tokenizers/chain.h"
#include "data/tokenizers/tables.h"

void normalizer_read(Reader *reader, const json_t *part, Chain *chain);

/* The normaliser called Precompiled. */
Step charsmap_read(Reader *reader, const json_t *part);

void pre_tokenizer_read(Reader *reader, const json_t *part, Chain *chain);

/* Each gives the step that turns words into ids, and adds what it knows beyond `vocabulary` to `hash`. The
 * `options` replace those of the part, but stay out of the hash; they may be NULL. */
Step bpe_read(Reader *reader, const json_t *part, const json_t *options, Vocabulary *vocabulary, Sha256 *hash);
Step unigram_read(Reader *reader, const json_t *part, const json_t *options, Vocabulary *vocabulary, Sha256 *hash);

/* The ids that go around a text, or NO_TOKEN. */
typedef struct {
    int32_t before, after;
} Frame;

Frame post_processor_read(Reader *reader, const json_t *part);

/* A new section, from the ids and the texts of the tokens. */
json_t *post_processor_write(Frame frame, Text before, Text after);

typedef enum {
    TRIM_NOTHING,
    TRIM_ONE_SPACE,
    TRIM_FIRST_TOKEN, /* of all its spaces */
} Trim;

/* Makes a chain from one token's text to its bytes, and says what the start of a whole text loses. */
Trim decoder_read(Reader *reader, const json_t *part, Chain *chain);
