#include "data/corpus.h"

#include <string.h>

#include "core/json.h"
#include "data/records/image_files.h"

typedef struct {
    const Preparation *preparation;
    InputFiles files; /* the preparation's, and then the images that they name */
    Digest identity;  /* of the files, before any was read */
} Build;

/* Files that have not changed since they were last read are not read again. */
static bool content_digest(Pool *pool, Build *build, Digest *digest, Error *error)
{
    const Shelf *shelf = build->preparation->shelf;
    InputFiles files = build->files;
    bool settled = false;
    build->identity = input_files_identity(files, &settled);
    const char *note = path_join(pool, shelf->folder, pool_format(pool, ".files/%s", build->identity.hex));
    if (digest_recall(note, digest))
        return true;
    if (!input_files_digest(files, shelf->world->threads, digest, error))
        return false;
    if (settled)
        digest_remember(note, *digest);
    return true;
}

static bool version_find(Pool *pool, Build *build, Digest *version, Error *error)
{
    const Preparation *preparation = build->preparation;
    Digest content;
    build->files = preparation->files;
    if ((preparation->vision &&
         !image_files_list(pool, preparation->files, &preparation->reading->columns, &build->files, error)) ||
        !content_digest(pool, build, &content, error))
        return false;
    json_t *key =
        json_own(pool, json_pack("{s:i,s:s,s:s,s:o}", "rules", PREPARATION_RULES, "content", content.hex, "tokenizer",
                                 preparation->tokenizer->digest.hex, "reading", reading_write(preparation->reading)));
    json_object_del(json_object_get(key, "reading"), "format"); /* the content has each file's */
    if (preparation->in_pairs)
        json_object_set_new(key, "pairs", json_true());
    else if (preparation->files.any_records && !preparation->reading->field)
        json_object_set_new(key, "chat", json_string(tokenizer_chat_digest(preparation->tokenizer).hex));
    if (preparation->vision)
        json_object_set_new(
            key, "images",
            json_pack("[o,s]", vision_identity(preparation->vision), image_files_labels(preparation->files).hex));
    const char *text = json_format(pool, key, JSON_COMPACT | JSON_SORT_KEYS);
    *version = sha256_of(text, (int64_t)strlen(text));
    return true;
}

static bool store_make(const void *task, const char *path, Error *error)
{
    const Build *build = task;
    bool settled = false;
    return preparation_run(build->preparation, path, error) &&
           (!path || strcmp(input_files_identity(build->files, &settled).hex, build->identity.hex) == 0 ||
            FAIL_INPUT(error, "a file changed while it was being read; run again once all are complete"));
}

bool corpus_open(Pool *pool, const Preparation *preparation, Corpus *corpus, Error *error)
{
    const Shelf *shelf = preparation->shelf;
    const World *world = shelf->world;
    Build build = {preparation};
    Store *store = POOL_NEW(pool, Store, 1);
    *corpus = (Corpus){store};
    if (!world_agree(world, world->rank != 0 || version_find(pool, &build, &corpus->version, error), error))
        return false;
    world_broadcast(world, 0, &corpus->version, sizeof corpus->version);
    corpus->folder = path_join(pool, shelf->folder, corpus->version.hex);
    const char *path = path_join(pool, corpus->folder, "tokens.h5");
    if (!shelf_provide(shelf, path, store_make, &build, error))
        return false;
    Table *table = table_open(pool, path);
    store_attach_columns(store, table, preparation->tokenizer->vocabulary);
    gallery_attach(pool, &store->gallery, table, preparation->vision);
    store_transfer_counts(store, table);
    corpus->count = column_size(store->tokens);
    corpus->conversations.count = column_size(store->ends);
    return world_agree(world, table_check(table, error) && gallery_open(pool, &store->gallery, error), error);
}

bool store_boundary(const Store *store, int64_t conversation, int64_t *token, Error *error)
{
    *token = 0;
    return !conversation || column_read(store->ends, (Range){conversation - 1, 1}, token, error);
}

bool corpus_split(Corpus *corpus, double share, Corpus *tail, Error *error)
{
    *tail = *corpus;
    int64_t conversations = corpus->conversations.count;
    tail->conversations.count = max_i64(conversations > 1, (int64_t)((double)conversations * share));
    tail->conversations.first = corpus->conversations.count -= tail->conversations.count;
    tail->first = corpus->count - (int64_t)((double)corpus->count * share);
    if (corpus->conversations.count && !store_boundary(corpus->store, tail->conversations.first, &tail->first, error))
        return false;
    tail->count = corpus->count - tail->first;
    corpus->count = tail->first;
    return true;
}

static bool column_hash(const Column *column, Range range, int64_t width, Sha256 *hash, Error *error)
{
    enum { BLOCK_VALUES = 64 * KIB };
    Pool pool = {0};
    void *values = pool_take(&pool, BLOCK_VALUES, (size_t)width);
    bool ok = true;
    for (int64_t first = range.first; ok && first < range_end(range); first += BLOCK_VALUES) {
        Range block = range_piece(range_end(range), first, BLOCK_VALUES);
        ok = column_read(column, block, values, error);
        sha256_add(hash, values, block.count * width);
    }
    pool_free(&pool);
    return ok;
}

static bool digest_find(Corpus *corpus, Error *error)
{
    Pool pool = {0};
    const Store *store = corpus->store;
    const char *note =
        pool_format(&pool, "%s/sha256-%lld-%lld", corpus->folder, (long long)corpus->first, (long long)corpus->count);
    bool ok = digest_recall(note, &corpus->digest);
    if (!ok) {
        Range tokens = {corpus->first, corpus->count};
        Sha256 hash = sha256_begin();
        ok = column_hash(store->tokens, tokens, sizeof(int32_t), &hash, error) &&
             (!corpus->conversations.count ||
              (column_hash(store->counted, tokens, sizeof(bool), &hash, error) &&
               column_hash(store->ends, corpus->conversations, sizeof(int64_t), &hash, error) &&
               gallery_hash(&store->gallery, tokens, &hash, error)));
        corpus->digest = sha256_end(&hash);
        if (ok)
            digest_remember(note, corpus->digest);
    }
    pool_free(&pool);
    return ok;
}

bool corpus_digest(const World *world, Corpus *corpus, Error *error)
{
    corpus->digest = sha256_of("", 0);
    if (!world_agree(world, world->rank != 0 || !corpus->count || digest_find(corpus, error), error))
        return false;
    world_broadcast(world, 0, &corpus->digest, sizeof corpus->digest);
    return true;
}
