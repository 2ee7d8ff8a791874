/* Readers for the components of tokenizer.json. They follow the behaviour of Hugging Face's tokenizers library, which
 * defines the format. A NULL component is an absent one. */
#pragma once

#include "core/sha256.h"
#include "data/tokenizers/components/steps.h"
#include "data/tokenizers/models/vocabulary.h"

void normalizer_read(TokenizerReader *reader, const json_t *component, StepList *steps);

/* Reads the normalizer of the type Precompiled. */
TokenizerStep precompiled_read_step(TokenizerReader *reader, const json_t *component);

void pre_tokenizer_read(TokenizerReader *reader, const json_t *component, StepList *steps);

/* Each of these reads a model, fills `vocabulary`, and returns the step that turns words into ids. What the model holds
 * besides its vocabulary goes into `hash`. `overrides` replaces options of the model without entering the hash, and may
 * be NULL. */
TokenizerStep bpe_read(TokenizerReader *reader, const json_t *component, const json_t *overrides,
                       Vocabulary *vocabulary, Sha256 *hash);
TokenizerStep unigram_read(TokenizerReader *reader, const json_t *component, const json_t *overrides,
                           Vocabulary *vocabulary, Sha256 *hash);

/* The ids that the post-processor puts around a text, such as BOS and EOS. Either may be NO_TOKEN. */
typedef struct {
    int32_t prefix, suffix;
} Affixes;

Affixes post_processor_read(TokenizerReader *reader, const json_t *component);

/* Returns a new TemplateProcessing component, from the ids and the texts of the two tokens. */
json_t *post_processor_write(Affixes affixes, Text prefix, Text suffix);

/* What decoding removes from the start of a whole text. */
typedef enum {
    TRIM_NOTHING,
    TRIM_ONE_SPACE,
    TRIM_FIRST_TOKEN, /* all the spaces of the first token */
} LeadingSpaceTrim;

/* Builds the steps that turn one token into its bytes. */
LeadingSpaceTrim decoder_read(TokenizerReader *reader, const json_t *component, StepList *steps);
