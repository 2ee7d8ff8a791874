/* Reads a run's metrics.jsonl for the run's own use, passing over damage. An audit has a stricter reader. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Reads on to the next complete line of a step. `line` holds the previous line, or NULL, and that is released. Returns
 * false, with `line` NULL, at the end of the file or at a step after `last_step`. */
bool metrics_line_next(FILE *file, int64_t last_step, json_t **line);

int64_t metrics_line_step(const json_t *line);

/* Returns NaN if the key is absent or null. */
double metrics_line_number(const json_t *line, const char *key);
