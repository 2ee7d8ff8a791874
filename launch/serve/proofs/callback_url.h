/* The allowlist for callback URLs, which guards against server-side request forgery (SSRF). A URL is allowed if it has
 * the scheme, host and port of a prefix from --poc-callback, and its path starts with that prefix's whole segments. */
#pragma once

#include "core/io/file.h"

/* Checks that the prefixes are themselves valid URLs. */
MUST_CHECK bool callback_prefixes_check(StringList prefixes, Error *error);

/* Fails unless the URL is allowed. `*normalized` is the URL as libcurl reads it, without a final slash, so that what
 * was checked is what is called. */
MUST_CHECK bool callback_url_check(Pool *pool, StringList prefixes, const char *text, const char **normalized,
                                   Error *error);
