/* A corpus is one split of a source: some or all of the tokens in a token cache. Its records are kept whole if they are
 * conversations or each has its own row. Otherwise they are documents in one stream, which may be split anywhere. */
#pragma once

#include "data/cache/kept_runs.h"
#include "data/cache/part_list.h"

typedef struct {
    const TokenCache *token_cache;
    CacheEntry cache_entry;
    int64_t first_token, token_count; /* its span of the token cache */
    Range records;                    /* its span of the cache's records; empty unless they are kept whole */
    Digest digest;               /* covers all that decides a batch, so neither the files' names nor their encodings */
    Digest stream_digest;        /* covers the same, without the boundaries of documents */
    bool is_chunked;             /* both are the one digest of data/sources/chunked_digest.h */
    Digest sample;               /* stands for the tokens of Megatron's files in both digests; otherwise empty */
    struct PackedRows *packings; /* a list, with one entry for each row shape in use */

    /* These say how the token cache is made up. */
    const PartList *parts;      /* NULL for Megatron's files */
    const KeptRuns *token_runs; /* the parts' tokens that deduplication leaves; or NULL */
} Corpus;

/* Collective. Finds or builds the token cache of rank 0's files. Conversations are kept whole, and with
 * `whole_documents` so are documents. */
MUST_CHECK bool corpus_open(Pool *pool, const Preparation *preparation, bool whole_documents, Corpus *corpus,
                            Error *error);

/* The train/validation split: moves a fraction of the tokens, or of the whole records, from the end of `corpus` to
 * `tail`. If there are several records, it moves at least one. */
MUST_CHECK bool corpus_split(Corpus *corpus, double fraction, Corpus *tail, Error *error);

/* The most tables that reading its token cache keeps open. */
int64_t corpus_table_count(const Corpus *corpus);

/* Returns what the records are: "documents", "conversations", "images", "pairs" or "prompts". */
const char *corpus_kind(const Corpus *corpus);
