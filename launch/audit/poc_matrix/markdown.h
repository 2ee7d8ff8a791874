/* The filled matrix as Markdown. */
#pragma once

#include <jansson.h>

#include "core/io/file.h"

Text matrix_to_markdown(Pool *pool, json_t *matrix);
