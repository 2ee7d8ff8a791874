#include "launch/audit/dossier/jobs.h"

#include <string.h>

#include "models/training/job_model.h"

/* Empty unless it is one. */
static Digest digest_at(const json_t *object, const char *key)
{
    Digest digest = {0};
    const char *text = text_at(object, key);
    if (strlen(text) == sizeof digest.hex - 1)
        memcpy(digest.hex, text, sizeof digest.hex);
    return digest;
}

static void inputs_recall(const Saved *saved, Job *job)
{
    const json_t *sources = json_object_get(json_object_get(saved->manifest, "data"), "sources");
    for (int i = 0; i < job->recipe.data.names.count; i++) {
        Source *source = &job->recipe.data.sources[i];
        const json_t *facts = json_object_get(sources, source->name);
        source->training = (Corpus){.count = count_at(facts, "tokens"), .digest = digest_at(facts, "sha256")};
        source->held_out =
            (Corpus){.count = count_at(facts, "validation_tokens"), .digest = digest_at(facts, "validation_sha256")};
    }
    const char *tokenizer = manifest_tokenizer(saved->snapshot.checkpoint.manifest);
    job->companions =
        (Companions){true, {tokenizer ? tokenizer : "", .digest = digest_at(saved->manifest, "tokenizer")}};
    job->source = (ModelSource){text_at(json_object_get(saved->manifest, "started_from"), "model"), .path = ""};
}

/* For a job that has only its recipe. */
static bool job_recall(Pool *pool, const Saved *saved, Job *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    if (!recipe->config)
        return FAIL_NODE(recipe->model_node, error, "needs the key 'config', which MINX always records");
    for (const Stage *stage = recipe->curriculum.stages; stage < recipe->curriculum.stages + recipe->curriculum.count;
         stage++)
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

bool saved_job(Pool *pool, const Saved *saved, Job *job, Error *error)
{
    *job = (Job){0};
    const Snapshot *snapshot = &saved->snapshot;
    return recipe_read(pool, snapshot->recipe, &job->recipe, error) && job_recall(pool, saved, job, error) &&
           (snapshot->step <= curriculum_steps(&job->recipe.curriculum) ||
            FAIL_NODE(snapshot->recipe, error, "ends before the checkpoint's step"));
}

bool dossier_job(Pool *pool, const Dossier *dossier, Job *job, Error *error)
{
    *job = (Job){0};
    return file_check_plain(dossier->recipe, error) &&
           recipe_load(pool, dossier->recipe, (Names){0}, &job->recipe, error) &&
           job_recall(pool, dossier_newest(dossier), job, error);
}
