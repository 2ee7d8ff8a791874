/* A client for servers on loopback: libcurl for requests as they should be, and a bare socket for all else. */
#pragma once

#include "core/memory/pool.h"

typedef struct {
    int status; /* 0 if no whole answer came */
    const char *body;
    const char *head; /* only from client_read_response */
} ClientResponse;

/* The header, which may be several with line feeds between, and the body may be NULL. */
ClientResponse client_request(Pool *pool, int port, const char *method, const char *path, const char *header,
                              const char *body);

/* Connects and sends the bytes. Closing the socket hangs up. */
int client_send_raw(int port, const char *bytes);

/* A POST in HTTP/1.0, whose answer ends with the connection. */
int client_send_post(Pool *pool, int port, const char *path, const char *body);

/* Reads until the server closes the connection, and closes it too. The body holds any further answers. */
ClientResponse client_read_response(Pool *pool, int socket);
