/* From a model's name to its description and assets, like transformers' AutoConfig and AutoProcessor. */
#include "launch/common/open_model.h"

#include "models/weights/assets/processor_config.h"
#include "models/weights/sources/adapter.h"

bool model_open(const Session *session, OpenModelOptions options, ModelSource *source, Model *model,
                ModelAssets *assets, Error *error)
{
    Pool *pool = session->pool;
    return source_open(pool, session->log, "", options.name, options.config, source, error) &&
           source_open_base(pool, session->log, (BaseChoice){"", options.base, "--base MODEL"}, source, error) &&
           source_build_model(pool, source, model, error) &&
           model_assets_open(pool, source, options.needs_tokenizer, assets, error) &&
           processor_config_load(pool, session->log, model, source, NULL, assets, error);
}
