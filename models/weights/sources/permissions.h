/* Who may read a model, and so whatever holds weights that come from it. */
#pragma once

#include "core/io/permissions.h"
#include "models/weights/sources/source.h"

/* Those who can read the source's folder, or its one file, and all its weights, which must have been matched. */
Permissions source_audience(Pool *pool, const ModelSource *source, const char *destination);

/* Gives a notice, unless the audience is everybody. */
void source_audience_log(Log *log, Permissions permissions, const char *derived);
