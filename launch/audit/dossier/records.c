#include "launch/audit/dossier/records.h"

#include <string.h>

#include "core/json.h"
#include "launch/audit/dossier/stretches.h"
#include "models/families/families.h"

bool saved_compare_config(Pool *pool, const Saved *saved, const Job *job, Differences *differences, Error *error)
{
    Model model;
    if (!model_from_config(pool, saved->snapshot.config, &model, error))
        return false;
    const Model *planned = job->stage_models[curriculum_locate(&job->recipe.curriculum, saved->step).stage];
    *differences = differences_find(pool, model.config, planned->config);
    return true;
}

/* The assets come first, since an export that lay in the folder would be opened in the checkpoint's place. */
bool saved_open_model(Pool *pool, const Saved *saved, ModelSource *source, Companions *companions, Error *error)
{
    return manifest_verify_assets(&saved->snapshot.checkpoint, error) &&
           source_open(pool, &(Log){0}, "", saved->folder, NULL, source, error) &&
           companions_open(pool, source, true, companions, error);
}

static bool assets_match(Pool *pool, const Saved *saved, Error *error)
{
    Companions companions;
    if (!saved_open_model(pool, saved, &(ModelSource){0}, &companions, error))
        return false;
    const char *identity = companions_identity(&companions);
    if (strcmp(identity ? identity : "", text_at(saved->manifest, "tokenizer")) != 0)
        return FAIL_RUN(error, "the tokenizer's files in %s do not define the tokenizer in its manifest",
                        saved->folder);
    /* The first release did not always save the template that it had trained with. */
    const char *chat = text_at(json_object_get(saved->manifest, "data"), "chat_sha256");
    return !chat[0] || saved_is_first_release(saved) ||
           (identity && strcmp(chat, tokenizer_chat_digest(&companions.tokenizer).hex) == 0) ||
           FAIL_RUN(error, "the chat template in %s is not the one that its manifest says it was trained with",
                    saved->folder);
}

bool saved_check_assets(const Saved *saved, json_t **passed, Error *error)
{
    Pool pool = {0};
    json_t *claims = json_own(&pool, json_pack("[O,s,s]", json_object_get(saved->manifest, "assets"),
                                               text_at(saved->manifest, "tokenizer"),
                                               text_at(json_object_get(saved->manifest, "data"), "chat_sha256")));
    bool ok = json_equal(claims, *passed) ? manifest_verify_assets(&saved->snapshot.checkpoint, error)
                                          : assets_match(&pool, saved, error);
    if (ok) {
        json_decref(*passed);
        *passed = json_incref(claims);
    }
    pool_free(&pool);
    return ok;
}
