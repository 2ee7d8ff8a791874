/* What we ask of the hub: a revision's commit and files, a file's digest, and its content. */
#pragma once

#include "core/config/json.h"
#include "models/weights/hub/request.h"

typedef struct {
    HubClient *client;
    const char *name, *revision;
    const char *commit; /* NULL if the server does not say, as a mirror without the hub's API does not */
    json_t *file_list;  /* the names of its files as the keys of an object, or NULL likewise */
} HubRevision;

/* Fails only if the server is out of reach, since asking for a file tells the cause of any other refusal. */
MUST_CHECK bool hub_api_resolve_revision(HubRevision *revision, Error *error);

typedef struct {
    HubClient *client;
    const char *name, *revision, *file;
    bool is_listed; /* the commit is known to have it */
    bool no_retry;  /* the cache will do if the hub is busy */

    /* What hub_api_file_metadata learns. */
    bool exists;
    const char *commit; /* NULL after a 404 that is not the hub's own word that this commit lacks the file */
    const char *digest;
} HubFile;

MUST_CHECK bool hub_api_file_metadata(HubFile *file, Error *error);

/* A HubDownload, for a HubFile. */
MUST_CHECK bool hub_api_download(void *file, int descriptor, const char *path, Error *error);
