/* HTTP through libevent, with what its server leaves out: deadlines, bounded buffers, and news of clients that hang up.
 * Only the event loop's thread may call these. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>

#include "data/tokenizers/buffer.h"

enum { MOST_BODY_BYTES = 16 * MIB, MOST_HEADER_BYTES = 64 * KIB };

typedef struct Http Http;
typedef struct Connection Connection;

/* The way back to a request's client. The caller owns it, and must keep it in place while it is open. */
typedef struct {
    Connection *connection; /* NULL once it has closed, after which what is sent goes nowhere */
    struct event *news;     /* made active if it closes unanswered, and whenever a stream has sent all it had */
    int status;             /* of the answer, or of the error that ended a stream; 0 if the client left first */
    char *(*phrase)(Pool *pool, int status, const char *message); /* its errors; NULL for OpenAI's shape */
} Line;

typedef struct {
    void (*on_request)(void *context, Connection *connection, struct evhttp_request *request); /* opens a line */
    void (*on_rest)(void *context); /* an answer has gone out, or never will */
    void *context;
    double timeout; /* for a whole request to arrive, and for a client to take any of what is sent to it */
} HttpPlan;

/* Freeing the pool closes all connections. */
Http *http_open(Pool *pool, struct event_base *loop, int socket, HttpPlan plan);

/* Whether some request's answer has not gone out yet. */
bool http_is_busy(const Http *http);

/* Fails every open line, and gives clients only a moment more to read. */
void http_abort(Http *http, const char *cause);

/* Makes every open line's `news` active. */
void http_wake(const Http *http);

struct timeval interval_of(double seconds);

void line_open(Line *line, Connection *connection);

/* It does nothing once a stream has begun. */
void line_add_header(const Line *line, const char *name, const char *value);

/* Sends server-sent events. */
void line_stream(Line *line, Text events);

/* Whether a stream has so much unsent that no more should be added for now. */
bool line_is_behind(const Line *line);

/* Each closes the line. If a stream has begun, the body is its last events, and so is an error. */
void line_answer(Line *line, const char *content_type, Text body);
void line_fail(Line *line, int status, const char *message);
void line_refuse(Line *line, int status, const char *body);
