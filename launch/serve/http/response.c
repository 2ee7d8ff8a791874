#include "launch/serve/http/response.h"

/* The size of libmicrohttpd's buffer for the body. */
enum { SEND_BUFFER_BYTES = 8 * KIB };

void response_add_header(HttpResponse *response, const char *name, const char *value)
{
    if (!response_is_open(response) || response->is_streaming)
        return;
    ASSERT(response->header_count < MAX_RESPONSE_HEADERS);
    response->headers[response->header_count++] = (HttpHeader){name, value};
}

void response_send_events(HttpResponse *response, OutputBuffer *events)
{
    if (response_is_open(response) && events->size) {
        response_add_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "text/event-stream");
        response_add_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
        response->is_streaming = true;
        output_move(&response->unsent, events);
        connection_resume(response->connection);
    }
    output_free(events);
}

static void response_complete(HttpResponse *response, int status, const char *content_type, OutputBuffer *body)
{
    if (response_is_open(response)) {
        response_add_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
        response->status = status;
        output_move(&response->unsent, body);
        connection_resume(response->connection);
    }
    output_free(body);
}

void response_send(HttpResponse *response, const char *content_type, OutputBuffer *body)
{
    response_complete(response, MHD_HTTP_OK, content_type, body);
}

void response_send_error_body(HttpResponse *response, int status, const char *json)
{
    OutputBuffer body = {0};
    if (status == MHD_HTTP_TOO_MANY_REQUESTS)
        response_add_header(response, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    if (response->is_streaming)
        output_append_string(&body, SSE_EVENT_START);
    output_append_string(&body, json);
    if (response->is_streaming)
        output_append_string(&body, SSE_EVENT_END);
    response_complete(response, status, JSON_CONTENT_TYPE, &body);
}

void response_send_error(HttpResponse *response, int status, const char *message)
{
    Pool pool = {0};
    response_send_error_body(response, status, response->format_error(&pool, status, (ErrorDetails){0}, message));
    pool_free(&pool);
}

/* libmicrohttpd calls this for the next bytes of the body, whenever the socket can take more. */
static ssize_t response_read(void *context, uint64_t position, char *buffer, size_t capacity)
{
    HttpResponse *response = context;
    if (response->connection->dropped)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (!response->unsent.size && response->status)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (!response->unsent.size) {
        connection_suspend(response->connection);
        event_active(response->wake_event, 0, 0);
        return 0;
    }
    connection_reset_timeout(response->connection);
    int64_t freed = 0;
    int64_t size = output_drain(&response->unsent, (Text){buffer, (int64_t)capacity}, &freed);
    reservation_shrink(response->reservation, freed, 0);
    return size;
}

void response_start(HttpResponse *response)
{
    HttpConnection *connection = response->connection;
    uint64_t size = response->is_streaming ? MHD_SIZE_UNKNOWN : (uint64_t)response->unsent.size;
    int status = response->is_streaming ? MHD_HTTP_OK : response->status;
    struct MHD_Response *mhd =
        MHD_create_response_from_callback(size, SEND_BUFFER_BYTES, response_read, response, NULL);
    ASSERT(mhd);
    for (int i = 0; i < response->header_count; i++)
        MHD_add_response_header(mhd, response->headers[i].name, response->headers[i].value);
    if (connection_limit_reached(connection->server))
        MHD_add_response_header(mhd, MHD_HTTP_HEADER_CONNECTION, "close");
    connection_reset_timeout(connection);
    MHD_queue_response(connection->mhd, (unsigned)status, mhd);
    MHD_destroy_response(mhd);
}
