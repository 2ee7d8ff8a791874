/* From a record's text to its ids: checking, parsing, filtering and tokenizing, which any thread of any rank can do. */
#pragma once

#include "data/records/pictures.h"
#include "data/records/reading.h"
#include "data/records/record.h"

typedef struct {
    const Tokenizer *tokenizer;
    const char *field; /* NULL to go by each record's keys */
    const Filters *filters;
    const Columns *columns;
    ChatFormat chat;
    const Error *no_chat; /* why conversations cannot be encoded, or NULL */
    bool in_pairs;        /* it takes only prompts with completions, and keeps the two apart */

    /* For a model that reads images. Only the rank that has the files can encode for it. */
    const Vision *vision;
    ImageChat image_chat;
    InputFiles files;
} RecordEncoder;

/* `vision` may be NULL. The tokenizer must suit it. */
RecordEncoder encoder_create(Pool *pool, const Tokenizer *tokenizer, const Vision *vision, const Reading *reading);

/* Replaces `encoded` with the parcel's records, in order and without blank lines. */
void parcel_encode(const RecordEncoder *encoder, const Buffer *parcel, int threads, Buffer *encoded);
