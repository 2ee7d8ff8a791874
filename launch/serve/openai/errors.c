#include "launch/serve/openai/errors.h"

#include "core/config/json.h"

static const char *default_code(int status)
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
    return status >= MHD_HTTP_INTERNAL_SERVER_ERROR ? "server_error" : "invalid_request";
}

static const char *error_type(int status)
{
    if (status >= MHD_HTTP_INTERNAL_SERVER_ERROR)
        return "server_error";
    return status == MHD_HTTP_TOO_MANY_REQUESTS ? "rate_limit_error" : "invalid_request_error";
}

char *openai_error_format(Pool *pool, int status, ErrorDetails details, const char *message)
{
    json_t *param = details.param ? json_string_lossy(details.param) : json_null();
    const char *code = details.code ? details.code : default_code(status);
    json_t *body = json_pack("{s:{s:o,s:s,s:o,s:s}}", "error", "message", json_string_lossy(message), "type",
                             error_type(status), "param", param, "code", code);
    return json_format(pool, json_own(pool, body), JSON_COMPACT);
}
