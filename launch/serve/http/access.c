#include "launch/serve/http/access.h"

#include <arpa/inet.h>
#include <limits.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "launch/common/protocol.h"
#include "launch/serve/server.h"

#define ANY "*"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

static StringList list_split(Pool *pool, const char *list)
{
    StringList names = {0};
    char *rest = list ? pool_format(pool, "%s", list) : NULL;
    for (char *name; (name = strsep(&rest, ", "));)
        if (name[0])
            POOL_APPEND(pool, names.items, names.count, name);
    return names;
}

/* Browsers send an origin without a slash at its end, and without its scheme's own port. */
static bool origin_settle(char *origin, Error *error)
{
    static const char *const usual_ports[][2] = {{"http://", ":80"}, {"https://", ":443"}};
    size_t scheme = strspn(origin, NAME_CHARACTERS);
    char *host = strncmp(origin + scheme, "://", 3) == 0 ? origin + scheme + 3 : NULL;
    char *end = host ? host + strspn(host, NAME_CHARACTERS ":[]") : NULL;
    if (!scheme || end == host || (end[0] && strcmp(end, "/") != 0))
        return strcmp(origin, ANY) == 0 || FAIL_INPUT(error,
                                                      "--allowed-origins: '%s' is no origin; give a list such as "
                                                      "https://chat.example.com,http://localhost:3000, or " ANY,
                                                      origin);
    *end = '\0';
    char *port = strrchr(host, ':');
    for (int i = 0; port && i < COUNT_OF(usual_ports); i++)
        if (text_starts_with(text_of(origin), usual_ports[i][0]) && strcmp(port, usual_ports[i][1]) == 0)
            *port = '\0';
    return true;
}

static bool lists_check(const AccessPolicy *access, Error *error)
{
    for (int i = 0; i < access->origins.count; i++)
        if (!origin_settle((char *)access->origins.items[i], error))
            return false;
    for (int i = 0; i < access->hosts.count; i++) {
        const char *host = access->hosts.items[i];
        if (strcmp(host, ANY) != 0 && host[strspn(host, NAME_CHARACTERS)])
            return FAIL_INPUT(error, "--allowed-hosts: '%s' is no name; give names without scheme or port, or " ANY,
                              host);
    }
    return true;
}

bool access_open(Pool *pool, AccessSettings settings, const char *host, AccessPolicy *access, Error *error)
{
    const char *key = settings.key ? settings.key : getenv(API_KEY_VARIABLE);
    if (key && !key[0])
        return FAIL_INPUT(error, "the API key is empty; give one%s",
                          settings.requires_key ? "" : ", or unset " API_KEY_VARIABLE);
    if (!key && settings.requires_key)
        return FAIL_INPUT(error, "this server does not start without an API key; set " API_KEY_VARIABLE);
    *access = (AccessPolicy){
        .has_key = key != NULL,
        .key = key ? sha256_of(key, text_of(key).size) : (Digest){""},
        .origins = list_split(pool, settings.origins),
        .hosts = list_split(pool, settings.hosts),
    };
    if (!lists_check(access, error))
        return false;
    char *own_name = POOL_NEW(pool, char, HOST_NAME_MAX + 1);
    gethostname(own_name, HOST_NAME_MAX);
    const char *own_names[] = {"localhost", host, own_name};
    for (int i = 0; i < COUNT_OF(own_names); i++)
        POOL_APPEND(pool, access->hosts.items, access->hosts.count, own_names[i]);
    return true;
}

static bool list_allows(StringList list, const char *name)
{
    for (int i = 0; i < list.count; i++)
        if (strcmp(list.items[i], ANY) == 0 || strcasecmp(list.items[i], name) == 0)
            return true;
    return false;
}

static bool name_ends_in(const char *name, const char *ending)
{
    return strlen(name) > strlen(ending) && strcasecmp(name + strlen(name) - strlen(ending), ending) == 0;
}

/* Rebinding needs a name in the public DNS. An address is none, and nobody can register one of these. */
static bool name_is_private(const AccessPolicy *access, const char *name)
{
    static const char *const endings[] = {".localhost", ".internal", ".local", ".home.arpa", ".svc"};
    bool is_private =
        inet_pton(AF_INET, name, &(struct in_addr){0}) == 1 || (!access->is_loopback && !strchr(name, '.'));
    for (int i = 0; i < COUNT_OF(endings); i++)
        is_private |= name_ends_in(name, endings[i]);
    return is_private;
}

static bool host_is_ours(const AccessPolicy *access, const char *host)
{
    char name[NI_MAXHOST];
    size_t size = host[0] == '[' ? strcspn(++host, "]") : strcspn(host, ":");
    if (size >= sizeof name)
        return false;
    snprintf(name, sizeof name, "%.*s", (int)(size - (size && host[size - 1] == '.')), host);
    return inet_pton(AF_INET6, name, &(struct in6_addr){0}) == 1 || name_is_private(access, name) ||
           list_allows(access->hosts, name);
}

/* A proxy may serve a page and the API under one name. */
static bool origin_is_host(const char *origin, const char *host)
{
    const char *separator = strstr(origin, "://");
    return host && separator && strcasecmp(separator + 3, host) == 0;
}

static bool origin_refuse(HttpRequest *request, const char *origin, Error *error)
{
    return FAIL_REQUEST(request, MHD_HTTP_FORBIDDEN, error,
                        "pages of the origin '%.200s' may not use this server; its operator lets them in with "
                        "--allowed-origins",
                        origin);
}

void access_add_cors_headers(const AccessPolicy *access, HttpRequest *request)
{
    const char *origin = line_header(&request->response, MHD_HTTP_HEADER_ORIGIN);
    if (access->origins.count)
        response_add_header(&request->response, MHD_HTTP_HEADER_VARY, MHD_HTTP_HEADER_ORIGIN);
    if (origin && list_allows(access->origins, origin))
        response_add_header(&request->response, "Access-Control-Allow-Origin", origin);
}

bool access_is_preflight(const HttpRequest *request, const char *method)
{
    return strcmp(method, MHD_HTTP_METHOD_OPTIONS) == 0 && line_header(&request->response, MHD_HTTP_HEADER_ORIGIN) &&
           line_header(&request->response, "Access-Control-Request-Method");
}

bool access_handle_preflight(HttpRequest *request, Error *error)
{
    const char *origin = line_header(&request->response, MHD_HTTP_HEADER_ORIGIN);
    const char *headers = line_header(&request->response, "Access-Control-Request-Headers");
    if (!list_allows(request->server->access.origins, origin))
        return origin_refuse(request, origin, error);
    response_add_header(&request->response, "Access-Control-Allow-Methods", "GET, HEAD, POST");
    response_add_header(&request->response, "Access-Control-Allow-Private-Network", "true");
    response_add_header(&request->response, "Access-Control-Max-Age", "600");
    if (headers)
        response_add_header(&request->response, "Access-Control-Allow-Headers", headers);
    return request_respond_json(request, json_object());
}

Digest access_token_digest(const HttpRequest *request)
{
    static const char scheme[] = "Bearer ";
    const char *header = line_header(&request->response, MHD_HTTP_HEADER_AUTHORIZATION);
    Text token = text_of(header && strncasecmp(header, scheme, strlen(scheme)) == 0 ? header + strlen(scheme) : "");
    return sha256_of(token.bytes, token.size);
}

/* Comparing digests takes a time that shows nothing of the key, not even its length. */
static bool key_check(const AccessPolicy *access, HttpRequest *request, Error *error)
{
    if (CRYPTO_memcmp(request->token_digest.hex, access->key.hex, sizeof access->key.hex) == 0)
        return true;
    response_add_header(&request->response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    return FAIL_REQUEST(request, MHD_HTTP_UNAUTHORIZED, error,
                        "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
}

bool access_check(const AccessPolicy *access, HttpRequest *request, Error *error)
{
    const char *host = line_header(&request->response, MHD_HTTP_HEADER_HOST);
    const char *origin = line_header(&request->response, MHD_HTTP_HEADER_ORIGIN);
    if (access->has_key)
        return key_check(access, request, error);
    if (host && !host_is_ours(access, host))
        return FAIL_REQUEST(request, MHD_HTTP_FORBIDDEN, error,
                            "this server has no API key, and so does not answer to the name '%.200s'; use its address, "
                            "or start it with a key or with --allowed-hosts",
                            host);
    return !origin || list_allows(access->origins, origin) || origin_is_host(origin, host) ||
           origin_refuse(request, origin, error);
}
