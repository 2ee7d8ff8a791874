/* The report's section of replies to `eval.prompts`. */
#pragma once

#include <stdio.h>

/* Writes a table for each evaluation in the metrics, of which the last is unfolded. Without replies it writes nothing.
 */
void report_replies_write(FILE *page, const char *metrics_path);
