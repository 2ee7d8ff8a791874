#include "models/training/config/job_model.h"

#include <string.h>

#include "core/config/json.h"
#include "data/sources/load.h"
#include "models/families/registry.h"
#include "models/training/config/freeze.h"
#include "models/training/config/job_generation.h"
#include "models/training/config/job_vision.h"

/* A run that has a checkpoint needs its starting model no more, so it goes on if that has vanished. */
static bool source_find(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    const Node *from = node_get(recipe->model_node, "from");
    if (source_open(pool, log, from->folder, recipe->from, NULL, &job->source, error)) {
        recipe->from = source_pinned_name(pool, &job->source);
        return true;
    }
    Error none;
    ModelSource own;
    const Node *started =
        path_is_folder(recipe->output) && source_open(pool, log, "", recipe->output, NULL, &own, &none)
            ? node_get(own.checkpoint.manifest, "started_from")
            : NULL;
    const Node *name = node_get(started, "model");
    if (!name || !name->text) {
        node_prefix_path(from, error);
        return false;
    }
    log_notice(log, "going on without model.from: %s", error->message);
    job->source = own;
    job->source.name = recipe->from = name->text;
    return true;
}

/* An inner config, such as text_config, keeps the keys that are not named. */
static void keys_override(Pool *pool, Node *config, const Node *overrides)
{
    const Node before = *config;
    for (int i = 0; i < overrides->count; i++) {
        Node *given = overrides->children[i];
        Node *old = node_find(&before, given->key);
        const char *ending = strrchr(given->key, '_');
        if (old && old->kind == NODE_MAP && given->kind == NODE_MAP && ending && strcmp(ending, "_config") == 0)
            keys_override(pool, old, given);
        else if (old)
            *old = *given;
        else
            POOL_APPEND(pool, config->children, config->count, given);
    }
}

/* The source's config is first put in MINX's own spelling, so that an override wins whichever spelling the file used.
 */
static const Node *config_override(Pool *pool, const Node *base, const Node *overrides, Error *error)
{
    Model model;
    Error mended_by_overrides;
    json_t *merged = model_from_config(pool, base, &model, &mended_by_overrides) ? model.config : NULL;
    Node *config =
        json_to_node(pool, merged ? merged : json_own(pool, json_from_node(base)), merged ? overrides : base);
    if (overrides->kind != NODE_MAP || config->kind != NODE_MAP) {
        node_error(config->kind == NODE_MAP ? overrides : base, error, "must be a map of keys");
        return NULL;
    }
    config->parent = overrides->parent;
    config->key = overrides->key;
    if (node_get(overrides, "rope_parameters") && node_find(config, "rope_scaling"))
        node_find(config, "rope_scaling")->kind = NODE_NULL;
    if (node_get(overrides, "num_labels") && node_find(config, "id2label"))
        node_find(config, "id2label")->kind = NODE_NULL;
    keys_override(pool, config, overrides);
    return config;
}

bool model_fits_byte_tokenizer(const Model *model)
{
    enum { MAX_IDS = 320 }; /* the 257 of bytes, padded to a multiple of 64 */
    return model->vocab_size <= MAX_IDS;
}

/* For a starting model that has no tokenizer. One that was trained with any other would learn from nonsense. */
static bool bytes_allow(Pool *pool, Log *log, const TrainJob *job, Error *error)
{
    if (job->source.revision || !model_fits_byte_tokenizer(&job->model) ||
        path_exists(path_join(pool, job->source.folder, "tokenizer_config.json")))
        return FAIL_NODE(node_get(job->recipe.model_node, "from"), error,
                         "has no tokenizer that MINX reads; name the one that it was trained with as `tokenizer`, or "
                         "set that to " TOKENIZER_BYTES " to teach it anew");
    log_notice(log, "%s has no tokenizer, so the text is read as bytes", job->source.name);
    return true;
}

static bool companions_find(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    ModelAssets *companions = &job->assets;
    const Node *given = node_get(recipe->root, "tokenizer");
    if (vision_is_classifier(job->model.vision))
        return model_assets_from_tokenizer(pool, log, "", TOKENIZER_BYTES, companions, &(const char *){0}, error);
    if (!given && recipe->from && !model_assets_open(pool, &job->source, true, companions, error))
        return false;
    if (!given && companions->has_tokenizer)
        return true;
    if (!given && recipe->from && !bytes_allow(pool, log, job, error))
        return false;
    TokenizerSpec wanted = {given ? given->folder : "", given ? recipe->tokenizer : TOKENIZER_BYTES,
                            json_string_value(json_object_get(job->model.config, "model_type"))};
    if (model_assets_from_tokenizer_spec(pool, log, wanted, companions, &recipe->tokenizer, error))
        return true;
    recipe_locate_error(recipe, "tokenizer", error);
    return false;
}

static bool tokenizer_check(const TrainJob *job, Error *error)
{
    const Node *config = job->recipe.config && (!job->recipe.from || node_get(job->recipe.config, "vocab_size"))
                             ? job->recipe.config
                             : job->source.config;
    const Tokenizer *tokenizer = &job->assets.tokenizer;
    if (vision_is_classifier(job->model.vision))
        return true;
    if (job->model.vocab_size < tokenizer->vocab_size)
        return FAIL_NODE(node_find_nearest(config, "vocab_size"), error,
                         "is %lld, but the %s tokenizer has %lld ids; raise it", (long long)job->model.vocab_size,
                         tokenizer->name, (long long)tokenizer->vocab_size);
    return tokenizer->eos_token_id >= 0 ||
           FAIL_INPUT(
               error,
               "the tokenizer %s has no token to end a document with; set eos_token in its tokenizer_config.json",
               tokenizer->name);
}

bool stage_model_build(Pool *pool, const Model *base, const CurriculumStage *stage, const Model **model, Error *error)
{
    *model = base;
    if (base->has_learned_positions && stage->sequence_length > base->context_length)
        return FAIL_NODE(node_get(stage->node, "sequence_length"), error, "must be at most the model's %lld positions",
                         (long long)base->context_length);
    if (!stage->model_node || !stage->model_node->count)
        return true;
    if (!base->rope.dim)
        return FAIL_NODE(stage->model_node, error, "needs a model with rotary positions; remove it");
    Model *own = POOL_NEW(pool, Model, 1);
    const Node *config =
        config_override(pool, json_to_node(pool, base->config, stage->model_node), stage->model_node, error);
    *model = own;
    return config && model_from_config(pool, config, own, error);
}

static bool stage_fit_encoder(const Model *model, CurriculumStage *stage, Error *error)
{
    if (!node_get(stage->node, "sequence_length") && !vision_is_classifier(model->vision))
        return FAIL_NODE(stage->node, error, "needs the key 'sequence_length'");
    if (model->vision)
        return stage_fit_images(model->vision, stage, error);
    if (!encoder_reads_prompts(&model->encoder))
        return !stage->encoder_length ||
               FAIL_NODE(node_get(stage->node, "encoder_length"), error,
                         "needs a model whose encoder reads the prompts or images; remove it");
    stage->encoder_length = stage->encoder_length ? stage->encoder_length : stage->sequence_length;
    return true;
}

bool job_build_model(Pool *pool, TrainJob *job, const Node *config, Error *error)
{
    const Curriculum *curriculum = &job->recipe.curriculum;
    bool ok =
        model_from_config(pool, config, &job->model, error) && model_freeze(&job->model, job->recipe.freeze, error);
    job->recipe.data.encoder = job->model.encoder;
    job->stage_models = POOL_NEW(pool, const Model *, curriculum->count);
    for (int i = 0; ok && i < curriculum->count; i++) {
        ok = stage_fit_encoder(&job->model, &curriculum->stages[i], error) &&
             stage_model_build(pool, &job->model, &curriculum->stages[i], &job->stage_models[i], error) &&
             (job->stage_models[i] == &job->model ||
              model_freeze((Model *)job->stage_models[i], job->recipe.freeze, error));
    }
    job->pretrained_part = ok ? job_pretrained_part(pool, job) : job->model;
    return ok;
}

bool job_open_model(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    const Node *config = job->recipe.config;
    if (job->recipe.from) {
        if (!source_find(pool, log, job, error))
            return false;
        config = config ? config_override(pool, job->source.config, config, error) : job->source.config;
    }
    return config && job_build_model(pool, job, config, error);
}

bool job_open_tokenizer(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    return companions_find(pool, log, job, error) && tokenizer_check(job, error) &&
           job_open_generation_config(pool, log, job, error) &&
           dataset_load_template(pool, &job->recipe.data, &job->assets.tokenizer, error) &&
           job_open_processor(pool, log, job, error);
}
