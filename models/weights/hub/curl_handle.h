/* libcurl handles with what all of MINX's HTTP requests need, such as this host's CA certificates. */
#pragma once

#include <curl/curl.h>

#include "core/memory/pool.h"

/* The caller releases the handle with curl_easy_cleanup. */
CURL *curl_handle_open(void);

/* Opens a handle for one request that bypasses any proxy, and may be made on any thread. */
CURL *curl_handle_open_direct(const char *url, const struct curl_slist *headers, long timeout_seconds);

/* Returns a copy of a part of a URL, or "" if it has none. */
const char *url_part(Pool *pool, CURLU *url, CURLUPart part);

/* Percent-encodes an absolute path, and keeps its slashes. */
const char *url_path_encode(Pool *pool, const char *path);
