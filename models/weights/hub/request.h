/* One request to the hub, through libcurl: the token, redirects, retries, and what each refusal means. */
#pragma once

#include <curl/curl.h>

#include "core/log.h"
#include "models/weights/hub/settings.h"

typedef struct {
    Pool *pool;
    Log *log;
    CURL *curl;
    const char *endpoint; /* with a slash at its end */
    const char *host;     /* for messages, which must not show a password */
    HubToken token;
    struct curl_slist *authorization;
    long etag_timeout, download_timeout;
    bool asked, answered;
    bool revision_not_found; /* the hub has said so */
} HubClient;

/* Reads the settings, and sends nothing yet. The pool releases what the client holds, so the client must outlive it. */
MUST_CHECK bool hub_client_open(Pool *pool, Log *log, HubClient *client, Error *error);

/* Whether a request failed before the server had ever answered. */
bool hub_client_is_unreachable(const HubClient *client);

typedef enum {
    HUB_REQUEST_HEAD,
    HUB_REQUEST_JSON,     /* a whole body of limited size */
    HUB_REQUEST_DOWNLOAD, /* of a file */
} HubRequestKind;

typedef struct {
    HubClient *client;
    HubRequestKind kind;
    const char *route;   /* after the endpoint */
    const char *subject; /* for messages */
    int descriptor;      /* where a body goes */
    const char *path;    /* of that */
    bool no_retry;       /* it is sent only once */
    bool must_exist;     /* a 404 is then the fault of something on the way */
} HubRequest;

/* Succeeds with a status of 404 too, unless the thing must exist. */
MUST_CHECK bool hub_request(const HubRequest *request, long *status, Error *error);

/* Of the last response; empty if it had none. */
const char *hub_response_header(const HubClient *client, const char *name);
