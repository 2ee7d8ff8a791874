/* The steps that normalisers, pre-tokenizers and decoders share. */
#pragma once

#include "data/tokenizers/chain.h"

typedef enum {
    PREFIX_ALWAYS,
    PREFIX_IF_ABSENT,
    PREFIX_IF_ABSENT_AND_FIRST,
} PrefixMode;

Step step_prefix(Reader *reader, Text prefix, PrefixMode mode);
Step step_replace(Reader *reader, Pattern pattern, Text content);

/* GPT-2's alphabet gives each byte a visible character, so that a vocabulary of bytes can be written as text. */
int32_t alphabet_character(int byte);
int alphabet_byte(int32_t character); /* -1 for a character outside the alphabet */
Step step_to_alphabet(void);
bool chain_maps_bytes(const Chain *chain); /* it has that step */

/* Leaves a piece that has any other character as it is. */
Step step_from_alphabet(void);

/* The settings that the pre-tokenizer and the decoder called Metaspace share. */
typedef struct {
    Text replacement; /* of a space */
    bool prefixed;
    PrefixMode mode;
} Metaspace;

Metaspace metaspace_read(Reader *reader, const json_t *part);
