/* minx-data batch: shows what one step trains on, as text or as JSON. */
#include "core/config/json.h"
#include "data/batch_digest.h"
#include "launch/data/batch_view.h"
#include "launch/data/commands.h"
#include "models/training/checkpoint/start_point.h"
#include "models/training/logging/metrics.h"

static json_t *ids_describe(const int32_t *ids, int64_t count)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(ids[i]));
    return list;
}

static json_t *rows_describe(const Batch *batch, const int32_t *values, int64_t length)
{
    json_t *rows = json_array();
    for (int64_t row = 0; row < batch->shape.batch_size; row++)
        json_array_append_new(rows, ids_describe(values + row * length, length));
    return rows;
}

/* Lists a row's images, each with its index in its source's image cache and its first token in the row. */
static json_t *images_describe(const Batch *batch, int64_t row)
{
    json_t *list = json_array();
    int64_t capacity = batch_spliced_capacity(batch->shape);
    for (int64_t slot = row * capacity;
         slot < (row + 1) * capacity && batch->encoder_inputs.placeholder_offsets[slot] != NO_PLACEHOLDER; slot++)
        json_array_append_new(list, json_pack("{s:I,s:i}", "number", (json_int_t)batch->encoder_inputs.indices[slot],
                                              "place", batch->encoder_inputs.placeholder_offsets[slot]));
    return list;
}

/* The digest is of the version that the recipe's run has recorded for the step, so that the two can be compared. */
static json_t *digest_describe(const Batch *batch, const Recipe *recipe, int64_t step)
{
    bool is_version_1 = train_metrics_has_digest_version_1(recipe->output, step);
    Digest digest = is_version_1 ? batch_digest_version_1(batch) : row_hash_sum_digest(batch_hash_rows(batch));
    return json_pack("{s:s,s:i}", "batch_digest", digest.hex, "batch_digest_version",
                     is_version_1 ? 1 : BATCH_DIGEST_VERSION);
}

/* Returns what any objective's step has. `sources` has an index for each row or record. */
static json_t *step_describe(const Recipe *recipe, int64_t step, const int *sources)
{
    const CurriculumStage *stage = curriculum_stage_at(&recipe->curriculum, step);
    json_t *names = json_array();
    for (int64_t i = 0; i < stage->batch_size; i++)
        json_array_append_new(names, json_string_lossy(recipe->data.names.items[sources[i]]));
    return json_pack("{s:I,s:o,s:o}", "step", (json_int_t)step, "stage", json_string_lossy(stage->name), "sources",
                     names);
}

static json_t *completion_describe(PromptCompletion sequence)
{
    return ids_describe(sequence.tokens.ids + sequence.prompt_length, completion_length(sequence));
}

/* The names of a pair's ids are TRL's. */
static json_t *record_describe(const RecordBatch *batch, int64_t index)
{
    if (batch->prompts) {
        PromptRecord prompt = batch->prompts[index];
        return json_pack("{s:o,s:o}", "prompt_ids", ids_describe(prompt.tokens.ids, prompt.tokens.count), "record",
                         json_loadb(prompt.record.bytes, (size_t)prompt.record.size, JSON_ALLOW_NUL, NULL));
    }
    PreferencePair pair = batch->pairs[index];
    return json_pack("{s:o,s:o,s:o}", "prompt_ids", ids_describe(pair.chosen.tokens.ids, pair.chosen.prompt_length),
                     "chosen_ids", completion_describe(pair.chosen), "rejected_ids",
                     completion_describe(pair.rejected));
}

static json_t *record_batch_describe(const RecordBatch *batch, const Recipe *recipe, int64_t step)
{
    json_t *records = json_array();
    for (int64_t i = 0; i < batch->count; i++)
        json_array_append_new(records, record_describe(batch, i));
    json_t *object = step_describe(recipe, step, batch->sources);
    json_object_update_new(object,
                           json_pack("{s:o,s:s,s:i}", batch->pairs ? "pairs" : "prompts", records, "batch_digest",
                                     record_batch_digest(batch).hex, "batch_digest_version", BATCH_DIGEST_VERSION));
    return object;
}

static json_t *batch_describe(const Batch *batch, const Recipe *recipe, int64_t step)
{
    const Dataset *dataset = &recipe->data;
    int64_t length = batch->shape.sequence_length;
    json_t *object = step_describe(recipe, step, batch->sources);
    json_object_set_new(object, "input_ids", rows_describe(batch, batch->input_ids, length));
    json_object_set_new(object, "targets", rows_describe(batch, batch->targets, length));
    json_object_set_new(object, "positions", rows_describe(batch, batch->positions, length));
    json_object_update_new(object, digest_describe(batch, recipe, step));
    json_object_set_new(object, "lengths", ids_describe(batch->lengths, batch->shape.batch_size));
    if (encoder_reads_prompts(&batch->shape.encoder)) {
        length = batch->shape.encoder_length;
        json_object_set_new(object, "encoder_input_ids", rows_describe(batch, batch->encoder_inputs.content, length));
        json_object_set_new(object, "encoder_positions", rows_describe(batch, batch->encoder_inputs.positions, length));
    }
    if (dataset->vision)
        json_object_set_new(object, "images", json_array());
    for (int64_t row = 0; dataset->vision && row < batch->shape.batch_size; row++)
        json_array_append_new(json_object_get(object, "images"), images_describe(batch, row));
    return object;
}

/* Finds where each source stands before the first step. A fork does not start at the beginning of its data: its
 * checkpoints know where it does, and before it has any its parent does. */
static bool origin_find(const Session *session, const TrainJob *job, SourcePosition **origin, Error *error)
{
    TrainCheckpoint checkpoint;
    Error no_run;
    if (train_checkpoint_open(session->pool, job->recipe.output, &checkpoint, &no_run))
        return train_checkpoint_data_positions(session->pool, checkpoint.origin, &job->recipe.data, origin, error);
    StartPoint start = {0};
    bool ok = !job->recipe.fork || start_point_find(session->pool, job, session->log, &start, error);
    *origin = start.progress.origin;
    return ok;
}

static bool batch_show(const Session *session, const TrainJob *job, const BatchSampler *sampler, int64_t step,
                       Error *error)
{
    Batch batch;
    if (!batch_sampler_read(session->pool, sampler, step, &batch, error))
        return false;
    if (session->json)
        session_print_json(session, batch_describe(&batch, &job->recipe, step));
    else
        batch_view_print(session, job, &batch);
    return true;
}

static bool record_batch_show(const Session *session, const TrainJob *job, const BatchSampler *sampler, int64_t step,
                              Error *error)
{
    RecordBatch batch;
    if (!batch_sampler_read_records(session->pool, sampler, step, &batch, error))
        return false;
    if (session->json)
        session_print_json(session, record_batch_describe(&batch, &job->recipe, step));
    else
        batch_view_print_records(session, job, &batch);
    return true;
}

bool command_batch(const Session *session, const DataSettings *settings, Error *error)
{
    TrainJob job;
    SourcePosition *origin = NULL;
    if (!job_load(session->pool, session->log, session->world, settings->input, settings->overrides, &job, error) ||
        !start_point_check_dropped_records(session->world, session->log, &job, error) ||
        !world_all_ok(session->world, origin_find(session, &job, &origin, error), error))
        return false;
    const Recipe *recipe = &job.recipe;
    if (settings->step > curriculum_steps(&recipe->curriculum))
        return FAIL_INPUT(error, "--step %lld is past the curriculum's last step, %lld", (long long)settings->step,
                          (long long)curriculum_steps(&recipe->curriculum));

    BatchSampler sampler =
        batch_sampler_create(session->pool, &recipe->data, &recipe->curriculum, (uint64_t)recipe->seed, origin);
    bool is_sft = curriculum_stage_at(&recipe->curriculum, settings->step)->objective.kind == OBJECTIVE_SFT;
    bool ok = session->world->rank != 0 ||
              (is_sft ? batch_show : record_batch_show)(session, &job, &sampler, settings->step, error);
    return world_all_ok(session->world, ok, error);
}
