/* Builds matrix.json: the scenarios' results, the servers that took part, and the limits of what was shown. */
#pragma once

#include "launch/audit/poc_matrix/scenarios.h"

/* Counts the cells whose result is "pass", "fail" or "skipped". */
json_int_t matrix_count_cells(const json_t *rows, const char *result);

/* Returns the matrix, which the pool owns. It steals the reference to `rows`. */
json_t *matrix_report(Pool *pool, const MatrixSetup *setup, json_t *rows, bool has_memory_budget);
