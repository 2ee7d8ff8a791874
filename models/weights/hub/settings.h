/* The environment variables that huggingface_hub reads, such as HF_TOKEN, HF_HOME and HF_HUB_OFFLINE. */
#pragma once

#include "core/error.h"
#include "core/memory/pool.h"
#include "parallel/world.h"

/* Gives every rank rank 0's endpoint and switches, unless it has its own. mpirun passes no variable to other hosts
 * unasked, and no rank may send a token where rank 0 would not. Collective. */
void hub_settings_broadcast(const World *world);

/* Returns a variable's value, or `fallback` if it is unset or empty. */
const char *hub_setting(const char *variable, const char *fallback);

MUST_CHECK bool hub_setting_seconds(const char *variable, const char *fallback, long *seconds, Error *error);

bool hub_is_offline(void);

/* Returns the folder that holds every model's part of the cache. */
const char *hub_cache_root(Pool *pool);

typedef struct {
    const char *text;   /* NULL if none is to be sent */
    const char *source; /* a variable or a file, for messages */
    bool is_withheld;   /* by HF_HUB_DISABLE_IMPLICIT_TOKEN */
} HubToken;

/* Finds the access token as huggingface_hub does: in HF_TOKEN, or else in the file that logging in saves. */
MUST_CHECK bool hub_token_read(Pool *pool, HubToken *token, Error *error);
