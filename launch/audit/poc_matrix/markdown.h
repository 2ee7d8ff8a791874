/* Writes the filled matrix as Markdown. */
#pragma once

#include <jansson.h>

#include "core/io/file.h"

/* Returns the text of matrix.md, for what matrix_report has made. */
Text matrix_to_markdown(Pool *pool, json_t *matrix);
