/* What tokenizers need to know of Unicode, through utf8proc. All take valid UTF-8. */
#pragma once

#include "core/buffer.h"

/* SentencePiece's sign for a space. */
#define SPACE_MARK "\xe2\x96\x81"

typedef enum {
    FORM_COMPOSED = 1,
    FORM_COMPATIBLE = 2,
} NormalizationForm; /* neither is NFD, and both are NFKC */

void unicode_append(Buffer *out, int32_t character);

/* Where the white space that starts at `at` ends, and where that which ends at `at` starts. */
int64_t unicode_space_end(Text text, int64_t at);
int64_t unicode_space_start(Text text, int64_t at);

/* Where the grapheme cluster that starts at `at` ends. */
int64_t unicode_grapheme_end(Text text, int64_t at);

/* Each character alone, so a final sigma is not special. */
void unicode_lower(Text text, Buffer *out);

void unicode_normalize(Text text, int form, Buffer *out);
