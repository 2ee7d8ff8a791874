/* The filled matrix as Markdown. */
#pragma once

#include <jansson.h>

#include "core/file.h"

Text sheet_write(Pool *pool, json_t *matrix);
