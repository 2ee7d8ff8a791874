/* What all of MINX's transfers through libcurl need, such as this host's certificates. */
#pragma once

#include <curl/curl.h>

/* The caller cleans it up. */
CURL *curl_handle_open(void);

/* The same for a request that passes any proxy by, and may be made on any thread. */
CURL *curl_handle_open_direct(const char *url, const struct curl_slist *headers, long timeout_seconds);
