/* An HTTP client for servers on loopback. It uses libcurl for well-formed requests, and a bare socket for all else. */
#pragma once

#include "core/memory/pool.h"

typedef struct {
    int status; /* 0 if no whole response came */
    const char *body;
    const char *head; /* the status line and the headers; only client_read_response sets it */
} ClientResponse;

/* Sends a request and waits for its response. `headers` are separated by line feeds. They and the body may be NULL. */
ClientResponse client_request(Pool *pool, int port, const char *method, const char *path, const char *headers,
                              const char *body);

/* Connects, sends the bytes, and returns the socket. Closing it disconnects. */
int client_send_raw(int port, const char *bytes);

/* Does the same with a POST in HTTP/1.0, whose response ends with the connection. */
int client_send_post(Pool *pool, int port, const char *path, const char *body);

/* Reads until the server closes the connection, and closes the socket. The body includes any further responses. */
ClientResponse client_read_response(Pool *pool, int socket);
