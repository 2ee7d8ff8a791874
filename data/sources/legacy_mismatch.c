#include "data/sources/legacy_mismatch.h"

#include <string.h>

#include "core/number.h"

/* The files that rules 1 read as records. All others they took for text. */
#define RULES_1_RECORDS "*.@(@(jsonl|ndjson)?(.gz|.zst|.zstd)|json.@(gz|zst|zstd))"

enum { BLOCK_TOKENS = 64 * KIB };

typedef struct {
    Pool *pool;
    const Tokenizer *tokenizer;
    const DataSource *before;
    const Corpus *corpus;
    InputFiles files;
    bool has_same_name; /* its path ends as it did, so its files are presumably the same */
    const char *digest; /* as recorded */

    /* From the run's own cache, if that still lies beside the new one. */
    int64_t same_ids, same_flags; /* how many tokens the two begin with alike, or -1 */
    int32_t ids_then[2], id_now;  /* the last id that they share, and then the first that differ; -1 for none */
} Inquiry;

static const char *bounds_blame(const Inquiry *inquiry)
{
    return strcmp(inquiry->digest, inquiry->corpus->stream_digest.hex) == 0
               ? "took an end token inside a record for the end of a document"
               : NULL;
}

static const char *format_blame(const Inquiry *inquiry)
{
    for (int i = 0; inquiry->has_same_name && !inquiry->before->read_options.format && i < inquiry->files.count; i++) {
        const InputFile *file = &inquiry->files.items[i];
        if (file->format > FORMAT_TEXT && !file_name_matches(file->name, RULES_1_RECORDS))
            return pool_format(inquiry->pool, "took %s for plain text, though it is %s", file->name,
                               file_formats[file->format].title);
    }
    return NULL;
}

static const char *folder_blame(const Inquiry *inquiry)
{
    StringList left_out = inquiry->files.left_out;
    if (!inquiry->has_same_name || !left_out.count)
        return NULL;
    return pool_format(inquiry->pool, "read all of the data set's folder, with %s%s", left_out.items[0],
                       left_out.count > 1 ? " and other files that do not belong" : "");
}

static const char *validation_blame(const Inquiry *inquiry)
{
    int64_t repeated = inquiry->corpus->token_cache->result_counts[RECORD_IN_VALIDATION];
    if (!repeated || !inquiry->before->validation_path)
        return NULL;
    return pool_format(inquiry->pool, "also trained on %s of the validation records",
                       number_format_count(repeated).text);
}

static const char *mask_blame(const Inquiry *inquiry)
{
    if (inquiry->same_ids < 0 || inquiry->ids_then[1] != inquiry->id_now || inquiry->same_flags == inquiry->same_ids ||
        inquiry->same_flags < 0)
        return NULL;
    return pool_format(inquiry->pool, "gave the same tokens a wrong loss mask, first at token %s",
                       number_format_count(inquiry->same_flags).text);
}

static const char *repeat_blame(const Inquiry *inquiry)
{
    int32_t id = inquiry->ids_then[1];
    bool frames = id >= 0 && (id == inquiry->tokenizer->prefix_token_id || id == inquiry->tokenizer->eos_token_id);
    if (!frames || id != inquiry->ids_then[0])
        return NULL;
    Text name = tokenizer_id_to_token(inquiry->tokenizer, id);
    return pool_format(inquiry->pool, "added a second %.*s to records that had one", (int)name.size, name.bytes);
}

static const char *deed_guess(const Inquiry *inquiry)
{
    const Tokenizer *tokenizer = inquiry->tokenizer;
    const char *deed = "gave them other ids or another loss mask";
    if (inquiry->corpus->token_cache->images.vision)
        deed = "gave them other pixels, other ids or another loss mask";
    else if (strcmp(tokenizer->encoding_digest.hex, tokenizer->digest.hex) != 0)
        deed = "gave them other ids than transformers' tokenizer does, or another loss mask";
    if (inquiry->ids_then[1] == inquiry->id_now)
        return deed;
    return pool_format(inquiry->pool, "%s; token %s had the id %d, and now has %d", deed,
                       number_format_count(inquiry->same_ids).text, inquiry->ids_then[1], inquiry->id_now);
}

/* How many values of `width` bytes two columns begin with alike, or -1 if one cannot be read. */
static int64_t columns_compare(const Column *a, const Column *b, int64_t width)
{
    Pool pool = {0};
    char *first = pool_alloc(&pool, BLOCK_TOKENS, (size_t)width);
    char *second = pool_alloc(&pool, BLOCK_TOKENS, (size_t)width);
    int64_t count = min_i64(column_size(a), column_size(b));
    int64_t same = 0;
    for (int64_t start = 0; same == start && start < count; start += BLOCK_TOKENS) {
        Range block = range_chunk(count, start, BLOCK_TOKENS);
        Error unread;
        int64_t bytes = 0;
        bool read = column_read(a, block, first, &unread) && column_read(b, block, second, &unread);
        while (bytes < block.count * width && first[bytes] == second[bytes])
            bytes++;
        same = read ? same + bytes / width : -1;
    }
    pool_free(&pool);
    return same;
}

static int32_t id_at(const Column *tokens, int64_t place)
{
    int32_t id = 0;
    Error unread;
    bool exists = range_contains((Range){0, column_size(tokens)}, place);
    return exists && column_read(tokens, (Range){place, 1}, &id, &unread) ? id : -1;
}

/* Format 1 has no digests of its own, so all its tokens must have those that the run recorded. */
static bool store_is_recorded(const TokenCache *store, const Node *facts, bool has_own_files)
{
    int64_t size = column_size(store->tokens);
    int64_t trained = 0;
    if (!has_own_files && !number_parse_integer(node_get_string(facts, "tokens", ""), &trained))
        return false;
    Range held_out = {trained, size - trained};
    return trained >= 0 && trained <= size &&
           (!trained || token_cache_has_digest(store, (Range){0, trained}, node_get_string(facts, "sha256", ""))) &&
           (!held_out.count ||
            token_cache_has_digest(store, held_out, node_get_string(facts, "validation_sha256", "")));
}

static void caches_compare(Inquiry *inquiry, const Node *facts, bool has_own_files)
{
    const char *version = node_get_string(facts, has_own_files ? "validation_version" : "version", "");
    Pool pool = {0};
    const TokenCache *now = inquiry->corpus->token_cache;
    const char *folder = path_join(&pool, path_parent(&pool, inquiry->corpus->cache_entry.folder), version);
    TokenCache then;
    Error gone;
    TableFile file = {path_join(&pool, folder, TOKEN_CACHE_FILE)};
    if (!strchr(version, '/') && token_cache_open(&pool, file, now->images.vision, &then, &gone) &&
        store_is_recorded(&then, facts, has_own_files)) {
        int64_t same = inquiry->same_ids = columns_compare(then.tokens, now->tokens, sizeof(int32_t));
        if (token_cache_has_conversations(&then) && token_cache_has_conversations(now))
            inquiry->same_flags = columns_compare(then.loss_mask, now->loss_mask, sizeof(bool));
        inquiry->ids_then[0] = id_at(then.tokens, same - 1);
        inquiry->ids_then[1] = id_at(then.tokens, same);
        inquiry->id_now = id_at(now->tokens, same);
    }
    pool_free(&pool);
}

static const char *last_part(Pool *pool, const Node *paths)
{
    const char *path =
        paths && paths->text ? path_resolve(pool, path_expand_user(pool, paths->folder, paths->text)) : "";
    return strrchr(path, '/') ? strrchr(path, '/') : path;
}

LegacyMismatch legacy_mismatch_find(Pool *pool, const Tokenizer *tokenizer, const DataSource *source, bool held_out,
                                    RecordedData recorded)
{
    static const char *(*const blames[])(const Inquiry *) = {bounds_blame,     format_blame, folder_blame,
                                                             validation_blame, mask_blame,   repeat_blame};
    int index = dataset_find_source(recorded.dataset, source->name);
    const Corpus *corpus = held_out ? &source->validation : &source->train;
    int64_t rules = 0;
    bool is_older =
        !number_parse_integer(node_get_string(recorded.manifest, "rules", ""), &rules) || rules < PREPARATION_VERSION;
    if (index < 0 || !corpus->token_cache || !is_older)
        return (LegacyMismatch){0};
    const Node *facts = node_get(node_get(recorded.manifest, "sources"), source->name);
    const DataSource *before = &recorded.dataset->sources[index];
    bool has_own_files = held_out && source->validation_path;
    Inquiry inquiry = {
        .pool = pool,
        .tokenizer = tokenizer,
        .before = before,
        .corpus = corpus,
        .files = has_own_files ? source->validation_files : source->files,
        .has_same_name = strcmp(last_part(pool, has_own_files ? source->validation_path : source->path),
                                last_part(pool, has_own_files ? before->validation_path : before->path)) == 0,
        .digest = node_get_string(facts, held_out ? "validation_sha256" : "sha256", ""),
        .same_ids = -1,
        .same_flags = -1,
        .ids_then = {-1, -1},
        .id_now = -1,
    };
    caches_compare(&inquiry, facts, has_own_files);
    /* If the caches agree, another share is held out. */
    bool caches_agree =
        inquiry.same_ids >= 0 && inquiry.ids_then[1] == inquiry.id_now && !corpus->token_cache->images.vision;
    for (int i = 0; i < COUNT_OF(blames); i++) {
        const char *deed = blames[i](&inquiry);
        if (deed)
            return (LegacyMismatch){.cause = deed, .is_certain = true};
    }
    return (LegacyMismatch){caches_agree ? NULL : deed_guess(&inquiry)};
}
