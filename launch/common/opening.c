#include "launch/common/opening.h"

#include "models/families/families.h"
#include "models/weights/processors.h"

bool model_open(const Session *session, Opening opening, ModelSource *source, Model *model, Companions *companions,
                Error *error)
{
    Pool *pool = session->pool;
    return source_open(pool, session->log, "", opening.name, opening.config, source, error) &&
           model_from_config(pool, source->config, model, error) &&
           companions_open(pool, source, opening.wants_tokenizer, companions, error) &&
           processor_adopt(pool, session->log, model, source, NULL, companions, error);
}
