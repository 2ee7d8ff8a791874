/* Unicode normalization, case and white space for tokenizers, through utf8proc. All functions take valid UTF-8. */
#pragma once

#include "core/buffer.h"

/* U+2581, with which SentencePiece and Metaspace write a space. */
#define SPACE_MARK "\xe2\x96\x81"

typedef enum {
    FORM_COMPOSED = 1,
    FORM_COMPATIBLE = 2,
} NormalizationForm; /* NFD has neither flag, and NFKC has both */

void unicode_append(Buffer *out, int32_t character);

/* These return the end of the white space that starts at `at`, and the start of that which ends there. */
int64_t unicode_space_end(Text text, int64_t at);
int64_t unicode_space_start(Text text, int64_t at);

/* Returns the end of the grapheme cluster that starts at `at`. */
int64_t unicode_grapheme_end(Text text, int64_t at);

/* Lowers each character alone, so a final sigma is not special. */
void unicode_lower(Text text, Buffer *out);

void unicode_normalize(Text text, int form, Buffer *out);
