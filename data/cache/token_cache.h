/* The token cache: pre-tokenized records, with their boundaries and loss masks. It is one table, or a view of
 * several. docs/reference/data.md has the format. */
#pragma once

#include "data/cache/image_cache.h"
#include "data/records/columns.h"
#include "data/records/filters.h"
#include "optim/objective.h"

enum {
    RECORD_INDEX_STRIDE = 1024,
    KEY_VALUES = 2,    /* the 64-bit values of a record's key */
    FACTS_FORMS = 256, /* a record's facts are its characters times this, plus its form */
};

typedef enum { KIND_ANY, KIND_DOCUMENTS, KIND_CONVERSATIONS } RecordKind;

typedef struct {
    Column *tokens;
    Column *loss_mask;    /* empty unless the records are conversations */
    Column *record_ends;  /* in format 1, empty for documents */
    Column *record_index; /* how many records end by every 1,024th token; may be NULL */
    Column *record_keys;  /* empty except under `deduplicate`; NULL in format 1 */
    Column *record_facts; /* only where duplicates are yet to be dropped, to take them out of the counts */
    int64_t result_counts[FILTER_RESULT_COUNT]; /* how many records had each filter result */
    int64_t form_counts[FORM_COUNT];            /* how many kept records had each form; all 0 in format 1 */
    int64_t plain_prompts;                      /* how many had a string as their prompt, duplicates included */
    int64_t characters;                         /* in the kept records */
    int64_t trained_tokens;                     /* the tokens that the loss mask keeps */
    int64_t columns_seen;                       /* in any record, as column_mapping_bits gives them */
    int64_t next_piece;                         /* where the next segment of its file starts; 0 if there is none */
    ImageCache images;
} TokenCache;

/* Creates the columns in a new table, or opens those of an old one. `vision` may be NULL. */
void token_cache_attach(Pool *pool, TokenCache *cache, Table *table, int64_t vocab_size, const Vision *vision);

/* Does the same for just `record_ends` and `record_index`. */
void token_cache_attach_records(TokenCache *cache, Table *table);

/* Writes the cache's counts to a new table, or reads them from an old one. */
void token_cache_transfer_counts(TokenCache *cache, Table *table);

void token_cache_add_counts(TokenCache *total, const TokenCache *part);

/* Opens a cache, which stays open until the pool is freed. */
MUST_CHECK bool token_cache_open(Pool *pool, TableFile file, const Vision *vision, TokenCache *cache, Error *error);

/* `cache` may be NULL. */
static inline bool token_cache_has_conversations(const TokenCache *cache)
{
    return cache && cache->loss_mask && column_size(cache->loss_mask) > 0;
}

/* Whether some of those went through the chat template. `cache` may be NULL. */
static inline bool token_cache_has_chats(const TokenCache *cache)
{
    return token_cache_has_conversations(cache) && cache->plain_prompts < cache->result_counts[RECORD_KEPT];
}

/* Pairs and prompts are stored as conversations are; data/packing/record_layout.h says how. */
static inline ObjectiveKind token_cache_objective(const TokenCache *cache)
{
    if (cache->form_counts[FORM_PREFERENCE])
        return OBJECTIVE_DPO;
    return cache->form_counts[FORM_PROMPT] ? OBJECTIVE_GRPO : OBJECTIVE_SFT;
}

/* An empty cache has KIND_ANY. */
static inline RecordKind token_cache_kind(const TokenCache *cache)
{
    if (token_cache_has_conversations(cache))
        return KIND_CONVERSATIONS;
    return column_size(cache->tokens) ? KIND_DOCUMENTS : KIND_ANY;
}

/* Appends the offset at which a record ends. */
void token_cache_end_record(TokenCache *cache, int64_t end);

/* Finds the token at which a record starts. One past the last record gives the end of the tokens. */
MUST_CHECK bool token_cache_record_start(const TokenCache *cache, int64_t record, int64_t *token, Error *error);

/* Counts the records that end at or before the offset `token`. */
MUST_CHECK bool token_cache_count_records(const TokenCache *cache, int64_t token, int64_t *records, Error *error);

/* Sets `ends_record[i]` for each of `tokens` that is the last of its record. With an index, the cost does not
 * depend on the cache's size. */
MUST_CHECK bool token_cache_mark_record_ends(const TokenCache *cache, Range tokens, bool *ends_record, Error *error);
