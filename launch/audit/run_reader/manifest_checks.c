/* Checks of a manifest against itself, which both verify and replay make. */
#include "launch/audit/run_reader/manifest_checks.h"

#include <string.h>

#include "core/config/json.h"
#include "launch/audit/run_reader/lineage.h"
#include "models/families/registry.h"

bool run_checkpoint_diff_config(Pool *pool, const RunCheckpoint *checkpoint, const TrainJob *job,
                                ConfigDiff *differences, Error *error)
{
    Model model;
    if (!model_from_config(pool, checkpoint->train.config, &model, error))
        return false;
    const Model *planned = job->stage_models[curriculum_locate(&job->recipe.curriculum, checkpoint->step).stage];
    *differences = config_diff_find(pool, model.config, planned->config);
    return true;
}

/* Unlisted assets are refused first, since an export in the folder would be opened in the checkpoint's place. */
bool run_checkpoint_open_model(Pool *pool, const RunCheckpoint *checkpoint, ModelSource *source, ModelAssets *assets,
                               Error *error)
{
    return manifest_verify_assets(&checkpoint->train.stored, error) &&
           source_open(pool, &(Log){0}, "", checkpoint->folder, NULL, source, error) &&
           model_assets_open(pool, source, true, assets, error);
}

static bool assets_match(Pool *pool, const RunCheckpoint *checkpoint, Error *error)
{
    ModelAssets assets;
    if (!run_checkpoint_open_model(pool, checkpoint, &(ModelSource){0}, &assets, error))
        return false;
    const char *tokenizer_id = model_assets_tokenizer_id(&assets);
    if (strcmp(tokenizer_id ? tokenizer_id : "", text_at(checkpoint->manifest, "tokenizer")) != 0)
        return FAIL_RUN(error, "the tokenizer's files in %s do not define the tokenizer in its manifest",
                        checkpoint->folder);
    /* The first release did not always save the template that it had trained with. */
    const char *chat_digest = text_at(json_object_get(checkpoint->manifest, "data"), "chat_sha256");
    return !chat_digest[0] || lineage_is_first_release(checkpoint) ||
           (tokenizer_id && strcmp(chat_digest, tokenizer_chat_digest(&assets.tokenizer).hex) == 0) ||
           FAIL_RUN(error, "the chat template in %s is not the one that its manifest says it was trained with",
                    checkpoint->folder);
}

bool run_checkpoint_check_assets(const RunCheckpoint *checkpoint, json_t **passed, Error *error)
{
    Pool pool = {0};
    json_t *claims = json_own(&pool, json_pack("[O,s,s]", json_object_get(checkpoint->manifest, "assets"),
                                               text_at(checkpoint->manifest, "tokenizer"),
                                               text_at(json_object_get(checkpoint->manifest, "data"), "chat_sha256")));
    bool ok = json_equal(claims, *passed) ? manifest_verify_assets(&checkpoint->train.stored, error)
                                          : assets_match(&pool, checkpoint, error);
    if (ok) {
        json_decref(*passed);
        *passed = json_incref(claims);
    }
    pool_free(&pool);
    return ok;
}
