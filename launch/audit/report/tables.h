/* The report's tables: the curriculum, the lineage, the checkpoints, the configuration and the provenance. */
#pragma once

#include <stdio.h>

#include "launch/audit/run_reader/run_reader.h"

/* `job` is NULL if the recipe cannot be read. */
void report_tables_write(Pool *pool, FILE *page, const RunReader *run, const TrainJob *job);
