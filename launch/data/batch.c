#include "core/json.h"
#include "launch/data/commands.h"
#include "launch/data/view.h"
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
    json_t *lengths = json_array();
    for (int64_t row = 0; row < batch->shape.sequences; row++)
        json_array_append_new(lengths, json_integer(batch->lengths[row]));
    json_object_set_new(object, "lengths", lengths);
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
        batch_view(session, &job, &batch);
    return true;
}
