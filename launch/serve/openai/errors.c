#include "launch/serve/openai/errors.h"

#include "core/config/json.h"
#include "core/number.h"

static const char *status_code(int status)
{
    static const struct {
        int status;
        const char *code;
    } codes[] = {
        {401, "invalid_api_key"},      {403, "request_forbidden"}, {404, "unknown_url"},
        {405, "method_not_supported"}, {413, "request_too_large"}, {429, "rate_limit_exceeded"},
        {503, "service_unavailable"},
    };
    for (int i = 0; i < COUNT_OF(codes); i++)
        if (codes[i].status == status)
            return codes[i].code;
    return status >= 500 ? "server_error" : "invalid_request";
}

char *openai_error_format(Pool *pool, int status, ErrorDetails blame, const char *message)
{
    const char *type = status >= 500 ? "server_error" : status == 429 ? "rate_limit_error" : "invalid_request_error";
    json_t *failure = json_pack("{s:{s:o,s:s,s:o?,s:s}}", "error", "message", json_string_lossy(message), "type", type,
                                "param", blame.param ? json_string_lossy(blame.param) : NULL, "code",
                                blame.code ? blame.code : status_code(status));
    return json_format(pool, json_own(pool, failure), JSON_COMPACT);
}

int memory_error_status(ReserveStatus grant)
{
    return grant == RESERVE_TOO_LARGE ? 413 : 429;
}

char *memory_error_message(Pool *pool, ReserveStatus grant, const Reservation *reservation)
{
    NumberText needed = number_format_size(reservation->refused_bytes);
    if (grant == RESERVE_BUSY)
        return pool_format(pool, "this request needs %s of memory or more, which other requests hold; try again later",
                           needed.text);
    return pool_format(pool,
                       "this request needs %s of memory or more, and this server gives one at most %s; send or ask for "
                       "less at once, or have the server started with more --request-memory",
                       needed.text, number_format_size(quota_max_reservation(reservation->quota)).text);
}
