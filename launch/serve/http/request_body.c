#include "launch/serve/http/request_body.h"

#include <stdlib.h>
#include <strings.h>

#include "core/number.h"

/* Returns 0 for a chunked body. libmicrohttpd has already rejected a length that is not a number. */
static int64_t content_length(const HttpRequest *request)
{
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (!length || request_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING))
        return 0;
    return strtoll(length, NULL, 10);
}

bool request_has_body(const HttpRequest *request)
{
    return content_length(request) || request_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING);
}

void request_body_free(HttpRequest *request)
{
    RequestBody *body = &request->body;
    if (!body->text.bytes)
        return;
    free(body->text.bytes);
    body->text = (Text){0};
    reservation_shrink(&request->reservation, body->capacity, 0);
    body->capacity = 0;
}

/* The old and the new buffer are both reserved for a moment, since realloc may copy. */
static bool body_grow(HttpRequest *request, int64_t size, Error *error)
{
    RequestBody *body = &request->body;
    if (size > MAX_BODY_BYTES)
        return FAIL_REQUEST(request, MHD_HTTP_CONTENT_TOO_LARGE, error, "a request's body may have at most %s",
                            number_format_size(MAX_BODY_BYTES).text);
    int64_t capacity = min_i64(max_i64(size, 2 * body->capacity), MAX_BODY_BYTES);
    if (!request_check_reservation(request, reservation_grow(&request->reservation, capacity), error))
        return false;
    body->text.bytes = realloc(body->text.bytes, (size_t)capacity + 1);
    ASSERT(body->text.bytes);
    reservation_shrink(&request->reservation, body->capacity, 0);
    body->capacity = capacity;
    return true;
}

static void body_grow_or_reject(HttpRequest *request, int64_t size)
{
    Error error;
    if (body_grow(request, size, &error))
        return;
    request_body_free(request);
    response_send_error(&request->response, request->error_status, error.message);
}

void request_body_expect(HttpRequest *request)
{
    const char *encoding = request_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING);
    if (encoding && strcasecmp(encoding, "chunked") != 0)
        response_send_error(&request->response, MHD_HTTP_BAD_REQUEST,
                            "a body must have a Content-Length, or come in plain chunks");
    else
        body_grow_or_reject(request, content_length(request));
}

void request_body_append(HttpRequest *request, Text piece)
{
    Text *text = &request->body.text;
    if (text->bytes && text->size + piece.size > request->body.capacity)
        body_grow_or_reject(request, text->size + piece.size);
    /* A body that is not expected, or has been rejected, has no buffer. */
    if (!text->bytes)
        return;
    memcpy(text->bytes + text->size, piece.bytes, (size_t)piece.size);
    text->size += piece.size;
}
