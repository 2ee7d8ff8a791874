/* The steps do not show whether a checkpoint's settings for generation, or a template that no record used, are the
 * run's. So these are made again from the checkpoint's recipe, as training makes them. */
#include "launch/audit/replay/replay.h"

#include <fnmatch.h>
#include <string.h>

#include "core/config/json.h"
#include "models/training/config/job_model.h"
#include "models/weights/assets/generation_config.h"

static const char *const token_keys[] = {EOS_TOKEN_KEY, "bos_token_id", "pad_token_id"};

typedef struct {
    Pool *pool;
    const Replay *replay;
    const RunCheckpoint *saved;
    bool reads_files; /* which lie outside the run, and may have changed since */
} Derivation;

/* A run's folder stands for another checkpoint as that run goes on. A hub name is not fetched for this alone. */
static bool input_is_at_hand(Pool *pool, const char *path)
{
    return path_exists(path) &&
           (!path_is_run_or_checkpoint(path) || path_exists(path_join(pool, path, CHECKPOINT_MANIFEST)));
}

/* The checkpoint's recipe, with the paths that the auditor gave. */
static bool recipe_recall(Derivation *derivation, Recipe *recipe, Error *error)
{
    Pool *pool = derivation->pool;
    const Replay *replay = derivation->replay;
    Node *root = json_to_node(pool, json_object_get(derivation->saved->manifest, "recipe"),
                              &(Node){.origin = derivation->saved->folder, .folder = ""});
    bool tokenizer_is_asked = false;
    bool model_is_asked = replay->job.recipe.from && !path_exists(replay->job.recipe.from);
    for (int i = 0; i < replay->settings->overrides.count; i++) {
        const char *override = replay->settings->overrides.items[i];
        if (fnmatch("@(tokenizer|model.from|data.chat_template)=*", override, FNM_EXTMATCH) != 0)
            continue;
        if (!recipe_override(pool, root, override, error))
            return false;
        derivation->reads_files = true;
        tokenizer_is_asked |= fnmatch("tokenizer=*", override, 0) == 0;
        model_is_asked |= fnmatch("model.from=*", override, 0) == 0;
    }
    if (!recipe_read(pool, root, recipe, error))
        return false;
    recipe->output = "";
    bool has_tokenizer_files = recipe->tokenizer && strcmp(recipe->tokenizer, TOKENIZER_BYTES) != 0;
    derivation->reads_files |= recipe->from || has_tokenizer_files || dataset_template_is_path(&recipe->data);
    return (!recipe->from || model_is_asked || input_is_at_hand(pool, recipe->from)) &&
           (!has_tokenizer_files || tokenizer_is_asked || input_is_at_hand(pool, recipe->tokenizer));
}

/* A resolved recipe repeats its starting model's config, and so hides which token ids the user had set to the same.
 * `chosen` has a bit for each that is taken to have been set. */
static bool assets_derive(Derivation *derivation, unsigned chosen, CheckpointAssets *assets)
{
    Pool *pool = derivation->pool;
    const json_t *manifest = derivation->saved->manifest;
    TrainJob *job = POOL_NEW(pool, TrainJob, 1);
    Log *silent = POOL_NEW(pool, Log, 1);
    Error not_here;
    if (!recipe_recall(derivation, &job->recipe, &not_here) || (chosen && !job->recipe.from) ||
        !job_open_model(pool, silent, job, &not_here))
        return false;
    for (int i = 0; i < COUNT_OF(token_keys); i++)
        if (chosen >> i & 1 && hf_config_get(job->source.config, token_keys[i]))
            ((Node *)hf_config_get(job->source.config, token_keys[i]))->kind = NODE_NULL;
    if (!job_open_tokenizer(pool, silent, job, &not_here) ||
        strcmp(model_assets_tokenizer_id(&job->assets), text_at(manifest, "tokenizer")) != 0)
        return false;
    if (json_object_get(json_object_get(manifest, "data"), "chat_sha256"))
        generation_config_add_chat_eos(pool, job->assets.generation_config, &job->assets.tokenizer);
    *assets = model_assets_checkpoint_files(pool, &job->assets);
    return true;
}

/* The name of the first file that is not the same in both, or NULL. */
static const char *assets_compare(Pool *pool, const Checkpoint *checkpoint, CheckpointAssets derived)
{
    json_t *stored = json_own(pool, json_object());
    for (const CheckpointFile *file = checkpoint->assets; file < checkpoint->assets + checkpoint->asset_count; file++)
        json_object_set_new(stored, file->name, json_string(file->sha256));
    for (const CheckpointAsset *asset = derived.items; asset < derived.items + derived.count; asset++) {
        if (strcmp(text_at(stored, asset->name), sha256_of(asset->text.bytes, asset->text.size).hex) != 0)
            return asset->name;
        json_object_del(stored, asset->name);
    }
    return json_object_size(stored) ? json_object_iter_key(json_object_iter(stored)) : NULL;
}

/* Files outside the run may have been changed for a later start, and the first release wrote other settings. */
static bool derivation_binds(const Derivation *derivation)
{
    const Replay *replay = derivation->replay;
    const RunCheckpoint *saved = derivation->saved;
    const RunCheckpoint *newest = run_reader_latest(&replay->run);
    size_t stages = json_array_size(json_object_get(json_object_get(saved->manifest, "recipe"), "curriculum"));
    return !lineage_is_first_release(saved) &&
           (!derivation->reads_files || (lineage_has_no_resume(newest, saved->step, newest->step) &&
                                         stages == (size_t)replay->recorded_recipe.curriculum.count));
}

bool replay_check_assets(Pool *pool, const Replay *replay, const RunCheckpoint *saved, bool *is_proved, Error *error)
{
    Derivation derivation = {pool, replay, saved};
    const char *name = NULL;
    *is_proved = false;
    for (unsigned chosen = 0; !*is_proved && chosen < 1u << COUNT_OF(token_keys); chosen++) {
        CheckpointAssets derived;
        if (!assets_derive(&derivation, chosen, &derived))
            break;
        const char *other = assets_compare(pool, &saved->train.stored, derived);
        name = name ? name : other;
        *is_proved = !other;
    }
    return *is_proved || !name || !derivation_binds(&derivation) ||
           FAIL_RUN(error, "%s is not what the recipe gives%s", path_join(pool, saved->folder, name),
                    derivation.reads_files ? "; if its tokenizer, template or starting model has been changed since, "
                                             "name the earlier one with --set"
                                           : "");
}
