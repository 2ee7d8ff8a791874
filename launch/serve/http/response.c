#include "launch/serve/http/response.h"

#include <stdlib.h>
#include <strings.h>

#include "core/number.h"
#include "launch/serve/openai/errors.h"

enum { SENT_AT_ONCE = 8 * KIB };

void response_open(HttpResponse *line, HttpConnection *connection)
{
    line->connection = connection;
    connection->response = line;
}

void line_drop_body(HttpResponse *line)
{
    if (!line->body.bytes)
        return;
    free(line->body.bytes);
    line->body = (Text){0};
    reservation_shrink(line->reservation, line->body_room, 0);
    line->body_room = 0;
}

void response_close(HttpResponse *line)
{
    line_drop_body(line);
    output_free(&line->unsent);
}

const char *line_header(const HttpResponse *line, const char *name)
{
    return MHD_lookup_connection_value(line->connection->mhd, MHD_HEADER_KIND, name);
}

/* 0 for a body that comes in chunks. The library has refused what is no number. */
static int64_t length_stated(const HttpResponse *line)
{
    const char *length = line_header(line, MHD_HTTP_HEADER_CONTENT_LENGTH);
    return length && !line_header(line, MHD_HTTP_HEADER_TRANSFER_ENCODING) ? strtoll(length, NULL, 10) : 0;
}

static void body_refuse(HttpResponse *line, int status, const char *message)
{
    line_drop_body(line);
    response_send_error(line, status, message);
}

static void body_make_room(HttpResponse *line, int64_t needed)
{
    Pool pool = {0};
    int64_t room = min_i64(max_i64(needed, 2 * line->body_room), MAX_BODY_BYTES);
    ReserveStatus grant = needed > room ? RESERVE_TOO_LARGE : reservation_grow(line->reservation, room);
    if (needed > room) {
        body_refuse(
            line, 413,
            pool_format(&pool, "a request's body may have at most %s", number_format_size(MAX_BODY_BYTES).text));
    } else if (grant != RESERVE_OK) {
        body_refuse(line, memory_error_status(grant), memory_error_message(&pool, grant, line->reservation));
    } else {
        line->body.bytes = realloc(line->body.bytes, (size_t)room + 1);
        ASSERT(line->body.bytes);
        reservation_shrink(line->reservation, line->body_room, 0);
        line->body_room = room;
    }
    pool_free(&pool);
}

void line_expect_body(HttpResponse *line)
{
    const char *encoding = line_header(line, MHD_HTTP_HEADER_TRANSFER_ENCODING);
    if (encoding && strcasecmp(encoding, "chunked") != 0)
        response_send_error(line, MHD_HTTP_BAD_REQUEST, "a body must have a Content-Length, or come in plain chunks");
    else
        body_make_room(line, length_stated(line));
}

void line_on_body(HttpResponse *line, Text piece)
{
    if (line->body.bytes && line->body.size + piece.size > line->body_room)
        body_make_room(line, line->body.size + piece.size);
    if (!line->body.bytes)
        return;
    memcpy(line->body.bytes + line->body.size, piece.bytes, (size_t)piece.size);
    line->body.size += piece.size;
}

void response_add_header(HttpResponse *line, const char *name, const char *value)
{
    if (!response_is_open(line) || line->is_streaming)
        return;
    ASSERT(line->header_count < MAX_ADDED_HEADERS);
    line->headers[line->header_count][0] = name;
    line->headers[line->header_count++][1] = value;
}

static ssize_t line_read(void *context, uint64_t position, char *bytes, size_t room)
{
    HttpResponse *line = context;
    int64_t freed = 0;
    if (line->connection->dropped)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (!line->unsent.size && line->status)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (!line->unsent.size) {
        connection_suspend(line->connection);
        event_active(line->wake_event, 0, 0);
        return 0;
    }
    connection_reset_timeout(line->connection);
    int64_t size = output_drain(&line->unsent, (Text){bytes, (int64_t)room}, &freed);
    reservation_shrink(line->reservation, freed, 0);
    return size;
}

static void answer_begin(HttpResponse *line)
{
    uint64_t size = line->is_streaming ? MHD_SIZE_UNKNOWN : (uint64_t)line->unsent.size;
    struct MHD_Response *response = MHD_create_response_from_callback(size, SENT_AT_ONCE, line_read, line, NULL);
    ASSERT(response);
    for (int i = 0; i < line->header_count; i++)
        MHD_add_response_header(response, line->headers[i][0], line->headers[i][1]);
    if (connection_limit_reached(line->connection))
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    connection_reset_timeout(line->connection);
    MHD_queue_response(line->connection->mhd, line->is_streaming ? MHD_HTTP_OK : (unsigned)line->status, response);
    MHD_destroy_response(response);
}

/* An answer at this point closes the connection, which is worth it only to be spared a body. */
void line_on_head(HttpResponse *line)
{
    if (!line->status || (!length_stated(line) && !line_header(line, MHD_HTTP_HEADER_TRANSFER_ENCODING)))
        return;
    connection_linger(line->connection);
    answer_begin(line);
}

void line_on_arrival(HttpResponse *line)
{
    if (!line->has_arrived)
        event_active(line->wake_event, 0, 0);
    line->has_arrived = true;
    if (line->status || line->is_streaming)
        answer_begin(line);
    else
        connection_suspend(line->connection);
}

void line_on_end(HttpResponse *line)
{
    line->connection->response = NULL;
    line->connection = NULL;
    event_active(line->wake_event, 0, 0);
}

void response_send_events(HttpResponse *line, OutputBuffer *events)
{
    if (response_is_open(line) && events->size) {
        response_add_header(line, MHD_HTTP_HEADER_CONTENT_TYPE, "text/event-stream");
        response_add_header(line, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
        line->is_streaming = true;
        output_move(&line->unsent, events);
        connection_resume(line->connection);
    }
    output_free(events);
}

static void line_end(HttpResponse *line, int status, const char *content_type, OutputBuffer *body)
{
    if (response_is_open(line)) {
        response_add_header(line, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
        line->status = status;
        output_move(&line->unsent, body);
        connection_resume(line->connection);
    }
    output_free(body);
}

void response_send(HttpResponse *line, const char *content_type, OutputBuffer *body)
{
    line_end(line, MHD_HTTP_OK, content_type, body);
}

void response_send_error_body(HttpResponse *line, int status, const char *body)
{
    OutputBuffer output = {0};
    if (status == MHD_HTTP_TOO_MANY_REQUESTS)
        response_add_header(line, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    output_append(&output, text_of(line->is_streaming ? "data: " : ""));
    output_append(&output, text_of(body));
    output_append(&output, text_of(line->is_streaming ? "\n\n" : ""));
    line_end(line, status, "application/json", &output);
}

void response_send_error(HttpResponse *line, int status, const char *message)
{
    Pool pool = {0};
    response_send_error_body(line, status,
                             line->format_error ? line->format_error(&pool, status, message)
                                                : openai_error_format(&pool, status, (ErrorDetails){0}, message));
    pool_free(&pool);
}
