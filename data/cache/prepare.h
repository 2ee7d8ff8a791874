/* Tokenizes files into a store, on all ranks and threads. Rank 0 reads the files, hands each rank a parcel of records
 * in turn, and writes the results in the same order, so the store does not depend on who took part. */
#pragma once

#include "data/cache/cache_folder.h"
#include "data/cache/token_cache.h"
#include "data/images/vision.h"
#include "data/records/read_options.h"
#include "data/tokenizers/tokenizer.h"

typedef struct {
    const CacheFolder *cache_folder;
    const char *name; /* of the source */
    const ReadOptions *read_options;
    const Tokenizer *tokenizer;
    InputFiles files;     /* on rank 0 */
    bool is_seq2seq;      /* the records are for a model whose encoder reads the prompts */
    const Vision *vision; /* of a model that reads images */
    bool is_validation;   /* its records are few, and may all lack a column */

    /* Under `deduplicate`, the validation records, which are left out. */
    const TokenCache *validation;
    Digest validation_version;
} Preparation;

/* Collective, but only rank 0 has a file, and can fail. */
MUST_CHECK bool preparation_run(const Preparation *preparation, const TableFile *file, Error *error);
