/* The job that a run recorded, rebuilt without its data. */
#pragma once

#include "launch/audit/dossier/dossier.h"

/* The job that a checkpoint's recipe describes. It has the sizes and digests of the data and the tokenizer, and not the
 * things themselves. */
MUST_CHECK bool saved_job(Pool *pool, const Saved *saved, Job *job, Error *error);

/* The same for a run's resolved recipe, with the newest checkpoint's digests if there is one. */
MUST_CHECK bool dossier_job(Pool *pool, const Dossier *dossier, Job *job, Error *error);
