/* The record splitter reads a source's files in order and splits them into records. A long text file is one record in
 * several pieces, of which it holds only one at a time. */
#pragma once

#include "data/records/read_options.h"
#include "data/records/record.h"
#include "data/tokenizers/tokenizer.h"

typedef struct RecordSplitter RecordSplitter;

RecordSplitter *record_splitter_create(Pool *pool, InputFiles files, const ReadOptions *options,
                                       const Tokenizer *tokenizer);

/* Appends to `records` until that has `bytes` or the files end. The records before a failure stay in it. */
MUST_CHECK bool record_splitter_fill(RecordSplitter *splitter, Buffer *records, int64_t bytes, Error *error);
