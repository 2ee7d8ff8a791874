/* Reads a source's files in order and cuts them into records, holding no more than one piece of text. */
#pragma once

#include "data/records/reading.h"
#include "data/records/record.h"
#include "data/tokenizer.h"

typedef struct Cutter Cutter;

Cutter *cutter_create(Pool *pool, InputFiles files, const Reading *reading, const Tokenizer *tokenizer);

/* Appends records until the parcel has `bytes` or the files end. Those before a failure stay in it. */
MUST_CHECK bool cutter_fill(Cutter *cutter, Buffer *parcel, int64_t bytes, Error *error);
