/* The steps that normalisers, pre-tokenizers and decoders share. */
#pragma once

#include "data/tokenizers/components/steps.h"

typedef enum {
    PREFIX_ALWAYS,
    PREFIX_IF_ABSENT,
    PREFIX_IF_ABSENT_AND_FIRST,
} PrefixMode;

TokenizerStep step_prefix(TokenizerReader *reader, Text prefix, PrefixMode mode);
TokenizerStep step_replace(TokenizerReader *reader, Pattern pattern, Text content);

/* GPT-2's alphabet gives each byte a visible character, so that a vocabulary of bytes can be written as text. */
int32_t byte_level_character(int byte);
int byte_level_byte(int32_t character); /* -1 for a character outside the alphabet */
TokenizerStep step_byte_level_encode(void);
bool step_list_is_byte_level(const StepList *steps); /* it has that step */

/* Leaves a piece that has any other character as it is. */
TokenizerStep step_byte_level_decode(void);

/* The settings that the pre-tokenizer and the decoder called Metaspace share. */
typedef struct {
    Text replacement; /* of a space */
    bool prefixed;
    PrefixMode mode;
} Metaspace;

Metaspace metaspace_read(TokenizerReader *reader, const json_t *component);
