/* Incremental detokenization: decodes one token at a time, like DecodeStream in Hugging Face's tokenizers. For a text
 * of its own, the pieces join to what transformers decodes. So the space that encoding puts before a text is dropped,
 * and with clean_up_tokenization_spaces so are those before punctuation. */
#pragma once

#include "data/tokenizers/tokenizer.h"

enum { CLEAN_UP_RULES = 10 };

/* The caller sets the first two members, and leaves the rest zero. */
typedef struct {
    const Tokenizer *tokenizer;
    bool starts_text; /* if false, the tokens continue a prompt, and their bytes pass unchanged */
    bool has_output;
    int matched[CLEAN_UP_RULES]; /* how many bytes of each rule's pattern have matched, and are held back */
} DecodeStream;

/* Returns what the token adds to the text, without any bytes that later tokens may still change. */
Text decode_stream_step(Pool *pool, DecodeStream *stream, int32_t id);

/* Returns the bytes that were still held back. */
Text decode_stream_finish(Pool *pool, DecodeStream *stream);
