/* Every format but plain text hands its records on as the text of JSON objects. */
#pragma once

#include <jansson.h>

#include "core/file.h"

/* `text` is not empty. The object lasts as long as the pool. */
MUST_CHECK bool json_record_parse(Pool *pool, Text text, json_t **object, Error *error);
