/* Counts each source's skipped, dropped and truncated records against the limits. */
#include "data/sources/drop_limits.h"

#include <string.h>

#include "core/number.h"
#include "data/packing/packed_rows.h"

enum { MAX_OVERLONG_PERCENT = 5, MAX_SKIPPED_PERCENT = 90 };

typedef struct {
    Pool pool;
    Log *log;
    const Dataset *dataset;
    const Curriculum *curriculum;
    const PreviousRun *previous;
    Error *error;
} DropCheck;

/* Returns the index that a source has in the previous run, or -1 unless it had the same tokens there. */
static int previous_source_find(const PreviousRun *previous, const DataSource *source)
{
    if (!previous)
        return -1;
    const Node *digest = node_get(node_get(node_get(previous->manifest, "sources"), source->name), "sha256");
    bool same = digest && digest->text && strcmp(digest->text, source->train.digest.hex) == 0;
    return same ? dataset_find_source(previous->dataset, source->name) : -1;
}

/* Whether some curriculum stage packs the source into rows of this shape. */
static bool curriculum_packs(const Curriculum *curriculum, const Dataset *dataset, int source, RowShape shape)
{
    for (const CurriculumStage *stage = curriculum->stages; stage < curriculum->stages + curriculum->count; stage++)
        if (stage_uses_source(stage, dataset, source) && row_shape_equal(stage_row_shape(stage), shape))
            return true;
    return false;
}

static bool previous_run_drops(const PreviousRun *previous, const DataSource *source, RowShape shape)
{
    int index = previous_source_find(previous, source);
    return index >= 0 && previous->dataset->sources[index].overlong != OVERLONG_TRUNCATE &&
           curriculum_packs(previous->curriculum, previous->dataset, index, shape);
}

static bool skipped_check(DropCheck *check, const DataSource *source, const Node *paths, const TokenCache *cache)
{
    int64_t records = 0;
    for (int result = 0; result < FILTER_RESULT_COUNT; result++)
        records += cache->result_counts[result];
    int64_t skipped = cache->result_counts[RECORD_BAD];
    return 100 * skipped <= MAX_SKIPPED_PERCENT * records || previous_source_find(check->previous, source) >= 0 ||
           FAIL_NODE(paths, check->error,
                     "has %s records, of which %s are bad, so skipping them leaves next to nothing; remove on_error to "
                     "see what is wrong with the first",
                     number_format_count(records).text, number_format_count(skipped).text);
}

/* Describes `count` overlong records, as in "96 of its 98 conversations, which have more than 16 tokens". */
static const char *overlong_text(DropCheck *check, const DataSource *source, const Corpus *corpus, RowShape shape,
                                 int64_t count)
{
    Pool *pool = &check->pool;
    const char *kind = corpus_kind(corpus);
    const char *subject = pool_format(pool, "%s, which", kind);
    if (encoder_reads_prompts(&check->dataset->encoder))
        subject = pool_format(pool, "pairs, whose prompts have more than %s tokens or whose completions",
                              number_format_count(shape.encoder_length).text);
    else if (check->dataset->vision)
        subject = pool_format(pool, "%s, which have more than %s rows of images or which", kind,
                              number_format_count(shape.encoder_length).text);
    const char *room =
        shape.max_tokens ? pool_format(pool, " and so no room for max_tokens, %lld", (long long)shape.max_tokens) : "";
    return pool_format(pool, "%s of its %s %s%s have more than %s tokens%s", number_format_count(count).text,
                       number_format_count(corpus->records.count).text,
                       corpus == &source->validation ? "held-out " : "", subject,
                       number_format_count(shape.sequence_length - shape.max_tokens).text, room);
}

/* Says why a source that truncates still drops some records. */
static const char *drop_reason(const DropCheck *check, const DataSource *source)
{
    if (source->overlong != OVERLONG_TRUNCATE)
        return "";
    return check->dataset->vision ? ", and would lose an image or all that counts if truncated"
                                  : ", and would lose all that counts if truncated";
}

/* Validation records are few, so their drops are measured against the whole source. */
static bool overlong_check(DropCheck *check, const DataSource *source, const Corpus *corpus, const PackedRows *packed)
{
    int index = (int)(source - check->dataset->sources);
    int64_t records = source->train.records.count + (corpus == &source->validation ? corpus->records.count : 0);
    const char *dropped = overlong_text(check, source, corpus, packed->shape, packed->dropped);
    bool drops_too_many = 100 * packed->dropped > MAX_OVERLONG_PERCENT * records;
    if (source->overlong == OVERLONG_AUTO && drops_too_many &&
        curriculum_packs(check->curriculum, check->dataset, index, packed->shape) &&
        !previous_run_drops(check->previous, source, packed->shape))
        return FAIL_NODE(source->path->parent, check->error,
                         "would drop %s; %s keeps 99%%, or set its overlong to drop%s", dropped,
                         packed_rows_suggestion(&check->pool, packed), packed->shape.max_tokens ? "" : " or truncate");
    if (packed->truncated)
        log_notice(check->log, "the source '%s' truncates %s", source->name,
                   overlong_text(check, source, corpus, packed->shape, packed->truncated));
    if (packed->dropped)
        log_notice(check->log, "the source '%s' drops %s%s", source->name, dropped, drop_reason(check, source));
    return true;
}

static bool source_check(DropCheck *check, const DataSource *source)
{
    bool ok = skipped_check(check, source, source->path, source->train.token_cache) &&
              (!source->validation_path ||
               skipped_check(check, source, source->validation_path, source->validation.token_cache));
    const Corpus *const splits[] = {&source->train, &source->validation};
    for (int i = 0; i < COUNT_OF(splits); i++)
        for (const PackedRows *packed = splits[i]->packings; ok && packed; packed = packed->next)
            ok = overlong_check(check, source, splits[i], packed);
    return ok;
}

bool drop_limits_check(Log *log, const Dataset *dataset, const Curriculum *curriculum, const PreviousRun *previous,
                       Error *error)
{
    DropCheck check = {.log = log, .dataset = dataset, .curriculum = curriculum, .previous = previous, .error = error};
    bool ok = true;
    for (int i = 0; ok && i < dataset->names.count; i++)
        ok = source_check(&check, &dataset->sources[i]);
    pool_free(&check.pool);
    return ok;
}
