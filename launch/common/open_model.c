#include "launch/common/open_model.h"

#include "models/families/registry.h"
#include "models/weights/assets/processor_config.h"

bool model_open(const Session *session, OpenModelOptions opening, ModelSource *source, Model *model,
                ModelAssets *companions, Error *error)
{
    Pool *pool = session->pool;
    return source_open(pool, session->log, "", opening.name, opening.config, source, error) &&
           model_from_config(pool, source->config, model, error) &&
           model_assets_open(pool, source, opening.needs_tokenizer, companions, error) &&
           processor_config_load(pool, session->log, model, source, NULL, companions, error);
}
