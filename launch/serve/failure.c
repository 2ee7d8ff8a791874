#include "launch/serve/failure.h"

#include <stdlib.h>
#include <string.h>

#include "core/json.h"
#include "core/number.h"

char *failure_format(Pool *pool, int status, const char *message)
{
    const char *type = status >= 500 ? "server_error" : status == 429 ? "rate_limit_error" : "invalid_request_error";
    const char *code = status == 401 ? "invalid_api_key" : status == 429 ? "rate_limit_exceeded" : NULL;
    json_t *failure = json_pack("{s:{s:o,s:s,s:n,s:s?}}", "error", "message", json_text(message), "type", type, "param",
                                "code", code);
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
    const char *body =
        pool_format(&pool, "{\"detail\":\"%s\",%s", message, failure_format(&pool, too_long ? 413 : 400, message) + 1);
    evbuffer_unfreeze(output, true);
    evbuffer_drain(output, evbuffer_get_length(output));
    evbuffer_freeze(output, true);
    evbuffer_add_printf(output,
                        "HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n"
                        "Connection: close\r\n\r\n%s",
                        too_long ? "413 Content Too Large" : "400 Bad Request", strlen(body), body);
    pool_free(&pool);
}
