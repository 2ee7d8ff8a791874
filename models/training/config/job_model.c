/* Merges the pretrained model's config with the recipe's overrides, builds the models, and finds the tokenizer. */
#include "models/training/config/job_model.h"

#include <string.h>

#include "core/config/json.h"
#include "data/sources/load.h"
#include "models/families/lora_targets.h"
#include "models/families/registry.h"
#include "models/training/config/freeze.h"
#include "models/training/config/job_generation.h"
#include "models/training/config/job_source.h"
#include "models/training/config/job_tokens.h"
#include "models/training/config/job_vision.h"

/* An inner config, such as text_config, keeps the keys that are not named. */
static void keys_override(Pool *pool, Node *config, const Node *overrides)
{
    const Node original = *config;
    for (int i = 0; i < overrides->count; i++) {
        Node *given = overrides->children[i];
        Node *existing = node_find(&original, given->key);
        const char *suffix = strrchr(given->key, '_');
        if (existing && existing->kind == NODE_MAP && given->kind == NODE_MAP && suffix &&
            strcmp(suffix, "_config") == 0)
            keys_override(pool, existing, given);
        else if (existing)
            *existing = *given;
        else
            POOL_APPEND(pool, config->children, config->count, given);
    }
}

static void key_unset(Node *config, const char *key)
{
    Node *value = node_find(config, key);
    if (value)
        value->kind = NODE_NULL;
}

/* Returns `base` with the overrides applied, or NULL on an error. A valid base is first put in MINX's own spelling, so
 * that an override wins whichever spelling the file used. An invalid one may still be mended by the overrides. */
static const Node *config_override(Pool *pool, const Node *base, const Node *overrides, Error *error)
{
    Model model;
    Node *config = NULL;
    if (model_from_config(pool, base, &model, &(Error){0}))
        config = json_to_node(pool, model.config, overrides);
    else
        config = json_to_node(pool, json_own(pool, json_from_node(base)), base);
    if (overrides->kind != NODE_MAP || config->kind != NODE_MAP) {
        node_error(config->kind == NODE_MAP ? overrides : base, error, "must be a map of keys");
        return NULL;
    }
    config->parent = overrides->parent;
    config->key = overrides->key;
    if (node_get(overrides, "rope_parameters"))
        key_unset(config, "rope_scaling");
    if (node_get(overrides, "num_labels"))
        key_unset(config, "id2label");
    keys_override(pool, config, overrides);
    return config;
}

bool model_fits_byte_tokenizer(const Model *model)
{
    enum { MAX_IDS = 320 }; /* the byte tokenizer's 257, padded to a multiple of 64 */
    return model->vocab_size <= MAX_IDS;
}

/* A pretrained model without a tokenizer may use bytes only if it was plainly trained on bytes. Any other would be
 * fine-tuned on ids that mean nothing to it. */
static bool byte_fallback_check(Pool *pool, Log *log, const TrainJob *job, Error *error)
{
    if (job->source.revision || !model_fits_byte_tokenizer(&job->model) ||
        path_exists(path_join(pool, job->source.folder, "tokenizer_config.json")))
        return FAIL_NODE(node_get(job->recipe.model_node, "from"), error,
                         "has no tokenizer that MINX reads; name the one that it was trained with as `tokenizer`, or "
                         "set that to " TOKENIZER_BYTES " to teach it anew");
    log_notice(log, "%s has no tokenizer, so the text is read as bytes", job->source.name);
    return true;
}

static bool assets_open(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    ModelAssets *assets = &job->assets;
    if (vision_is_classifier(job->model.vision))
        return model_assets_from_tokenizer(pool, log, "", TOKENIZER_BYTES, assets, &(const char *){0}, error);
    const Node *given = node_get(recipe->root, "tokenizer");
    if (!given && recipe->from) {
        if (!model_assets_open(pool, &job->source, true, assets, error))
            return false;
        if (assets->has_tokenizer)
            return true;
        if (!byte_fallback_check(pool, log, job, error))
            return false;
    }
    const char *model_type = json_string_value(json_object_get(job->model.config, "model_type"));
    TokenizerSpec spec = {given ? given->folder : "", given ? recipe->tokenizer : TOKENIZER_BYTES, model_type};
    if (model_assets_from_tokenizer_spec(pool, log, spec, assets, &recipe->tokenizer, error))
        return true;
    recipe_locate_error(recipe, "tokenizer", error);
    return false;
}

static bool tokenizer_check(const TrainJob *job, Error *error)
{
    bool recipe_sets_vocab_size = !job->recipe.from || node_get(job->recipe.config, "vocab_size");
    const Node *config = recipe_sets_vocab_size ? job->recipe.config : job->source.config;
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
        return FAIL_NODE(stage->model_node, error, "needs a model with RoPE; remove it");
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
    if (stage->objective.kind != OBJECTIVE_SFT && (model->vision || model->encoder.mode != ENCODER_NONE))
        return FAIL_NODE(stage->objective_node, error, "is %s, which needs a decoder-only language model, and not %s",
                         objective_names[stage->objective.kind], model->architecture);
    if (model->vision)
        return stage_fit_images(model->vision, stage, error);
    if (!encoder_reads_prompts(&model->encoder))
        return !stage->encoder_length ||
               FAIL_NODE(node_get(stage->node, "encoder_length"), error,
                         "needs a model whose encoder reads the prompts or images; remove it");
    if (!stage->encoder_length)
        stage->encoder_length = stage->sequence_length;
    return true;
}

static bool trained_parameters_choose(const Recipe *recipe, Model *model, Error *error)
{
    return recipe->lora ? model_add_lora(model, recipe->lora, error) : model_freeze(model, recipe->freeze, error);
}

bool job_build_model(Pool *pool, TrainJob *job, const Node *config, Error *error)
{
    Recipe *recipe = &job->recipe;
    if (!model_from_config(pool, config, &job->model, error) || !trained_parameters_choose(recipe, &job->model, error))
        return false;
    recipe->data.encoder = job->model.encoder;
    job->stage_models = POOL_NEW(pool, const Model *, recipe->curriculum.count);
    for (int i = 0; i < recipe->curriculum.count; i++) {
        CurriculumStage *stage = &recipe->curriculum.stages[i];
        if (!stage_fit_encoder(&job->model, stage, error) ||
            !stage_model_build(pool, &job->model, stage, &job->stage_models[i], error))
            return false;
        bool has_own_model = job->stage_models[i] != &job->model;
        if (has_own_model && !trained_parameters_choose(recipe, (Model *)job->stage_models[i], error))
            return false;
    }
    job->pretrained_part = job_pretrained_part(pool, job);
    return true;
}

/* An adapter that goes on training brings its dropout along, so only a new one's is refused. */
static bool lora_dropout_check(const TrainJob *job, Error *error)
{
    const Recipe *recipe = &job->recipe;
    if (!recipe->lora || job->source.lora || recipe->lora->dropout == 0.0)
        return true;
    for (int i = 0; i < recipe->curriculum.count; i++)
        if (recipe->curriculum.stages[i].objective.kind == OBJECTIVE_SFT)
            return true;
    return FAIL_NODE(node_get(recipe->lora_node, "dropout"), error,
                     "would do nothing, since DPO and GRPO run without dropout and no stage is SFT; remove it");
}

bool job_open_model(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    const Node *config = job->recipe.config;
    if (job->recipe.from) {
        if (!job_open_source(pool, log, job, error))
            return false;
        config = config ? config_override(pool, job->source.config, config, error) : job->source.config;
    }
    return config && lora_dropout_check(job, error) && job_adopt_adapter(pool, job, config, error) &&
           job_build_model(pool, job, config, error);
}

bool job_open_tokenizer(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    return assets_open(pool, log, job, error) && job_add_tokens(pool, job, error) && tokenizer_check(job, error) &&
           job_open_generation_config(pool, log, job, error) &&
           dataset_load_template(pool, &job->recipe.data, &job->assets.tokenizer, error) &&
           job_open_processor(pool, log, job, error);
}
