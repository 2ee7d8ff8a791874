#include "launch/audit/run_reader/manifest_checks.h"

#include <string.h>

#include "core/config/json.h"
#include "launch/audit/run_reader/lineage.h"
#include "models/families/registry.h"

bool run_checkpoint_diff_config(Pool *pool, const RunCheckpoint *saved, const TrainJob *job, ConfigDiff *differences,
                                Error *error)
{
    Model model;
    if (!model_from_config(pool, saved->train.config, &model, error))
        return false;
    const Model *planned = job->stage_models[curriculum_locate(&job->recipe.curriculum, saved->step).stage];
    *differences = config_diff_find(pool, model.config, planned->config);
    return true;
}

/* The assets come first, since an export that lay in the folder would be opened in the checkpoint's place. */
bool run_checkpoint_open_model(Pool *pool, const RunCheckpoint *saved, ModelSource *source, ModelAssets *companions,
                               Error *error)
{
    return manifest_verify_assets(&saved->train.stored, error) &&
           source_open(pool, &(Log){0}, "", saved->folder, NULL, source, error) &&
           model_assets_open(pool, source, true, companions, error);
}

static bool assets_match(Pool *pool, const RunCheckpoint *saved, Error *error)
{
    ModelAssets companions;
    if (!run_checkpoint_open_model(pool, saved, &(ModelSource){0}, &companions, error))
        return false;
    const char *identity = model_assets_tokenizer_id(&companions);
    if (strcmp(identity ? identity : "", text_at(saved->manifest, "tokenizer")) != 0)
        return FAIL_RUN(error, "the tokenizer's files in %s do not define the tokenizer in its manifest",
                        saved->folder);
    /* The first release did not always save the template that it had trained with. */
    const char *chat = text_at(json_object_get(saved->manifest, "data"), "chat_sha256");
    return !chat[0] || lineage_is_first_release(saved) ||
           (identity && strcmp(chat, tokenizer_chat_digest(&companions.tokenizer).hex) == 0) ||
           FAIL_RUN(error, "the chat template in %s is not the one that its manifest says it was trained with",
                    saved->folder);
}

bool run_checkpoint_check_assets(const RunCheckpoint *saved, json_t **passed, Error *error)
{
    Pool pool = {0};
    json_t *claims = json_own(&pool, json_pack("[O,s,s]", json_object_get(saved->manifest, "assets"),
                                               text_at(saved->manifest, "tokenizer"),
                                               text_at(json_object_get(saved->manifest, "data"), "chat_sha256")));
    bool ok = json_equal(claims, *passed) ? manifest_verify_assets(&saved->train.stored, error)
                                          : assets_match(&pool, saved, error);
    if (ok) {
        json_decref(*passed);
        *passed = json_incref(claims);
    }
    pool_free(&pool);
    return ok;
}
