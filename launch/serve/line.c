#include "launch/serve/line.h"

#include <stdlib.h>
#include <strings.h>

#include "core/number.h"
#include "launch/serve/failure.h"

enum { SENT_AT_ONCE = 8 * KIB };

void line_open(Line *line, Connection *connection)
{
    line->connection = connection;
    connection->line = line;
}

void line_drop_body(Line *line)
{
    if (!line->body.bytes)
        return;
    free(line->body.bytes);
    line->body = (Text){0};
    reservation_return(line->reservation, line->body_room, 0);
    line->body_room = 0;
}

void line_close(Line *line)
{
    line_drop_body(line);
    output_free(&line->unsent);
}

const char *line_header(const Line *line, const char *name)
{
    return MHD_lookup_connection_value(line->connection->library, MHD_HEADER_KIND, name);
}

/* 0 for a body that comes in chunks. The library has refused what is no number. */
static int64_t length_stated(const Line *line)
{
    const char *length = line_header(line, MHD_HTTP_HEADER_CONTENT_LENGTH);
    return length && !line_header(line, MHD_HTTP_HEADER_TRANSFER_ENCODING) ? strtoll(length, NULL, 10) : 0;
}

static void body_refuse(Line *line, int status, const char *message)
{
    line_drop_body(line);
    line_fail(line, status, message);
}

static void body_make_room(Line *line, int64_t needed)
{
    Pool pool = {0};
    int64_t room = min_i64(max_i64(needed, 2 * line->body_room), MOST_BODY_BYTES);
    Grant grant = needed > room ? GRANT_NEVER : reservation_take(line->reservation, room);
    if (needed > room) {
        body_refuse(line, 413,
                    pool_format(&pool, "a request's body may have at most %s", number_as_size(MOST_BODY_BYTES).text));
    } else if (grant != GRANT_GIVEN) {
        body_refuse(line, grant_status(grant), grant_explain(&pool, grant, line->reservation));
    } else {
        line->body.bytes = realloc(line->body.bytes, (size_t)room + 1);
        ASSERT(line->body.bytes);
        reservation_return(line->reservation, line->body_room, 0);
        line->body_room = room;
    }
    pool_free(&pool);
}

void line_expect_body(Line *line)
{
    const char *encoding = line_header(line, MHD_HTTP_HEADER_TRANSFER_ENCODING);
    if (encoding && strcasecmp(encoding, "chunked") != 0)
        line_fail(line, MHD_HTTP_BAD_REQUEST, "a body must have a Content-Length, or come in plain chunks");
    else
        body_make_room(line, length_stated(line));
}

void line_on_body(Line *line, Text piece)
{
    if (line->body.bytes && line->body.size + piece.size > line->body_room)
        body_make_room(line, line->body.size + piece.size);
    if (!line->body.bytes)
        return;
    memcpy(line->body.bytes + line->body.size, piece.bytes, (size_t)piece.size);
    line->body.size += piece.size;
}

void line_add_header(Line *line, const char *name, const char *value)
{
    if (!line_is_open(line) || line->is_streaming)
        return;
    ASSERT(line->header_count < MOST_ADDED_HEADERS);
    line->headers[line->header_count][0] = name;
    line->headers[line->header_count++][1] = value;
}

static ssize_t line_read(void *context, uint64_t position, char *bytes, size_t room)
{
    Line *line = context;
    int64_t freed = 0;
    if (line->connection->dropped)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (!line->unsent.size && line->status)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (!line->unsent.size) {
        connection_suspend(line->connection);
        event_active(line->news, 0, 0);
        return 0;
    }
    connection_await_client(line->connection);
    int64_t size = output_take(&line->unsent, (Text){bytes, (int64_t)room}, &freed);
    reservation_return(line->reservation, freed, 0);
    return size;
}

static void answer_begin(Line *line)
{
    uint64_t size = line->is_streaming ? MHD_SIZE_UNKNOWN : (uint64_t)line->unsent.size;
    struct MHD_Response *response = MHD_create_response_from_callback(size, SENT_AT_ONCE, line_read, line, NULL);
    ASSERT(response);
    for (int i = 0; i < line->header_count; i++)
        MHD_add_response_header(response, line->headers[i][0], line->headers[i][1]);
    if (connection_is_crowded(line->connection))
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    connection_await_client(line->connection);
    MHD_queue_response(line->connection->library, line->is_streaming ? MHD_HTTP_OK : (unsigned)line->status, response);
    MHD_destroy_response(response);
}

/* An answer at this point closes the connection, which is worth it only to be spared a body. */
void line_on_head(Line *line)
{
    if (!line->status || (!length_stated(line) && !line_header(line, MHD_HTTP_HEADER_TRANSFER_ENCODING)))
        return;
    connection_linger(line->connection);
    answer_begin(line);
}

void line_on_arrival(Line *line)
{
    if (!line->has_arrived)
        event_active(line->news, 0, 0);
    line->has_arrived = true;
    if (line->status || line->is_streaming)
        answer_begin(line);
    else
        connection_suspend(line->connection);
}

void line_on_end(Line *line)
{
    line->connection->line = NULL;
    line->connection = NULL;
    event_active(line->news, 0, 0);
}

void line_stream(Line *line, Output *events)
{
    if (line_is_open(line) && events->size) {
        line_add_header(line, MHD_HTTP_HEADER_CONTENT_TYPE, "text/event-stream");
        line_add_header(line, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
        line->is_streaming = true;
        output_join(&line->unsent, events);
        connection_resume(line->connection);
    }
    output_free(events);
}

static void line_end(Line *line, int status, const char *content_type, Output *body)
{
    if (line_is_open(line)) {
        line_add_header(line, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
        line->status = status;
        output_join(&line->unsent, body);
        connection_resume(line->connection);
    }
    output_free(body);
}

void line_answer(Line *line, const char *content_type, Output *body)
{
    line_end(line, MHD_HTTP_OK, content_type, body);
}

void line_refuse(Line *line, int status, const char *body)
{
    Output output = {0};
    if (status == MHD_HTTP_TOO_MANY_REQUESTS)
        line_add_header(line, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    output_add(&output, text_of(line->is_streaming ? "data: " : ""));
    output_add(&output, text_of(body));
    output_add(&output, text_of(line->is_streaming ? "\n\n" : ""));
    line_end(line, status, "application/json", &output);
}

void line_fail(Line *line, int status, const char *message)
{
    Pool pool = {0};
    line_refuse(line, status,
                line->phrase ? line->phrase(&pool, status, message)
                             : failure_format(&pool, status, (Blame){0}, message));
    pool_free(&pool);
}
