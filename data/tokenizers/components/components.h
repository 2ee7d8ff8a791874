/* The sections of tokenizer.json, each read by the file of its name. They follow the behaviour of Hugging Face's
 * tokenizers library, which defines the format. A NULL part is an absent one. */
#pragma once

#include "core/sha256.h"
#include "data/tokenizers/components/steps.h"
#include "data/tokenizers/models/vocabulary.h"

void normalizer_read(TokenizerReader *reader, const json_t *component, StepList *steps);

/* The normaliser called Precompiled. */
TokenizerStep precompiled_read_step(TokenizerReader *reader, const json_t *component);

void pre_tokenizer_read(TokenizerReader *reader, const json_t *component, StepList *steps);

/* Each gives the step that turns words into ids, and adds what it knows beyond `vocabulary` to `hash`. The
 * `options` replace those of the part, but stay out of the hash; they may be NULL. */
TokenizerStep bpe_read(TokenizerReader *reader, const json_t *component, const json_t *options, Vocabulary *vocabulary,
                       Sha256 *hash);
TokenizerStep unigram_read(TokenizerReader *reader, const json_t *component, const json_t *options,
                           Vocabulary *vocabulary, Sha256 *hash);

/* The ids that go around a text, or NO_TOKEN. */
typedef struct {
    int32_t prefix, suffix;
} Affixes;

Affixes post_processor_read(TokenizerReader *reader, const json_t *component);

/* A new section, from the ids and the texts of the tokens. */
json_t *post_processor_write(Affixes frame, Text before, Text after);

typedef enum {
    TRIM_NOTHING,
    TRIM_ONE_SPACE,
    TRIM_FIRST_TOKEN, /* of all its spaces */
} LeadingSpaceTrim;

/* Makes a chain from one token's text to its bytes, and says what the start of a whole text loses. */
LeadingSpaceTrim decoder_read(TokenizerReader *reader, const json_t *component, StepList *steps);
