/* Opens a corpus from its parts or from Megatron's files, and splits it. */
#include "data/sources/corpus.h"

#include "data/cache/deduplicated_cache.h"
#include "data/cache/joined_cache.h"
#include "data/megatron/source.h"

static bool cached_corpus_open(Pool *pool, const Preparation *preparation, Corpus *corpus, Error *error)
{
    const CacheFolder *folder = preparation->cache_folder;
    bool is_first = folder->world->rank == 0;
    TokenCache *cache = POOL_NEW(pool, TokenCache, 1);
    *corpus = (Corpus){.token_cache = cache};
    Digest version = is_first ? preparation_version(preparation) : (Digest){0};
    /* Earlier releases left the duplicates out of one table for the whole source. */
    bool has_duplicates = preparation->read_options->filters.deduplicate &&
                          !world_max(folder->world, is_first && cache_folder_has(folder, version, TOKEN_CACHE_FILE));
    Digest parts_version =
        is_first && has_duplicates ? preparation_files_version(preparation, preparation->files, KIND_ANY) : version;
    if (!part_list_open(pool, preparation, parts_version, &corpus->parts, cache, error))
        return false;
    corpus->cache_entry = corpus->parts->entry;
    if (!has_duplicates)
        return true;
    corpus->cache_entry =
        cache_folder_find_entry(pool, folder, version, KEPT_RECORDS_FILE, preparation->files.permissions);
    return token_cache_deduplicate(pool, preparation, &corpus->cache_entry, cache, &corpus->token_runs, error);
}

/* Megatron's files are read in place, so their entry in the cache holds only packed rows, if anything. */
static bool megatron_corpus_open(Pool *pool, const Preparation *preparation, Corpus *corpus, Error *error)
{
    const CacheFolder *folder = preparation->cache_folder;
    TokenCache *cache = POOL_NEW(pool, TokenCache, 1);
    MegatronDigests digests;
    if (!megatron_source_open(pool, preparation, cache, &digests, error))
        return false;
    Permissions permissions = {0};
    if (folder->world->rank == 0 && folder->path)
        permissions = input_files_permissions(preparation->files, folder->path);
    *corpus =
        (Corpus){.token_cache = cache,
                 .cache_entry = cache_folder_find_entry(pool, folder, digests.version, TOKEN_CACHE_FILE, permissions),
                 .sample = digests.sample};
    return true;
}

bool corpus_open(Pool *pool, const Preparation *preparation, bool whole_documents, Corpus *corpus, Error *error)
{
    bool opened = megatron_source_detect(preparation) ? megatron_corpus_open(pool, preparation, corpus, error)
                                                      : cached_corpus_open(pool, preparation, corpus, error);
    if (!opened)
        return false;
    const TokenCache *cache = corpus->token_cache;
    corpus->token_count = column_size(cache->tokens);
    if (whole_documents || token_cache_has_conversations(cache))
        corpus->records.count = column_size(cache->record_ends);
    return true;
}

const char *corpus_kind(const Corpus *corpus)
{
    if (vision_is_classifier(corpus->token_cache->images.vision))
        return "images";
    ObjectiveKind objective = token_cache_objective(corpus->token_cache);
    if (objective != OBJECTIVE_SFT)
        return objective == OBJECTIVE_DPO ? "pairs" : "prompts";
    return token_cache_has_conversations(corpus->token_cache) ? "conversations" : "documents";
}

bool corpus_split(Corpus *corpus, double fraction, Corpus *tail, Error *error)
{
    *tail = *corpus;
    int64_t records = corpus->records.count;
    int64_t min_records = records > 1 ? 1 : 0;
    tail->records.count = max_i64(min_records, (int64_t)((double)records * fraction));
    corpus->records.count -= tail->records.count;
    tail->records.first = corpus->records.count;
    tail->first_token = corpus->token_count - (int64_t)((double)corpus->token_count * fraction);
    if (records && !token_cache_record_start(corpus->token_cache, tail->records.first, &tail->first_token, error))
        return false;
    tail->token_count = corpus->token_count - tail->first_token;
    corpus->token_count = tail->first_token;
    return true;
}

int64_t corpus_table_count(const Corpus *corpus)
{
    const PartList *parts = corpus->parts;
    return 1 + (parts && parts->versions ? min_i64(parts->count, MAX_OPEN_PARTS) : 0) + (corpus->token_runs != NULL);
}
