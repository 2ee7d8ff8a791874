#include "launch/serve/failure.h"

#include <stdlib.h>
#include <string.h>

#include "core/json.h"
#include "core/number.h"

static const char *status_code(int status)
{
    static const struct {
        int status;
        const char *code;
    } codes[] = {
        {401, "invalid_api_key"},   {404, "unknown_url"},         {405, "method_not_supported"},
        {413, "request_too_large"}, {429, "rate_limit_exceeded"}, {503, "service_unavailable"},
    };
    for (int i = 0; i < COUNT_OF(codes); i++)
        if (codes[i].status == status)
            return codes[i].code;
    return status >= 500 ? "server_error" : "invalid_request";
}

char *failure_format(Pool *pool, int status, Blame blame, const char *message)
{
    const char *type = status >= 500 ? "server_error" : status == 429 ? "rate_limit_error" : "invalid_request_error";
    json_t *failure =
        json_pack("{s:{s:o,s:s,s:o?,s:s}}", "error", "message", json_text(message), "type", type, "param",
                  blame.param ? json_text(blame.param) : NULL, "code", blame.code ? blame.code : status_code(status));
    return json_format(pool, json_own(pool, failure), JSON_COMPACT);
}

/* Nothing else ends so, since JSON escapes its line feeds. */
static bool output_is_page(struct evbuffer *output)
{
    static const char ending[] = "</HTML>\n";
    size_t size = evbuffer_get_length(output);
    struct evbuffer_ptr at;
    return size > strlen(ending) && evbuffer_ptr_set(output, &at, size - strlen(ending), EVBUFFER_PTR_SET) == 0 &&
           evbuffer_search(output, ending, strlen(ending), &at).pos >= 0;
}

void failure_replace_page(struct evbuffer *output, const struct evbuffer_cb_info *change, void *unused)
{
    if (!change->n_added || !output_is_page(output))
        return;
    Pool pool = {0};
    const char *page = pool_text(&pool, (char *)evbuffer_pullup(output, -1), evbuffer_get_length(output));
    bool too_long = strstr(page, " 413 ") != NULL;
    const char *message =
        too_long ? pool_format(&pool, "a request's body may have at most %s", number_as_size(MOST_BODY_BYTES).text)
                 : pool_format(&pool, "this is not HTTP/1.1, or its headers exceed %s",
                               number_as_size(MOST_HEADER_BYTES).text);
    /* The route is not known here, so the error has the shape of the proofs' protocol too. */
    const char *body = pool_format(&pool, "{\"detail\":\"%s\",%s", message,
                                   failure_format(&pool, too_long ? 413 : 400, (Blame){0}, message) + 1);
    evbuffer_unfreeze(output, true);
    evbuffer_drain(output, evbuffer_get_length(output));
    evbuffer_freeze(output, true);
    evbuffer_add_printf(output,
                        "HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n"
                        "Connection: close\r\n\r\n%s",
                        too_long ? "413 Content Too Large" : "400 Bad Request", strlen(body), body);
    pool_free(&pool);
}
