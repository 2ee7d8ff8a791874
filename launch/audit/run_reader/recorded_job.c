/* Fills a TrainJob from a recorded recipe and a manifest's digests. */
#include "launch/audit/run_reader/recorded_job.h"

#include <string.h>

#include "models/training/config/job_model.h"

/* Returns an empty digest unless the key holds one. */
static Digest digest_at(const json_t *object, const char *key)
{
    Digest digest = {0};
    const char *text = text_at(object, key);
    if (strlen(text) == sizeof digest.hex - 1)
        memcpy(digest.hex, text, sizeof digest.hex);
    return digest;
}

static void inputs_from_manifest(const RunCheckpoint *checkpoint, TrainJob *job)
{
    const json_t *sources = json_object_get(json_object_get(checkpoint->manifest, "data"), "sources");
    for (int i = 0; i < job->recipe.data.names.count; i++) {
        DataSource *source = &job->recipe.data.sources[i];
        const json_t *recorded = json_object_get(sources, source->name);
        source->train = (Corpus){.token_count = count_at(recorded, "tokens"), .digest = digest_at(recorded, "sha256")};
        source->validation = (Corpus){.token_count = count_at(recorded, "validation_tokens"),
                                      .digest = digest_at(recorded, "validation_sha256")};
        source->train.is_chunked = json_is_true(json_object_get(recorded, "chunked"));
    }
    const char *tokenizer = manifest_tokenizer(checkpoint->train.stored.manifest);
    job->assets = (ModelAssets){
        true, {.name = tokenizer ? tokenizer : "", .digest = digest_at(checkpoint->manifest, "tokenizer")}};
    job->source =
        (ModelSource){.name = text_at(json_object_get(checkpoint->manifest, "started_from"), "model"), .path = ""};
}

/* Completes a job that has only its recipe. `checkpoint` may be NULL. */
static bool job_complete_from_record(Pool *pool, const RunCheckpoint *checkpoint, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    if (!recipe->config)
        return FAIL_NODE(recipe->model_node, error, "needs the key 'config', which MINX always records");
    for (const CurriculumStage *stage = recipe->curriculum.stages;
         stage < recipe->curriculum.stages + recipe->curriculum.count; stage++)
        if (!stage->steps || !stage->mixture)
            return FAIL_NODE(stage->node, error, "needs the keys 'steps' and 'mixture', which MINX always records");
    if (recipe->lora) {
        LoraConfig *lora = POOL_NEW(pool, LoraConfig, 1);
        *lora = *recipe->lora;
        lora->ignores_unmatched = true; /* the run may have begun with PEFT's config */
        recipe->lora = lora;
    }
    /* The recorded config is complete, so the pretrained model need not be present. */
    const char *from = recipe->from;
    recipe->from = NULL;
    bool ok = job_open_model(pool, &(Log){0}, job, error);
    recipe->from = from;
    if (checkpoint)
        inputs_from_manifest(checkpoint, job);
    return ok;
}

bool recorded_job_from_checkpoint(Pool *pool, const RunCheckpoint *checkpoint, TrainJob *job, Error *error)
{
    *job = (TrainJob){0};
    const TrainCheckpoint *train = &checkpoint->train;
    return recipe_read(pool, train->recipe, &job->recipe, error) &&
           job_complete_from_record(pool, checkpoint, job, error) &&
           (train->step <= curriculum_steps(&job->recipe.curriculum) ||
            FAIL_NODE(train->recipe, error, "ends before the checkpoint's step"));
}

bool recorded_job_from_run(Pool *pool, const RunReader *run, TrainJob *job, Error *error)
{
    *job = (TrainJob){0};
    return file_check_regular(run->recipe_path, error) &&
           recipe_load(pool, run->recipe_path, (StringList){0}, &job->recipe, error) &&
           job_complete_from_record(pool, run_reader_latest(run), job, error);
}
