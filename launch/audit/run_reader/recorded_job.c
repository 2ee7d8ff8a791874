#include "launch/audit/run_reader/recorded_job.h"

#include <string.h>

#include "models/training/config/job_model.h"

/* Empty unless it is one. */
static Digest digest_at(const json_t *object, const char *key)
{
    Digest digest = {0};
    const char *text = text_at(object, key);
    if (strlen(text) == sizeof digest.hex - 1)
        memcpy(digest.hex, text, sizeof digest.hex);
    return digest;
}

static void inputs_recall(const RunCheckpoint *saved, TrainJob *job)
{
    const json_t *sources = json_object_get(json_object_get(saved->manifest, "data"), "sources");
    for (int i = 0; i < job->recipe.data.names.count; i++) {
        DataSource *source = &job->recipe.data.sources[i];
        const json_t *facts = json_object_get(sources, source->name);
        source->train = (Corpus){.token_count = count_at(facts, "tokens"), .digest = digest_at(facts, "sha256")};
        source->validation = (Corpus){.token_count = count_at(facts, "validation_tokens"),
                                      .digest = digest_at(facts, "validation_sha256")};
    }
    const char *tokenizer = manifest_tokenizer(saved->train.stored.manifest);
    job->assets =
        (ModelAssets){true, {.name = tokenizer ? tokenizer : "", .digest = digest_at(saved->manifest, "tokenizer")}};
    job->source = (ModelSource){.name = text_at(json_object_get(saved->manifest, "started_from"), "model"), .path = ""};
}

/* For a job that has only its recipe. */
static bool job_recall(Pool *pool, const RunCheckpoint *saved, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    if (!recipe->config)
        return FAIL_NODE(recipe->model_node, error, "needs the key 'config', which MINX always records");
    for (const CurriculumStage *stage = recipe->curriculum.stages;
         stage < recipe->curriculum.stages + recipe->curriculum.count; stage++)
        if (!stage->steps || !stage->mixture)
            return FAIL_NODE(stage->node, error, "needs the keys 'steps' and 'mixture', which MINX always records");
    const char *from = recipe->from;
    recipe->from = NULL;
    bool ok = job_open_model(pool, &(Log){0}, job, error);
    recipe->from = from;
    if (saved)
        inputs_recall(saved, job);
    return ok;
}

bool recorded_job_from_checkpoint(Pool *pool, const RunCheckpoint *saved, TrainJob *job, Error *error)
{
    *job = (TrainJob){0};
    const TrainCheckpoint *snapshot = &saved->train;
    return recipe_read(pool, snapshot->recipe, &job->recipe, error) && job_recall(pool, saved, job, error) &&
           (snapshot->step <= curriculum_steps(&job->recipe.curriculum) ||
            FAIL_NODE(snapshot->recipe, error, "ends before the checkpoint's step"));
}

bool recorded_job_from_run(Pool *pool, const RunReader *dossier, TrainJob *job, Error *error)
{
    *job = (TrainJob){0};
    return file_check_regular(dossier->recipe_path, error) &&
           recipe_load(pool, dossier->recipe_path, (StringList){0}, &job->recipe, error) &&
           job_recall(pool, run_reader_latest(dossier), job, error);
}
