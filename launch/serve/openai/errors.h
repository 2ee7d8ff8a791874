/* Errors in the shape that OpenAI's API gives them. */
#pragma once

#include "core/memory/pool.h"
#include "core/memory/quota.h"

/* What a client's code looks at. Either may be NULL. */
typedef struct {
    const char *code;  /* one of OpenAI's; without one, the status decides */
    const char *param; /* the field at fault, such as stream_options.include_usage */
} ErrorDetails;

char *openai_error_format(Pool *pool, int status, ErrorDetails blame, const char *message);

/* For a request that its reservation has refused. */
int memory_error_status(ReserveStatus grant);
char *memory_error_message(Pool *pool, ReserveStatus grant, const Reservation *reservation);
