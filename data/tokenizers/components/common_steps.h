/* The steps that normalizers, pre-tokenizers and decoders share: prepending, replacing, ByteLevel and Metaspace. */
#pragma once

#include "data/tokenizers/components/steps.h"

typedef enum {
    PREFIX_ALWAYS,
    PREFIX_IF_ABSENT,
    PREFIX_IF_ABSENT_AND_FIRST,
} PrefixMode;

TokenizerStep step_prefix(TokenizerReader *reader, Text prefix, PrefixMode mode);
TokenizerStep step_replace(TokenizerReader *reader, Pattern pattern, Text content);

/* ByteLevel maps each byte to a visible character, as GPT-2's bytes_to_unicode does, so that a vocabulary of bytes can
 * be written as text. */
int32_t byte_level_character(int byte);
int byte_level_byte(int32_t character); /* -1 for a character outside the alphabet */
TokenizerStep step_byte_level_encode(void);
bool step_list_is_byte_level(const StepList *steps); /* whether it has that step */

/* This step leaves a piece unchanged if it has any character outside the alphabet. */
TokenizerStep step_byte_level_decode(void);

/* The settings that the pre-tokenizer and the decoder called Metaspace share. */
typedef struct {
    Text replacement; /* what replaces a space */
    bool prefixed;
    PrefixMode mode;
} Metaspace;

Metaspace metaspace_read(TokenizerReader *reader, const json_t *component);
