/* Finds the dtype of each parameter of the base, from its files or else from its config. */
#include "models/training/config/job_base.h"

#include "models/weights/sources/adapter.h"
#include "models/weights/stores/packing.h"
#include "models/weights/stores/panel_store.h"

bool recipe_check_base(const Recipe *recipe, Error *error)
{
    return !recipe->lora || recipe->from ||
           FAIL_NODE(recipe->lora_node, error, "needs a model to adapt; name one as `from`");
}

/* Published FP8 models quantize the large matrices of their layers, and nothing else. */
static DType dtype_assume(const Node *config, const Unit *unit, const ParameterSpec *spec)
{
    if (!packing_uses_panels(spec))
        return DTYPE_F32;
    if (node_get(config, "quantization_config") && unit->is_layer && spec->parallel_style != REPLICATED)
        return DTYPE_FP8;
    return stored_type_dtype(hf_config_dtype(config, STORED_BF16));
}

static DType dtype_find(const ModelSource *base, const Unit *unit, const ParameterSpec *spec)
{
    bool has_files = base->container || base->checkpoint.manifest || base->hf_tensors;
    if (!has_files)
        return dtype_assume(base->config, unit, spec);
    return source_has_fp8_panels(base, spec) ? DTYPE_FP8 : source_parameter_dtype(base, spec);
}

static void dtypes_set(const Model *model, const ModelSource *base)
{
    for (const Unit *unit = model->units; unit < model->units + model->unit_count; unit++) {
        for (int i = 0; i < unit->parameter_count; i++) {
            ParameterSpec *spec = &model->parameters[unit->parameters[i].index];
            if (spec->in_base)
                spec->base_dtype = dtype_find(base, unit, spec);
        }
    }
}

bool job_match_base(Pool *pool, Log *log, const World *world, TrainJob *job, Error *error)
{
    if (!job->model.lora)
        return true;
    ModelSource *source = &job->source;
    bool ok = true;
    if (!source->folder)
        source->config = job->recipe.config;
    else if (job->is_dry_run)
        ok = source_assume_weights(pool, log, &job->pretrained_part, source, error);
    else
        ok = source_match_weights(pool, log, &job->pretrained_part, source, error);
    if (!world_all_ok(world, ok, error))
        return false;
    dtypes_set(&job->model, source_base(source));
    for (int i = 0; i < job->recipe.curriculum.count; i++)
        dtypes_set(job->stage_models[i], source_base(source));
    return true;
}
