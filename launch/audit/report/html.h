/* Escapes text for the page. All markup comes from format strings in our source. */
#pragma once

#include "core/memory/pool.h"

/* Returns valid UTF-8 that is safe between tags and within quoted attributes. */
const char *html_escape(Pool *pool, const char *text);
