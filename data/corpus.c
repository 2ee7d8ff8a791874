#include "data/corpus.h"

#include <string.h>

#include "core/json.h"
#include "data/cache/notes.h"
#include "data/files/image_files.h"

enum { BLOCK_VALUES = 64 * KIB };

typedef struct {
    const Preparation *preparation;
    InputFiles files;  /* the preparation's, and then the images that they name */
    Digest identity;   /* of the files, before any was read */
    Audience audience; /* of the files */
} Build;

static Audience files_audience(InputFiles files, const char *destination)
{
    Pool pool = {0};
    Names paths = {POOL_NEW(&pool, const char *, files.count), files.count};
    for (int i = 0; i < files.count; i++)
        paths.items[i] = files.items[i].path;
    Audience audience = audience_of(paths, destination);
    pool_free(&pool);
    return audience;
}

/* Files that have not changed since they were last read are not read again. */
static bool content_digest(Pool *pool, Build *build, Digest *digest, Error *error)
{
    const Shelf *shelf = build->preparation->shelf;
    InputFiles files = build->files;
    bool settled = false;
    build->identity = input_files_identity(files, &settled);
    if (!shelf->folder)
        return input_files_digest(files, shelf->world->threads, digest, error);
    build->audience = files_audience(files, shelf->folder);
    const char *note = path_join(pool, shelf->folder, pool_format(pool, ".files/%s", build->identity.hex));
    if (digest_recall(note, digest))
        return true;
    if (!input_files_digest(files, shelf->world->threads, digest, error))
        return false;
    if (settled)
        digest_remember(note, build->audience, *digest);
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
                                 preparation->tokenizer->encoding.hex, "reading", reading_write(preparation->reading)));
    json_object_del(json_object_get(key, "reading"), "format"); /* the content has each file's */
    json_object_set_new(key, "format_version", json_integer(TABLE_FORMAT_VERSION));
    json_object_set_new(key, "block_bytes", json_integer(TABLE_BLOCK_BYTES));
    if (preparation->held_out)
        json_object_set_new(key, "held_out", json_string(preparation->held_out_version.hex));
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

static bool store_make(const void *task, const TableFile *file, Error *error)
{
    const Build *build = task;
    bool settled = false;
    return preparation_run(build->preparation, file, error) &&
           (!file || strcmp(input_files_identity(build->files, &settled).hex, build->identity.hex) == 0 ||
            FAIL_INPUT(error, "a file changed while it was being read; run again once all are complete"));
}

bool corpus_open(Pool *pool, const Preparation *preparation, bool whole_documents, Corpus *corpus, Error *error)
{
    const Shelf *shelf = preparation->shelf;
    const World *world = shelf->world;
    Build build = {preparation};
    Store *store = POOL_NEW(pool, Store, 1);
    Digest version = {0};
    if (!world_agree(world, world->rank != 0 || version_find(pool, &build, &version, error), error))
        return false;
    *corpus = (Corpus){store, shelf_find_cache(pool, shelf, version, build.audience)};
    TableOrder order = {.cache = &corpus->cache, .name = STORE_FILE, .make = store_make, .task = &build};
    TableFile file;
    if (!shelf_provide(pool, shelf, order, &file, error) ||
        !world_agree(world, store_open(pool, file, preparation->vision, store, error), error))
        return false;
    corpus->count = column_size(store->tokens);
    if (whole_documents || store_holds_conversations(store))
        corpus->records.count = column_size(store->ends);
    return true;
}

const char *corpus_kind(const Corpus *corpus)
{
    if (vision_classifies(corpus->store->gallery.vision))
        return "images";
    return store_holds_conversations(corpus->store) ? "conversations" : "documents";
}

bool corpus_split(Corpus *corpus, double share, Corpus *tail, Error *error)
{
    *tail = *corpus;
    int64_t records = corpus->records.count;
    tail->records.count = max_i64(records > 1, (int64_t)((double)records * share));
    tail->records.first = corpus->records.count -= tail->records.count;
    tail->first = corpus->count - (int64_t)((double)corpus->count * share);
    if (records && !store_boundary(corpus->store, tail->records.first, &tail->first, error))
        return false;
    tail->count = corpus->count - tail->first;
    corpus->count = tail->first;
    return true;
}

static bool column_hash(const Column *column, Range range, int64_t width, Sha256 *hash, Error *error)
{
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

static bool stream_hash(const Corpus *corpus, int32_t end_token, Sha256 *hash, Error *error)
{
    const Store *store = corpus->store;
    Range tokens = {corpus->first, corpus->count};
    return column_hash(store->tokens, tokens, sizeof(int32_t), hash, error) &&
           (!store_holds_conversations(store) ||
            (column_hash(store->counted, tokens, sizeof(bool), hash, error) &&
             column_hash(store->ends, corpus->records, sizeof(int64_t), hash, error) &&
             gallery_hash(&store->gallery, tokens, hash, error)));
}

bool store_has_digest(const Store *store, Range tokens, const char *digest)
{
    Error unread;
    Corpus corpus = {store, .first = tokens.first, .count = tokens.count};
    int64_t end = 0;
    bool ok = !store_holds_conversations(store) ||
              (column_count_below(store->ends, tokens.first + 1, &corpus.records.first, &unread) &&
               column_count_below(store->ends, range_end(tokens) + 1, &end, &unread));
    corpus.records.count = end - corpus.records.first;
    Sha256 hash = sha256_begin();
    ok = ok && stream_hash(&corpus, 0, &hash, &unread);
    return strcmp(sha256_end(&hash).hex, digest) == 0 && ok;
}

/* Adds the places at which the tokens do not imply the documents' bounds. */
static bool bounds_hash(const Corpus *corpus, int32_t end_token, Sha256 *hash, Error *error)
{
    Pool pool = {0};
    int32_t *ids = POOL_NEW(&pool, int32_t, BLOCK_VALUES);
    bool *is_last = POOL_NEW(&pool, bool, BLOCK_VALUES);
    bool ok = true;
    for (int64_t done = 0; ok && done < corpus->count; done += BLOCK_VALUES) {
        Range block = range_piece(corpus->first + corpus->count, corpus->first + done, BLOCK_VALUES);
        ok = column_read(corpus->store->tokens, block, ids, error) &&
             store_mark_ends(corpus->store, block, is_last, error);
        for (int64_t i = 0; ok && i < block.count; i++)
            if (is_last[i] != (ids[i] == end_token))
                sha256_add(hash, &(int64_t){done + i}, sizeof(int64_t));
    }
    pool_free(&pool);
    return ok;
}

typedef bool (*CorpusHasher)(const Corpus *corpus, int32_t end_token, Sha256 *hash, Error *error);

/* Each digest is worked out once, and kept in the cache under `name`. */
static bool digest_find(const Corpus *corpus, const char *name, CorpusHasher add, int32_t end_token, Digest *digest,
                        Error *error)
{
    Pool pool = {0};
    const char *folder = corpus->cache.folder;
    const char *note =
        folder ? pool_format(&pool, "%s/%s-%lld-%lld", folder, name, (long long)corpus->first, (long long)corpus->count)
               : NULL;
    bool ok = note && digest_recall(note, digest);
    if (!ok) {
        Sha256 hash = sha256_begin();
        ok = add(corpus, end_token, &hash, error);
        *digest = sha256_end(&hash);
        if (ok && note)
            digest_remember(note, corpus->cache.audience, *digest);
    }
    pool_free(&pool);
    return ok;
}

bool corpus_digest(const World *world, Corpus *corpus, bool separated, int32_t end_token, Error *error)
{
    enum { STREAM, BOUNDS, PARTS };
    Digest empty = sha256_of("", 0);
    Digest parts[PARTS] = {empty, empty};
    bool has_bounds = separated && !store_holds_conversations(corpus->store);
    bool ok = world->rank != 0 || !corpus->count ||
              (digest_find(corpus, "sha256", stream_hash, end_token, &parts[STREAM], error) &&
               (!has_bounds || digest_find(corpus, "bounds", bounds_hash, end_token, &parts[BOUNDS], error)));
    if (!world_agree(world, ok, error))
        return false;
    world_broadcast(world, 0, parts, sizeof parts);
    corpus->stream_digest = parts[STREAM];
    corpus->digest = strcmp(parts[BOUNDS].hex, empty.hex) == 0 ? parts[STREAM] : sha256_of(parts, sizeof parts);
    return true;
}
