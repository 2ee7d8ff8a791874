/* Text on its way into a page. Markup comes only from the formats in our source. */
#pragma once

#include "core/memory/pool.h"

/* Safe between tags and within quoted attributes, and valid UTF-8. */
const char *html_escape(Pool *pool, const char *text);
