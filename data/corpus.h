/* Some or all of the tokens of a list of files, in the cache. Documents form one stream, each between the tokenizer's
 * first token, if it has one, and its end token. Conversations keep their bounds. */
#pragma once

#include "data/cache/prepare.h"
#include "data/cache/store.h"

typedef struct {
    const Store *store;
    const char *folder;   /* of its cache */
    Digest version;       /* of the files' bytes and all that decides their tokens */
    int64_t first, count; /* its tokens in the store */
    Range conversations;  /* likewise; none if it holds documents */
    Digest digest;        /* of the tokens, so neither the files' names nor their encodings enter it */
    struct Pack *packs;   /* of its conversations, for each length in use */
} Corpus;

/* Collective. Finds or builds the cache of rank 0's files. */
MUST_CHECK bool corpus_open(Pool *pool, const Preparation *preparation, Corpus *corpus, Error *error);

/* Moves a share of the tokens, or of the conversations, from the end of `corpus` to `tail`. Of several conversations,
 * it moves at least one. */
MUST_CHECK bool corpus_split(Corpus *corpus, double share, Corpus *tail, Error *error);

/* Collective. Sets the digest. */
MUST_CHECK bool corpus_digest(const World *world, Corpus *corpus, Error *error);

/* Where one of the store's conversations starts, or the last one ends. */
MUST_CHECK bool store_boundary(const Store *store, int64_t conversation, int64_t *token, Error *error);
