/* Requests to the hub, through libcurl: the token, redirects, retries, and what each refusal means. */
#pragma once

#include "core/error.h"
#include "core/log.h"
#include "core/pool.h"

typedef struct HubClient HubClient;

typedef struct {
    HubClient *client;
    const char *name, *revision, *file;

    /* What hub_client_describe learns. */
    bool exists;
    const char *commit; /* NULL if the file is absent and the server does not say from what */
    const char *digest;
} HubFile;

/* Reads the settings, and sends nothing yet. The pool owns the client. */
MUST_CHECK bool hub_client_open(Pool *pool, Log *log, HubClient **client, Error *error);

/* Whether a request failed before the server had ever answered. */
bool hub_client_is_cut_off(const HubClient *client);

MUST_CHECK bool hub_client_describe(HubFile *file, Error *error);

/* Completes what `path` holds of a HubFile. */
MUST_CHECK bool hub_client_download(void *file, const char *path, Error *error);
