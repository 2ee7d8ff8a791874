/* One HTTP request to the hub, through libcurl: the token, redirects, retries, and what each error status means. */
#pragma once

#include <curl/curl.h>

#include "core/log.h"
#include "models/weights/hub/settings.h"

typedef struct {
    Pool *pool;
    Log *log;
    CURL *curl;
    const char *endpoint; /* HF_ENDPOINT, with a slash at its end */
    const char *host;     /* for messages, which must not show a password in the endpoint */
    HubToken token;

    long etag_timeout, download_timeout; /* in seconds without a byte, for metadata and for downloads */
    bool has_sent, has_response;
    bool revision_not_found; /* the hub has said so */
} HubClient;

/* Reads the settings, and sends nothing yet. The pool releases what the client holds. */
MUST_CHECK bool hub_client_open(Pool *pool, Log *log, HubClient *client, Error *error);

/* Returns whether a request has failed, and the server has never responded. */
bool hub_client_is_unreachable(const HubClient *client);

typedef enum {
    HUB_REQUEST_HEAD,
    HUB_REQUEST_JSON,     /* a whole body of limited size */
    HUB_REQUEST_DOWNLOAD, /* what the file at `descriptor` still lacks, by a Range request */
} HubRequestKind;

typedef struct {
    HubClient *client;
    HubRequestKind kind;
    const char *route;   /* follows the endpoint, and is URL-encoded already */
    const char *subject; /* for messages */
    int descriptor;      /* the file that the body is written to */
    const char *path;    /* its name, for messages */
    bool no_retry;       /* it is sent only once */
    bool must_exist;     /* a 404 then comes from something on the way, and is retried */
} HubRequest;

/* Sends a request, with retries. A status of 404 is a success too, unless `must_exist`. */
MUST_CHECK bool hub_request(const HubRequest *request, long *status, Error *error);

/* Returns a header of the last response, or "" if it had none. */
const char *hub_response_header(const HubClient *client, const char *name);
