/* From a model's name to its description and assets, like transformers' AutoConfig and AutoProcessor. */
#include "launch/common/open_model.h"

#include "models/families/registry.h"
#include "models/weights/assets/processor_config.h"

bool model_open(const Session *session, OpenModelOptions options, ModelSource *source, Model *model,
                ModelAssets *assets, Error *error)
{
    Pool *pool = session->pool;
    return source_open(pool, session->log, "", options.name, options.config, source, error) &&
           model_from_config(pool, source->config, model, error) &&
           model_assets_open(pool, source, options.needs_tokenizer, assets, error) &&
           processor_config_load(pool, session->log, model, source, NULL, assets, error);
}
