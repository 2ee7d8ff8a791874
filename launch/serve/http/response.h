/* An HTTP response: either a whole body, or a stream of server-sent events (SSE). Only the event loop's thread may call
 * these functions. */
#pragma once

#include "core/memory/quota.h"
#include "launch/serve/http/connection.h"
#include "launch/serve/http/output.h"

#define JSON_CONTENT_TYPE "application/json"

/* What goes before and after the JSON of a server-sent event. */
#define SSE_EVENT_START "data: "
#define SSE_EVENT_END "\n\n"

enum {
    MAX_UNSENT_BYTES = 32 * KIB, /* backpressure: a stream should pause while this much waits for the client */
    MAX_RESPONSE_HEADERS = 8,
};

/* The parts of an error that a client's code looks at. Either may be NULL. */
typedef struct {
    const char *code;  /* one of OpenAI's; without one, the status decides */
    const char *param; /* the path of the offending field, such as stream_options.include_usage */
} ErrorDetails;

/* Returns an error's body in the shape of one API. */
typedef char *(*ErrorFormatter)(Pool *pool, int status, ErrorDetails details, const char *message);

typedef struct {
    const char *name, *value;
} HttpHeader;

/* It must not move while it has a connection. */
typedef struct {
    HttpConnection *connection; /* NULL once the response has been sent, or the client has left */
    struct event *wake_event;   /* the request's; it is activated when a stream has sent all that it had */
    Reservation *reservation;   /* the request's; it shrinks as the bytes are sent */
    ErrorFormatter format_error;
    int status; /* 0 until the response is complete, or if the client left first. An error that ends a stream sets it */
    HttpHeader headers[MAX_RESPONSE_HEADERS];
    int header_count;
    bool is_streaming;
    OutputBuffer unsent;
} HttpResponse;

/* Whether more can be sent. Otherwise the functions below discard what they are given. */
static inline bool response_is_open(const HttpResponse *response)
{
    return response->connection && !response->status;
}

/* Both strings must last as long as the connection. It does nothing once the response has begun. */
void response_add_header(HttpResponse *response, const char *name, const char *value);

/* Sends server-sent events, empties `events`, and leaves the response open. */
void response_send_events(HttpResponse *response, OutputBuffer *events);

/* Completes the response with status 200, and empties `body`. In a stream, the body is the last events. */
void response_send(HttpResponse *response, const char *content_type, OutputBuffer *body);

/* These complete the response with an error, from a message or from its finished JSON. In a stream, the error is the
 * last event. */
void response_send_error(HttpResponse *response, int status, const char *message);
void response_send_error_body(HttpResponse *response, int status, const char *json);

/* Queues the status and the headers with libmicrohttpd, which allows that only within its request callback. */
void response_start(HttpResponse *response);
