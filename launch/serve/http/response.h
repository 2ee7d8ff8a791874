/* One request on a connection: its body on the way in, and its answer on the way out. Only the event loop's thread may
 * call these. */
#pragma once

#include "core/memory/quota.h"
#include "launch/serve/http/output.h"
#include "launch/serve/http/server.h"

enum {
    MAX_BODY_BYTES = 16 * MIB,
    MAX_UNSENT_BYTES = 32 * KIB, /* beyond which a stream should pause */
    MAX_ADDED_HEADERS = 8,
};

/* The caller owns it, and must keep it in place while it has a connection. */
typedef struct HttpResponse {
    HttpConnection *connection; /* NULL once the answer has gone out or the client has left */
    struct event
        *wake_event; /* made active then, when the request has arrived, and when a stream has sent all it had */
    Reservation *reservation; /* for the body, and refunded as the answer goes out */
    char *(*format_error)(Pool *pool, int status, const char *message); /* its errors; NULL for OpenAI's shape */
    int status; /* of the answer, or of the error that ended a stream; 0 until then, or if the client left first */

    bool has_arrived; /* from then on the body is the caller's, on any thread */
    Text body;
    int64_t body_room;

    const char *headers[MAX_ADDED_HEADERS][2];
    int header_count;
    bool is_streaming;
    OutputBuffer unsent;
} HttpResponse;

void response_open(HttpResponse *line, HttpConnection *connection);

/* Frees what it still holds. */
void response_close(HttpResponse *line);

/* Whether it can be answered. Otherwise what is sent goes nowhere. */
static inline bool response_is_open(const HttpResponse *line)
{
    return line->connection && !line->status;
}

/* A header of the request's, which lasts as long as the line's connection; or NULL. */
const char *line_header(const HttpResponse *line, const char *name);

/* Before the body is read, which is otherwise thrown away. It fails the line if the body is too long or has no room. */
void line_expect_body(HttpResponse *line);

/* On any thread, once the request has arrived. */
void line_drop_body(HttpResponse *line);

/* Both texts must last as long as the line's connection. It does nothing once the answer has begun. */
void response_add_header(HttpResponse *line, const char *name, const char *value);

/* Takes over server-sent events. */
void response_send_events(HttpResponse *line, OutputBuffer *events);

/* Each ends the answer. If a stream has begun, the body is its last events, and so is an error. */
void response_send(HttpResponse *line, const char *content_type, OutputBuffer *body);
void response_send_error(HttpResponse *line, int status, const char *message);
void response_send_error_body(HttpResponse *line, int status, const char *body);

/* For http.c. */
void line_on_head(HttpResponse *line);
void line_on_body(HttpResponse *line, Text piece);
void line_on_arrival(HttpResponse *line);
void line_on_end(HttpResponse *line);
