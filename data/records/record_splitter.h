/* Reads a source's files in order and cuts them into records, holding no more than one piece of text. */
#pragma once

#include "data/records/read_options.h"
#include "data/records/record.h"
#include "data/tokenizers/tokenizer.h"

typedef struct RecordSplitter RecordSplitter;

RecordSplitter *record_splitter_create(Pool *pool, InputFiles files, const ReadOptions *reading,
                                       const Tokenizer *tokenizer);

/* Appends records until the parcel has `bytes` or the files end. Those before a failure stay in it. */
MUST_CHECK bool record_splitter_fill(RecordSplitter *cutter, Buffer *parcel, int64_t bytes, Error *error);
