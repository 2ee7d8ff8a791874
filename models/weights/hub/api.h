/* The three calls to the hub's HTTP API: resolve a revision to its commit and files, get a file's metadata, and
 * download it. */
#pragma once

#include "core/config/json.h"
#include "models/weights/hub/request.h"

typedef struct {
    HubClient *client;
    const char *name, *revision;
    const char *commit; /* NULL if the server does not say, like a mirror without the hub's API */
    json_t *file_list;  /* the commit's files as the keys of an object; NULL if the server does not say */
} HubRevision;

/* Fills in `commit` and `file_list`. It passes over HTTP errors, since asking for a file then tells their cause, and
 * fails only if the server is unreachable or offers another commit than was asked for. */
MUST_CHECK bool hub_api_resolve_revision(HubRevision *revision, Error *error);

typedef struct {
    HubClient *client;
    const char *name, *revision, *file;
    bool is_listed; /* the commit is known to have the file */
    bool no_retry;  /* the cache can stand in if the hub is busy */

    /* hub_api_file_metadata sets the rest. */
    bool exists;
    const char *commit; /* NULL after a 404, unless the hub itself says that this commit lacks the file */
    const char *digest;
} HubFile;

MUST_CHECK bool hub_api_file_metadata(HubFile *file, Error *error);

/* This is a HubDownload, whose context is a HubFile. */
MUST_CHECK bool hub_api_download(void *file, int descriptor, const char *path, Error *error);
