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
    const PreviousRun *precedent;
    Error *error;
} Review;

/* The index that a source has in the precedent, or -1 unless it had the same tokens there. */
static int precedent_find(const PreviousRun *precedent, const DataSource *source)
{
    if (!precedent)
        return -1;
    const Node *digest = node_get(node_get(node_get(precedent->manifest, "sources"), source->name), "sha256");
    bool same = digest && digest->text && strcmp(digest->text, source->train.digest.hex) == 0;
    return same ? dataset_find_source(precedent->dataset, source->name) : -1;
}

static bool curriculum_packs(const Curriculum *curriculum, int source, RowShape shape)
{
    for (const CurriculumStage *stage = curriculum->stages; stage < curriculum->stages + curriculum->count; stage++)
        if (stage_uses_source(stage, source) && stage->sequence_length == shape.sequence_length &&
            stage->encoder_length == shape.encoder_length)
            return true;
    return false;
}

static bool precedent_drops(const PreviousRun *precedent, const DataSource *source, RowShape shape)
{
    int index = precedent_find(precedent, source);
    return index >= 0 && precedent->dataset->sources[index].overlong != OVERLONG_TRUNCATE &&
           curriculum_packs(precedent->curriculum, index, shape);
}

static bool skipped_check(Review *review, const DataSource *source, const Node *paths, const TokenCache *store)
{
    int64_t records = 0;
    for (int fate = 0; fate < FILTER_RESULT_COUNT; fate++)
        records += store->result_counts[fate];
    int64_t skipped = store->result_counts[RECORD_BAD];
    return 100 * skipped <= MAX_SKIPPED_PERCENT * records || precedent_find(review->precedent, source) >= 0 ||
           FAIL_NODE(paths, review->error,
                     "has %s records, of which %s are bad, so skipping them leaves next to nothing; remove on_error to "
                     "see what is wrong with the first",
                     number_format_count(records).text, number_format_count(skipped).text);
}

/* As in "96 of its 98 conversations, which have more than 16 tokens". */
static const char *overlong_text(Review *review, const DataSource *source, const Corpus *corpus, RowShape shape,
                                 int64_t count)
{
    Pool *pool = &review->pool;
    const char *kind = corpus_kind(corpus);
    const char *subject = pool_format(pool, "%s, which", kind);
    if (encoder_reads_prompts(&review->dataset->encoder))
        subject = pool_format(pool, "pairs, whose prompts have more than %s tokens or whose completions",
                              number_format_count(shape.encoder_length).text);
    else if (review->dataset->vision)
        subject = pool_format(pool, "%s, which have more than %s rows of images or which", kind,
                              number_format_count(shape.encoder_length).text);
    return pool_format(pool, "%s of its %s %s%s have more than %s tokens", number_format_count(count).text,
                       number_format_count(corpus->records.count).text,
                       corpus == &source->validation ? "held-out " : "", subject,
                       number_format_count(shape.sequence_length).text);
}

/* Held-out records are few, so their losses are set against the whole source. */
static bool overlong_check(Review *review, const DataSource *source, const Corpus *corpus, const PackedRows *pack)
{
    int index = (int)(source - review->dataset->sources);
    int64_t records = source->train.records.count + (corpus == &source->validation ? corpus->records.count : 0);
    const char *dropped = overlong_text(review, source, corpus, pack->shape, pack->dropped);
    if (source->overlong == OVERLONG_AUTO && 100 * pack->dropped > MAX_OVERLONG_PERCENT * records &&
        curriculum_packs(review->curriculum, index, pack->shape) &&
        !precedent_drops(review->precedent, source, pack->shape))
        return FAIL_NODE(source->path->parent, review->error,
                         "would drop %s; %s keeps 99%%, or set its overlong to drop or truncate", dropped,
                         packed_rows_suggestion(&review->pool, pack));
    if (pack->truncated)
        log_notice(review->log, "the source '%s' truncates %s", source->name,
                   overlong_text(review, source, corpus, pack->shape, pack->truncated));
    if (pack->dropped)
        log_notice(review->log, "the source '%s' drops %s%s", source->name, dropped,
                   source->overlong != OVERLONG_TRUNCATE ? ""
                   : review->dataset->vision             ? ", and would lose an image or all that counts if truncated"
                                                         : ", and would lose all that counts if truncated");
    return true;
}

static bool source_check(Review *review, const DataSource *source)
{
    bool ok = skipped_check(review, source, source->path, source->train.token_cache) &&
              (!source->validation_path ||
               skipped_check(review, source, source->validation_path, source->validation.token_cache));
    const Corpus *const parts[] = {&source->train, &source->validation};
    for (int i = 0; i < COUNT_OF(parts); i++)
        for (const PackedRows *pack = parts[i]->packings; ok && pack; pack = pack->next)
            ok = overlong_check(review, source, parts[i], pack);
    return ok;
}

bool drop_limits_check(Log *log, const Dataset *dataset, const Curriculum *curriculum, const PreviousRun *precedent,
                       Error *error)
{
    Review review = {.log = log, .dataset = dataset, .curriculum = curriculum, .precedent = precedent, .error = error};
    bool ok = true;
    for (int i = 0; ok && i < dataset->names.count; i++)
        ok = source_check(&review, &dataset->sources[i]);
    pool_free(&review.pool);
    return ok;
}
