/* Errors in the shape that OpenAI's API gives them. */
#pragma once

#include "launch/serve/http.h"

/* What a client's code looks at. Either may be NULL. */
typedef struct {
    const char *code;  /* one of OpenAI's; without one, the status decides */
    const char *param; /* the field at fault, such as stream_options.include_usage */
} Blame;

char *failure_format(Pool *pool, int status, Blame blame, const char *message);

/* libevent 2.1 answers what is not HTTP, or is too long, with a page of its own and has no hook for that. This callback
 * for a connection's output replaces such a page before it is sent. */
void failure_replace_page(struct evbuffer *output, const struct evbuffer_cb_info *change, void *unused);
