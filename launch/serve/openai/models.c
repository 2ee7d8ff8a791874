#include "launch/serve/openai/models.h"

#include "core/config/json.h"
#include "launch/serve/openai/json_body.h"
#include "launch/serve/server.h"

static json_t *model_card(const Server *server)
{
    return json_pack("{s:o,s:s,s:I,s:s,s:I}", "id", json_string_lossy(server->inference.name), "object", "model",
                     "created", (json_int_t)server->start_time, "owned_by", "minx", "max_model_len",
                     (json_int_t)server->max_model_len);
}

bool models_list_handle(HttpRequest *request, Error *error)
{
    json_t *list = json_pack("{s:s,s:[o]}", "object", "list", "data", model_card(request->server));
    return request_respond_json(request, list);
}

/* Some clients percent-encode the slash in a model's name, and others do not. */
bool models_retrieve_handle(HttpRequest *request, Error *error)
{
    char *name = pool_format(&request->pool, "%s", request->path_parameter);
    size_t size = MHD_http_unescape(name);
    if (!json_body_check_model(request, (Text){name, (int64_t)size}, error))
        return false;
    return request_respond_json(request, model_card(request->server));
}
