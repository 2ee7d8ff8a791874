/* Some or all of the tokens of a list of files, in the cache. Its records are kept whole if they are conversations or
 * each has its own row. Otherwise they are documents in one stream, which may be cut anywhere. */
#pragma once

#include "data/cache/prepare.h"
#include "data/cache/token_cache.h"

typedef struct {
    const TokenCache *token_cache;
    CacheEntry cache_entry;
    int64_t first_token, token_count; /* its tokens in the store */
    Range records;                    /* likewise, if they are kept whole */
    Digest digest;        /* of all in it that decides a batch, so neither the files' names nor their encodings */
    Digest stream_digest; /* the same without the bounds of documents */
    struct PackedRows *packings; /* of its whole records, for each length in use */
} Corpus;

/* Collective. Finds or builds the cache of rank 0's files. Conversations are kept whole, and if asked documents too. */
MUST_CHECK bool corpus_open(Pool *pool, const Preparation *preparation, bool whole_documents, Corpus *corpus,
                            Error *error);

/* Moves a share of the tokens, or of the whole records, from the end of `corpus` to `tail`. Of several records, it
 * moves at least one. */
MUST_CHECK bool corpus_split(Corpus *corpus, double share, Corpus *tail, Error *error);

/* Collective. Sets the digests. If its documents are `separated`, their bounds enter wherever the tokens do not imply
 * them, that is where a document's last token is not `end_token` or another of its tokens is. */
MUST_CHECK bool corpus_digest(const World *world, Corpus *corpus, bool separated, int32_t end_token, Error *error);

/* Whether a store's tokens have this stream digest, where they are whole records or documents. It reads them all. */
bool token_cache_has_digest(const TokenCache *store, Range tokens, const char *digest);

/* What its records are: "documents", "conversations" or "images". */
const char *corpus_kind(const Corpus *corpus);
