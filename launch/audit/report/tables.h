/* The report's tables: the stages, the run's history, its configuration and its provenance. */
#pragma once

#include <stdio.h>

#include "launch/audit/run_reader/run_reader.h"

/* `job` is NULL if the recipe cannot be read. */
void report_tables_write(Pool *pool, FILE *page, const RunReader *dossier, const TrainJob *job);
