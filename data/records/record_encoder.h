/* The record encoder turns a record's text into token ids and a loss mask. It checks, parses, filters and tokenizes,
 * which any thread of any rank can do. */
#pragma once

#include "data/records/read_options.h"
#include "data/records/record.h"
#include "data/records/record_images.h"

typedef struct {
    const Tokenizer *tokenizer;
    const char *field; /* NULL to go by each record's keys */
    const Filters *filters;
    const ColumnMapping *columns;
    ObjectiveKind objective;
    int reward_matches; /* as in ReadOptions */
    ChatFormat chat;
    const Error *chat_error; /* why conversations cannot be encoded, or NULL */
    bool is_seq2seq;         /* it takes only prompts with completions, and keeps the two apart */

    /* These serve a model that reads images. Only the rank that has the files can encode for it. */
    const Vision *vision;
    ImageChat image_chat;
    InputFiles files;
} RecordEncoder;

/* `vision` may be NULL. The tokenizer must suit it. */
RecordEncoder record_encoder_create(Pool *pool, const Tokenizer *tokenizer, const Vision *vision,
                                    const ReadOptions *options);

/* Replaces the content of `encoded` with the encoded `records`, in order and without blank lines. */
void record_buffer_encode(const RecordEncoder *encoder, const Buffer *records, int threads, Buffer *encoded);
