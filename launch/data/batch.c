#include "core/json.h"
#include "launch/data/commands.h"
#include "models/training/start.h"

static json_t *rows_describe(const Batch *batch, const int32_t *values, int64_t length)
{
    json_t *rows = json_array();
    for (int64_t row = 0; row < batch->shape.sequences; row++) {
        json_t *list = json_array();
        for (int64_t i = 0; i < length; i++)
            json_array_append_new(list, json_integer(*values++));
        json_array_append_new(rows, list);
    }
    return rows;
}

/* Each has its number among the images of its source's cache, and its first token in the row. */
static json_t *images_describe(const Batch *batch, int64_t row)
{
    json_t *list = json_array();
    int64_t slots = batch_exhibit_slots(batch->shape);
    for (int64_t slot = row * slots; slot < (row + 1) * slots && batch->exhibits.places[slot] != NO_PLACE; slot++)
        json_array_append_new(list, json_pack("{s:I,s:i}", "number", (json_int_t)batch->exhibits.numbers[slot], "place",
                                              batch->exhibits.places[slot]));
    return list;
}

static json_t *batch_describe(const Batch *batch, const Dataset *dataset, int64_t step, const Stage *stage)
{
    json_t *sources = json_array();
    for (int64_t row = 0; row < batch->shape.sequences; row++)
        json_array_append_new(sources, json_text(dataset->names.items[batch->sources[row]]));
    int64_t length = batch->shape.length;
    json_t *object = json_pack(
        "{s:I,s:o,s:s,s:o,s:o,s:o,s:o}", "step", (json_int_t)step, "stage", json_text(stage->name), "batch_digest",
        batch_digest(batch).hex, "sources", sources, "input_ids", rows_describe(batch, batch->ids, length), "targets",
        rows_describe(batch, batch->targets, length), "positions", rows_describe(batch, batch->positions, length));
    if (encoder_reads_prompts(&batch->shape.encoder)) {
        length = batch->shape.encoder_length;
        json_object_set_new(object, "encoder_input_ids", rows_describe(batch, batch->exhibits.content, length));
        json_object_set_new(object, "encoder_positions", rows_describe(batch, batch->exhibits.positions, length));
    }
    if (dataset->vision)
        json_object_set_new(object, "images", json_array());
    for (int64_t row = 0; dataset->vision && row < batch->shape.sequences; row++)
        json_array_append_new(json_object_get(object, "images"), images_describe(batch, row));
    return object;
}

static json_t *text_describe(Pool *pool, const Tokenizer *tokenizer, Tokens tokens)
{
    return json_text(tokenizer_decode(pool, tokenizer, tokens).bytes);
}

static void documents_describe(Pool *pool, const Tokenizer *tokenizer, const Batch *batch, int64_t row, json_t *line)
{
    int32_t *ids = batch->ids + row * batch->shape.length;
    for (int64_t first = 0, end = 0; first <= batch->shape.length; first = ++end) {
        while (end < batch->shape.length && ids[end] != tokenizer->end_token)
            end++;
        json_array_append_new(line, text_describe(pool, tokenizer, (Tokens){ids + first, end - first}));
    }
}

/* The ids from `*at` until the positions start again, which is where it leaves `*at`. */
static Tokens document_take(int32_t *ids, const int32_t *positions, int64_t *at, int64_t end)
{
    Tokens tokens = {ids + *at};
    while (*at < end && positions[*at] == tokens.count) {
        tokens.count++;
        ++*at;
    }
    return tokens;
}

static void pairs_describe(Pool *pool, const Tokenizer *tokenizer, const Batch *batch, int64_t row, json_t *line)
{
    int64_t end = (row + 1) * batch->shape.length;
    int64_t read = row * batch->shape.encoder_length;
    for (int64_t at = row * batch->shape.length; at < end && batch->targets[at] != IGNORED_TARGET;) {
        Tokens prompt = document_take(batch->exhibits.content, batch->exhibits.positions, &read,
                                      (row + 1) * batch->shape.encoder_length);
        Tokens completion = document_take(batch->targets, batch->positions, &at, end);
        json_array_append_new(line, json_pack("[o,o]", text_describe(pool, tokenizer, prompt),
                                              text_describe(pool, tokenizer, completion)));
    }
}

/* One line a row, with each document in it as a quoted string, or each pair as a list of two, or a classifier's label.
 * Any images follow. */
static void batch_print(const Session *session, const Job *job, const Batch *batch)
{
    for (int64_t row = 0; row < batch->shape.sequences; row++) {
        json_t *line = json_pack("[o]", json_text(job->recipe.data.names.items[batch->sources[row]]));
        if (vision_classifies(job->model.vision))
            json_array_append_new(line, json_text(job->model.vision->labels.items[batch->targets[row]]));
        else
            (encoder_reads_prompts(&batch->shape.encoder) ? pairs_describe : documents_describe)(
                session->pool, &job->companions.tokenizer, batch, row, line);
        if (job->model.vision)
            json_array_append_new(line, images_describe(batch, row));
        session_print_json(session, line);
    }
}

/* A fork does not start at the beginning of its data. Its checkpoints know where it does, and before those its parent.
 */
static bool origin_find(const Session *session, const Job *job, Position **origin, Error *error)
{
    Snapshot snapshot;
    Error no_run;
    if (snapshot_open(session->pool, job->recipe.output, &snapshot, &no_run))
        return snapshot_positions(session->pool, snapshot.origin, &job->recipe.data, origin, error);
    Start start = {0};
    bool ok = !job->recipe.fork || start_find(session->pool, job, session->log, &start, error);
    *origin = start.progress.origin;
    return ok;
}

bool batch_show(const Session *session, const DataSettings *settings, Error *error)
{
    Job job;
    Position *origin = NULL;
    if (!job_load(session->pool, session->log, session->world, settings->subject, settings->overrides, &job, error) ||
        !start_check_attrition(session->world, session->log, &job, error) ||
        !world_agree(session->world, origin_find(session, &job, &origin, error), error))
        return false;
    const Recipe *recipe = &job.recipe;
    if (settings->step > curriculum_steps(&recipe->curriculum))
        return FAIL_INPUT(error, "--step %lld is past the curriculum's last step, %lld", (long long)settings->step,
                          (long long)curriculum_steps(&recipe->curriculum));

    const Stage *stage = &recipe->curriculum.stages[curriculum_locate(&recipe->curriculum, settings->step).stage];
    Sampler sampler = sampler_create(session->pool, &recipe->data, &recipe->curriculum, (uint64_t)recipe->seed, origin);
    Batch batch = batch_create(session->pool, stage_shape(stage, &recipe->data));
    Range rows = {0, session->world->rank == 0 ? batch.shape.sequences : 0};
    if (!world_agree(session->world, sampler_fill(&sampler, settings->step, rows, &batch, error), error))
        return false;
    if (session->json)
        session_print_json(session, batch_describe(&batch, &recipe->data, settings->step, stage));
    else
        batch_print(session, &job, &batch);
    return true;
}
