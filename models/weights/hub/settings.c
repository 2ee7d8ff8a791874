/* Reads huggingface_hub's variables, with its defaults and its older names for them. */
#include "models/weights/hub/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "core/number.h"
#include "core/text.h"

const char *hub_setting(const char *variable, const char *fallback)
{
    const char *value = getenv(variable);
    return value && *value ? value : fallback;
}

void hub_settings_broadcast(const World *world)
{
    static const char *const variables[] = {"HF_ENDPOINT", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE",
                                            "TRANSFORMERS_OFFLINE"};
    char values[COUNT_OF(variables)][2 * KIB] = {0};
    for (int i = 0; i < COUNT_OF(variables); i++)
        snprintf(values[i], sizeof values[i], "%s", hub_setting(variables[i], ""));
    world_broadcast(world, 0, values, sizeof values);
    for (int i = 0; i < COUNT_OF(variables); i++)
        if (values[i][0] && !hub_setting(variables[i], NULL))
            setenv(variables[i], values[i], true);
}

bool hub_setting_seconds(const char *variable, const char *fallback, long *seconds, Error *error)
{
    int64_t given = 0;
    if (!number_parse_integer(hub_setting(variable, fallback), &given) || given < 1)
        return FAIL_INPUT(error, "%s must be a whole number of seconds, at least 1", variable);
    *seconds = min_i64(given, INT16_MAX);
    return true;
}

static bool value_is_true(const char *value)
{
    return !strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") || !strcasecmp(value, "true");
}

bool hub_is_offline(void)
{
    return value_is_true(hub_setting("HF_HUB_OFFLINE", hub_setting("TRANSFORMERS_OFFLINE", "")));
}

static const char *home_join(Pool *pool, const char *name)
{
    const char *fallback = path_join(pool, hub_setting("XDG_CACHE_HOME", "~/.cache"), "huggingface");
    return path_join(pool, hub_setting("HF_HOME", fallback), name);
}

const char *hub_cache_root(Pool *pool)
{
    const char *fallback = hub_setting("HUGGINGFACE_HUB_CACHE", home_join(pool, "hub"));
    return path_absolute(pool, path_expand_user(pool, "", hub_setting("HF_HUB_CACHE", fallback)));
}

bool hub_token_read(Pool *pool, HubToken *token, Error *error)
{
    *token = (HubToken){.is_withheld = value_is_true(hub_setting("HF_HUB_DISABLE_IMPLICIT_TOKEN", ""))};
    if (token->is_withheld)
        return true;
    token->source = hub_setting("HF_TOKEN", NULL) ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    Text saved = text_of(hub_setting(token->source, ""));
    if (!saved.size) {
        token->source = path_expand_user(pool, "", hub_setting("HF_TOKEN_PATH", home_join(pool, "token")));
        if (path_exists(token->source) && !text_read(pool, token->source, MIB, &saved, error))
            return false;
    }
    const char *first = saved.bytes + strspn(saved.bytes, WHITESPACE);
    size_t length = 0;
    while (isgraph((unsigned char)first[length]))
        length++;
    token->text = length ? pool_strndup(pool, first, length) : NULL;
    return text_has_only(text_of(first + length), WHITESPACE) ||
           FAIL_INPUT(error, "%s holds more than a token; put only the token there", token->source);
}
