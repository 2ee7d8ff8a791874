/* Errors in the shape that OpenAI's API gives them. */
#pragma once

#include "launch/serve/http.h"

char *failure_format(Pool *pool, int status, const char *message);

/* libevent 2.1 answers what is not HTTP, or is too long, with a page of its own and has no hook for that. This callback
 * for a connection's output replaces such a page before it is sent. */
void failure_replace_page(struct evbuffer *output, const struct evbuffer_cb_info *change, void *unused);
