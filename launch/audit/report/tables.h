/* The report's tables: the stages, the run's history, its configuration and its provenance. */
#pragma once

#include <stdio.h>

#include "launch/audit/dossier/dossier.h"

/* `job` is NULL if the recipe cannot be read. */
void tables_write(Pool *pool, FILE *page, const Dossier *dossier, const Job *job);
