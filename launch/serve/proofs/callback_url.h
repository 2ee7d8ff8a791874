/* Where callbacks may go. A URL is allowed if it has the scheme, host and port of a prefix that the operator gave, and
 * its path starts with that prefix's whole segments. */
#pragma once

#include "core/io/file.h"

MUST_CHECK bool callback_prefixes_check(StringList prefixes, Error *error);

/* Gives the URL as libcurl reads it, without a last slash, so that what was checked is what is called. */
MUST_CHECK bool callback_url_check(Pool *pool, StringList prefixes, const char *url, const char **allowed,
                                   Error *error);
