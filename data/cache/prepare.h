/* Data preparation: tokenizes a source's files into a token cache, on all ranks and threads. Rank 0 reads the files,
 * hands each rank a buffer of records in turn, and writes the results in the same order, so the cache does not depend
 * on who took part. */
#pragma once

#include "data/cache/cache_folder.h"
#include "data/cache/token_cache.h"
#include "data/images/vision.h"
#include "data/records/read_options.h"
#include "data/tokenizers/tokenizer.h"

typedef struct {
    const CacheFolder *cache_folder;
    const char *name; /* the source's */
    const ReadOptions *read_options;
    const Tokenizer *tokenizer;
    InputFiles files;     /* on rank 0 */
    bool is_seq2seq;      /* the model's encoder reads the prompts */
    const Vision *vision; /* NULL unless the model reads images */
    bool is_validation;   /* its records are few, and may all lack a column */

    /* Under `deduplicate`, the validation records, which are left out. */
    const TokenCache *validation;
    Digest validation_version;
} Preparation;

/* Collective. Only rank 0 has a `file`, and only it can fail. */
MUST_CHECK bool preparation_run(const Preparation *preparation, const TableFile *file, Error *error);
