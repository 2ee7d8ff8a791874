/* Loads and saves a vision model's image processor. */
#include "models/weights/assets/processor_config.h"

/* Looks in `source`, unless that is NULL or an earlier source had the settings. */
static bool settings_find(Pool *pool, const ModelSource *source, const Node **settings, Error *error)
{
    return !source || *settings || image_processor_find(pool, source->folder, settings, error);
}

bool processor_config_load(Pool *pool, Log *log, const Model *model, const ModelSource *first,
                           const ModelSource *second, ModelAssets *assets, Error *error)
{
    const Node *settings = NULL;
    if (!model->vision)
        return true;
    if (!settings_find(pool, first, &settings, error) || !settings_find(pool, second, &settings, error))
        return false;
    if (!settings && (first || second))
        log_notice(log, "%s has no " IMAGE_PROCESSOR_FILE ", so images are prepared in the default way for its family",
                   (second ? second : first)->name);
    Vision *vision = POOL_NEW(pool, Vision, 1);
    *vision = *model->vision;
    assets->vision = vision;
    return image_processor_read(settings, vision->processor.kind, vision->processor.model_size, &vision->processor,
                                error);
}

void processor_config_add_files(Pool *pool, const ModelAssets *assets, CheckpointAssets *files)
{
    const Vision *vision = assets->vision;
    if (!vision)
        return;
    checkpoint_assets_add_json(pool, files, IMAGE_PROCESSOR_FILE,
                               json_own(pool, image_processor_write(&vision->processor)));
    Text token = assets->has_tokenizer ? tokenizer_id_to_token(&assets->tokenizer, vision->image_token) : (Text){0};
    if (vision_is_classifier(vision))
        return;
    json_t *config = json_pack("{s:s,s:o*,s:I,s:i,s:s}", "processor_class", "LlavaProcessor", "image_token",
                               token.size ? json_stringn(token.bytes, (size_t)token.size) : NULL, "patch_size",
                               (json_int_t)vision->patch_size.height, "num_additional_image_tokens", 1,
                               "vision_feature_select_strategy", vision->spliced_rows.first ? "default" : "full");
    checkpoint_assets_add_json(pool, files, "processor_config.json", json_own(pool, config));
}
