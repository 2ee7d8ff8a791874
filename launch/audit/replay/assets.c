/* Checks a checkpoint's assets. The steps do not show whether its generation config, or a chat template that no record
 * used, is the run's. So the assets are derived again from the checkpoint's recipe, as training derives them. */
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
    const RunCheckpoint *checkpoint;
    bool reads_files; /* it depends on files outside the run, which may have changed since */
} AssetDerivation;

/* A run's folder will not do, since it stands for another checkpoint as that run goes on. Nor is a hub name fetched
 * just for this. */
static bool input_is_available(Pool *pool, const char *path)
{
    return path_exists(path) &&
           (!path_is_run_or_checkpoint(path) || path_exists(path_join(pool, path, CHECKPOINT_MANIFEST)));
}

/* Loads the checkpoint's recipe, with the paths that the auditor gave. Returns false if its inputs are not
 * available. */
static bool recipe_load_with_overrides(AssetDerivation *derivation, Recipe *recipe, Error *error)
{
    Pool *pool = derivation->pool;
    const Replay *replay = derivation->replay;
    Node *root = json_to_node(pool, json_object_get(derivation->checkpoint->manifest, "recipe"),
                              &(Node){.origin = derivation->checkpoint->folder, .folder = ""});
    bool overrides_tokenizer = false;
    bool overrides_model = replay->job.recipe.from && !path_exists(replay->job.recipe.from);
    for (int i = 0; i < replay->settings->overrides.count; i++) {
        const char *override = replay->settings->overrides.items[i];
        if (fnmatch("@(tokenizer|model.from|model.base|data.chat_template)=*", override, FNM_EXTMATCH) != 0)
            continue;
        if (!recipe_override(pool, root, override, error))
            return false;
        derivation->reads_files = true;
        overrides_tokenizer |= fnmatch("tokenizer=*", override, 0) == 0;
        overrides_model |= fnmatch("model.from=*", override, 0) == 0;
    }
    if (!recipe_read(pool, root, recipe, error))
        return false;
    recipe->output = "";
    bool has_tokenizer_files = recipe->tokenizer && strcmp(recipe->tokenizer, TOKENIZER_BYTES) != 0;
    derivation->reads_files |= recipe->from || has_tokenizer_files || dataset_template_is_path(&recipe->data);
    return (!recipe->from || overrides_model || input_is_available(pool, recipe->from)) &&
           (!has_tokenizer_files || overrides_tokenizer || input_is_available(pool, recipe->tokenizer));
}

/* A resolved recipe repeats its pretrained model's config, and so hides which token ids the user had set to the same
 * values. `explicit_keys` has a bit for each of token_keys that is assumed to have been set. */
static bool assets_derive(AssetDerivation *derivation, unsigned explicit_keys, CheckpointAssets *files)
{
    Pool *pool = derivation->pool;
    const json_t *manifest = derivation->checkpoint->manifest;
    TrainJob *job = POOL_NEW(pool, TrainJob, 1);
    Log *silent = POOL_NEW(pool, Log, 1);
    Error ignored;
    if (!recipe_load_with_overrides(derivation, &job->recipe, &ignored) || (explicit_keys && !job->recipe.from) ||
        !job_open_model(pool, silent, job, &ignored))
        return false;
    for (int i = 0; i < COUNT_OF(token_keys); i++) {
        Node *pretrained_id = (Node *)hf_config_get(job->source.config, token_keys[i]);
        if (pretrained_id && (explicit_keys & (1u << i)))
            pretrained_id->kind = NODE_NULL;
    }
    if (!job_open_tokenizer(pool, silent, job, &ignored) ||
        strcmp(model_assets_tokenizer_id(&job->assets), text_at(manifest, "tokenizer")) != 0)
        return false;
    if (json_object_get(json_object_get(manifest, "data"), "chat_sha256"))
        generation_config_add_chat_eos(pool, job->assets.generation_config, &job->assets.tokenizer);
    *files = model_assets_checkpoint_files(pool, &job->assets);
    return true;
}

/* Returns the name of the first file that is not the same in both, or NULL. */
static const char *assets_compare(Pool *pool, const Checkpoint *stored, CheckpointAssets derived)
{
    json_t *listed = json_own(pool, json_object());
    for (const CheckpointFile *file = stored->assets; file < stored->assets + stored->asset_count; file++)
        json_object_set_new(listed, file->name, json_string(file->sha256));
    for (const CheckpointAsset *asset = derived.items; asset < derived.items + derived.count; asset++) {
        if (strcmp(text_at(listed, asset->name), sha256_of(asset->text.bytes, asset->text.size).hex) != 0)
            return asset->name;
        json_object_del(listed, asset->name);
    }
    return json_object_size(listed) ? json_object_iter_key(json_object_iter(listed)) : NULL;
}

/* A difference proves nothing if files outside the run may have been changed for a later resume, or if the first
 * release, which wrote other settings, saved the checkpoint. */
static bool derivation_is_conclusive(const AssetDerivation *derivation)
{
    const Replay *replay = derivation->replay;
    const RunCheckpoint *checkpoint = derivation->checkpoint;
    const RunCheckpoint *latest = run_reader_latest(&replay->run);
    size_t stages = json_array_size(json_object_get(json_object_get(checkpoint->manifest, "recipe"), "curriculum"));
    return !lineage_is_first_release(checkpoint) &&
           (!derivation->reads_files || (lineage_has_no_resume(latest, checkpoint->step, latest->step) &&
                                         stages == (size_t)replay->recorded_recipe.curriculum.count));
}

bool replay_check_assets(Pool *pool, const Replay *replay, const RunCheckpoint *checkpoint, bool *is_proved,
                         Error *error)
{
    AssetDerivation derivation = {pool, replay, checkpoint};
    const char *name = NULL;
    *is_proved = false;
    /* Any combination of explicit keys that gives the stored files will do. */
    for (unsigned explicit_keys = 0; !*is_proved && explicit_keys < 1u << COUNT_OF(token_keys); explicit_keys++) {
        CheckpointAssets derived;
        if (!assets_derive(&derivation, explicit_keys, &derived))
            break;
        const char *other = assets_compare(pool, &checkpoint->train.stored, derived);
        name = name ? name : other;
        *is_proved = !other;
    }
    return *is_proved || !name || !derivation_is_conclusive(&derivation) ||
           FAIL_RUN(error, "%s is not what the recipe gives%s", path_join(pool, checkpoint->folder, name),
                    derivation.reads_files ? "; if its tokenizer, template or starting model has been changed since, "
                                             "name the earlier one with --set"
                                           : "");
}
