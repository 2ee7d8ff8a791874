/* A server that the matrix talks to: one that it starts itself, or one that is already running. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "core/io/file.h"
#include "launch/common/protocol.h"

typedef struct {
    const char *role; /* for messages */
    const char *url;
    const char *key; /* or NULL */
    json_t *about;   /* what its /versions says under "minx" */
    const char *model;
    pid_t process;
} ProofNode;

/* Runs a command that ends in minx-serve's options, and waits until it is up. Freeing the pool stops it. */
MUST_CHECK bool node_start(Pool *pool, ProofNode *member, StringList command, Error *error);

/* Learns what it is, and refuses one on which the scenarios cannot pass or would disturb a round. */
MUST_CHECK bool node_identify(Pool *pool, ProofNode *member, Error *error);

/* From any thread. It is a POST if there is a body, whose reference it takes. Any status but 200 fails. */
MUST_CHECK bool node_request_text(Pool *pool, const ProofNode *member, const char *path, json_t *body, Text *reply,
                                  Error *error);
MUST_CHECK bool node_request(Pool *pool, const ProofNode *member, const char *path, json_t *body, json_t **reply,
                             Error *error);
