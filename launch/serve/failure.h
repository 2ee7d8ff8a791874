/* Errors in the shape that OpenAI's API gives them. */
#pragma once

#include "core/pool.h"
#include "core/quota.h"

/* What a client's code looks at. Either may be NULL. */
typedef struct {
    const char *code;  /* one of OpenAI's; without one, the status decides */
    const char *param; /* the field at fault, such as stream_options.include_usage */
} Blame;

char *failure_format(Pool *pool, int status, Blame blame, const char *message);

/* For a request that its reservation has refused. */
int grant_status(Grant grant);
char *grant_explain(Pool *pool, Grant grant, const Reservation *reservation);
