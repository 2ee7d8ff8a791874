/* Checks a source's settings, samples its parts, and joins them. */
#include "data/megatron/source.h"

#include "data/cache/joined_cache.h"
#include "data/files/stored_files.h"
#include "data/megatron/part.h"

typedef struct {
    InputFiles files;
    MegatronPart *parts; /* [files] */
    const Tokenizer *tokenizer;
} MegatronSource;

bool megatron_source_detect(const Preparation *preparation)
{
    InputFiles files = preparation->files;
    return world_max(preparation->cache_folder->world, files.count && files.items[0].format == FORMAT_MEGATRON);
}

static bool settings_check(Pool *pool, const Preparation *preparation, Error *error)
{
    if (preparation->is_seq2seq || preparation->vision)
        return FAIL_INPUT(error, "Megatron's files hold only documents of text, and this model trains on %s",
                          preparation->vision ? "images" : "records with a prompt and a completion");
    const ReadOptions *options = preparation->read_options;
    if (options->objective != OBJECTIVE_SFT)
        return FAIL_INPUT(error,
                          "Megatron's files hold only documents of text, which the objective %s cannot use; give "
                          "it a source of records",
                          objective_names[options->objective]);
    const char *key = read_options_difference(pool, options, &(ReadOptions){.format = options->format});
    return !key || FAIL_INPUT(error, "%s cannot apply to Megatron's files, which are read as they are; remove it", key);
}

static void bytes_or(void *left, const void *right, int64_t bytes)
{
    for (int64_t i = 0; i < bytes; i++)
        ((uint8_t *)left)[i] |= ((const uint8_t *)right)[i];
}

/* Each rank samples some of the parts, and leaves the others zero. */
static bool parts_sample(const World *world, const MegatronSource *source, Error *error)
{
    Range own = range_split(source->files.count, world->size, world->rank);
    bool ok = true;
    for (int64_t i = own.first; ok && i < range_end(own); i++)
        ok = megatron_part_sample(source->files.items[i].name, source->tokenizer, &source->parts[i], error);
    world_all_reduce(world, source->parts, source->files.count * (int64_t)sizeof *source->parts, bytes_or);
    return world_all_ok(world, ok, error);
}

static MegatronDigests digests_compute(const MegatronSource *source)
{
    const MegatronPart *end = source->parts + source->files.count;
    Sha256 hash = sha256_init();
    for (const MegatronPart *part = source->parts; part < end; part++)
        sha256_update(&hash, &part->sample, sizeof part->sample);
    Digest sample = sha256_peek(&hash);
    for (const MegatronPart *part = source->parts; part < end; part++)
        sha256_update(&hash, &part->stamps, sizeof part->stamps);
    return (MegatronDigests){sample, sha256_final(&hash)};
}

static bool part_open(Pool *pool, const void *context, int64_t part, TokenCache *cache, Error *error)
{
    const MegatronSource *source = context;
    return megatron_part_open(pool, source->files.items[part].name, source->tokenizer, &source->parts[part], cache,
                              error);
}

static void parts_join(Pool *pool, const MegatronSource *source, TokenCache *cache)
{
    int64_t count = source->files.count;
    int64_t *token_ends = POOL_NEW(pool, int64_t, count);
    int64_t *record_ends = POOL_NEW(pool, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        token_ends[i] = (i ? token_ends[i - 1] : 0) + source->parts[i].tokens;
        record_ends[i] = (i ? record_ends[i - 1] : 0) + source->parts[i].documents;
    }
    CacheParts parts = {
        .count = count, .token_ends = token_ends, .record_ends = record_ends, .open = part_open, .context = source};
    token_cache_join(pool, parts, cache);
    cache->result_counts[RECORD_KEPT] = record_ends[count - 1];
}

bool megatron_source_open(Pool *pool, const Preparation *preparation, TokenCache *cache, MegatronDigests *digests,
                          Error *error)
{
    const World *world = preparation->cache_folder->world;
    if (!settings_check(pool, preparation, error))
        return false;
    MegatronSource *source = POOL_NEW(pool, MegatronSource, 1);
    source->files = preparation->files;
    input_files_broadcast(pool, world, &source->files);
    source->parts = POOL_NEW(pool, MegatronPart, source->files.count);
    source->tokenizer = preparation->tokenizer;
    if (!parts_sample(world, source, error))
        return false;
    *digests = digests_compute(source);
    parts_join(pool, source, cache);
    return true;
}
