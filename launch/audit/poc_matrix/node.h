/* A client for one minx-serve --poc, which is either started here or already running. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "core/io/file.h"
#include "launch/common/protocol.h"

typedef struct {
    const char *role; /* "prover" or "validator", for messages; the caller sets it */
    const char *url;
    const char *api_key; /* or NULL */
    json_t *info;        /* what its /versions says under "minx" */
    const char *model;   /* the name under which it serves */
    pid_t process;       /* if it was started here */
} ProofNode;

/* Connects to a running server, with the API key from the environment. It rejects one on which the scenarios could not
 * pass, or would stop a round. */
MUST_CHECK bool node_connect(Pool *pool, ProofNode *node, const char *url, Error *error);

/* Runs a command that ends in minx-serve's options, waits until the server is up, and connects to it. Freeing the pool
 * stops it. */
MUST_CHECK bool node_start(Pool *pool, ProofNode *node, StringList command, Error *error);

/* Sends a GET, or a POST if there is a body, whose reference it steals. Any status but 200 is an error. Any thread may
 * call this. */
MUST_CHECK bool node_request_text(Pool *pool, const ProofNode *node, const char *path, json_t *body, Text *response,
                                  Error *error);

/* Does the same, and parses the response into JSON that the pool owns. */
MUST_CHECK bool node_request(Pool *pool, const ProofNode *node, const char *path, json_t *body, json_t **response,
                             Error *error);

/* Whether two nodes' `info` differ under a key. */
bool nodes_differ(const ProofNode *a, const ProofNode *b, const char *key);
