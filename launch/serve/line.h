/* One request on a connection: its body on the way in, and its answer on the way out. Only the event loop's thread may
 * call these. */
#pragma once

#include "core/quota.h"
#include "launch/serve/http.h"
#include "launch/serve/output.h"

enum {
    MOST_BODY_BYTES = 16 * MIB,
    MOST_UNSENT_BYTES = 32 * KIB, /* beyond which a stream should pause */
    MOST_ADDED_HEADERS = 8,
};

/* The caller owns it, and must keep it in place while it has a connection. */
typedef struct Line {
    Connection *connection; /* NULL once the answer has gone out or the client has left */
    struct event *news;     /* made active then, when the request has arrived, and when a stream has sent all it had */
    Reservation *reservation; /* for the body, and refunded as the answer goes out */
    char *(*phrase)(Pool *pool, int status, const char *message); /* its errors; NULL for OpenAI's shape */
    int status; /* of the answer, or of the error that ended a stream; 0 until then, or if the client left first */

    bool has_arrived; /* from then on the body is the caller's, on any thread */
    Text body;
    int64_t body_room;

    const char *headers[MOST_ADDED_HEADERS][2];
    int header_count;
    bool is_streaming;
    Output unsent;
} Line;

void line_open(Line *line, Connection *connection);

/* Frees what it still holds. */
void line_close(Line *line);

/* Whether it can be answered. Otherwise what is sent goes nowhere. */
static inline bool line_is_open(const Line *line)
{
    return line->connection && !line->status;
}

/* A header of the request's, which lasts as long as the line's connection; or NULL. */
const char *line_header(const Line *line, const char *name);

/* Before the body is read, which is otherwise thrown away. It fails the line if the body is too long or has no room. */
void line_expect_body(Line *line);

/* On any thread, once the request has arrived. */
void line_drop_body(Line *line);

/* Both texts must last as long as the line's connection. It does nothing once the answer has begun. */
void line_add_header(Line *line, const char *name, const char *value);

/* Takes over server-sent events. */
void line_stream(Line *line, Output *events);

/* Each ends the answer. If a stream has begun, the body is its last events, and so is an error. */
void line_answer(Line *line, const char *content_type, Output *body);
void line_fail(Line *line, int status, const char *message);
void line_refuse(Line *line, int status, const char *body);

/* For http.c. */
void line_on_head(Line *line);
void line_on_body(Line *line, Text piece);
void line_on_arrival(Line *line);
void line_on_end(Line *line);
