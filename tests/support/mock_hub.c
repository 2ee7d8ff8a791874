/* Answers the hub's routes by hand, on one thread. */
#include "tests/support/mock_hub.h"

#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/sha256.h"

enum { HUB, STORAGE };

static void status_send(int client, int status, const char *code)
{
    dprintf(client, "HTTP/1.1 %d -\r\nConnection: close\r\nX-Error-Code: %s\r\n", status, code);
    if (status == 401)
        dprintf(client, "WWW-Authenticate: Bearer realm=\"hub\"\r\n");
}

static void refusal_send(int client, int status, const char *code)
{
    status_send(client, status, code);
    dprintf(client, "Content-Length: 0\r\n\r\n");
}

static const MockFile *file_find(const MockFile *files, const char *name)
{
    for (const MockFile *file = files; file->name; file++)
        if (strcmp(file->name, name) == 0)
            return file;
    return NULL;
}

static int64_t file_size(const MockFile *file)
{
    return file->size ? file->size : (int64_t)strlen(file->content);
}

/* The path is /0/NAME for the files of the first commit, and /1/NAME for those of the next. */
static void storage_answer(MockHub *hub, int client, const char *request, const char *path)
{
    hub->storage_requests++;
    hub->storage_tokens += strstr(request, "Authorization") != NULL;
    const char *range = hub->ignores_ranges ? NULL : strstr(request, "Range: bytes=");
    const MockFile *file = file_find(path[1] == '1' ? hub->moved : hub->files, path + strlen("/0/"));
    int64_t first = range ? strtol(strchr(range, '=') + 1, NULL, 10) : 0;
    int64_t size = file_size(file) - first;
    if (size <= 0) {
        refusal_send(client, 416, "");
        return;
    }
    int sent = (int)(hub->hang_up_after ? min_i64(hub->hang_up_after, size) : size);
    hub->storage_bytes += sent;
    status_send(client, range ? 206 : 200, "");
    if (range)
        dprintf(client, "Content-Range: bytes %lld-%lld/*\r\n", (long long)first, (long long)file_size(file) - 1);
    dprintf(client, "Content-Length: %lld\r\n\r\n", (long long)size);
    send(client, file->content + first, (size_t)sent, 0);
    if (hub->stalls && sent < size)
        ASSERT(poll(&(struct pollfd){client, POLLIN}, 1, 60000) == 1);
}

static const char *commit_of(const MockHub *hub, const MockFile *files)
{
    if (files == hub->moved)
        return MOCK_NEXT_COMMIT;
    return hub->commit ? hub->commit : MOCK_COMMIT;
}

static void revision_answer(const MockHub *hub, int client, const MockFile *files)
{
    status_send(client, 200, "");
    dprintf(client, "\r\n{\"sha\": \"%s\", \"siblings\": [{\"rfilename\": \"README.md\"}", commit_of(hub, files));
    for (const MockFile *file = files; file->name; file++)
        dprintf(client, ", {\"rfilename\": \"%s\"}", file->name);
    dprintf(client, "]}");
}

static void file_answer(const MockHub *hub, int client, const char *request, const MockFile *files, const char *name)
{
    const MockFile *file = file_find(files, name);
    bool is_in_lfs = file && !strstr(name, ".json");
    if (!file && hub->omits_error_codes) {
        refusal_send(client, 404, "");
        return;
    }
    if (file)
        status_send(client, is_in_lfs ? 302 : 200, "");
    else
        status_send(client, 404, "EntryNotFound");
    dprintf(client, "X-Repo-Commit: %s\r\n", commit_of(hub, files));
    const char *content = file ? file->content : "";
    Digest own = sha256_of(content, file ? file_size(file) : 0);
    const char *digest = file && file->digest ? file->digest : own.hex;
    if (is_in_lfs)
        dprintf(client, "X-Linked-Etag: \"%s\"\r\nLocation: http://127.0.0.1:%d/%d/%s\r\nContent-Length: 0\r\n\r\n",
                digest, hub->ports[STORAGE], files == hub->moved, name);
    else
        dprintf(client, "ETag: W/\"%s\"\r\nContent-Length: %zu\r\n\r\n%s", digest, strlen(content),
                request[0] == 'G' ? content : "");
}

static void hub_answer(MockHub *hub, int client, const char *request, const char *path)
{
    char revision[256];
    char name[256];
    char token[256] = "";
    const char *bearer = strstr(request, "Authorization: Bearer ");
    ASSERT(!bearer || sscanf(bearer, "%*s %*s %255s", token) == 1);
    bool is_api = strncmp(path, "/api/", strlen("/api/")) == 0;
    hub->requests++;
    hub->api_requests += is_api;
    hub->tokens += bearer != NULL;
    if (hub->refusals > 0 && (!hub->refused_path || strstr(path, hub->refused_path))) {
        hub->refusals--;
        dprintf(client, "HTTP/1.1 %s\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", hub->refusal);
    } else if (is_api && hub->lacks_api) {
        refusal_send(client, 404, "");
    } else if (bearer && (!hub->token || strcmp(token, hub->token) != 0)) {
        refusal_send(client, 401, "");
    } else if (strncmp(path, "/renamed/", strlen("/renamed/")) == 0) {
        status_send(client, 307, "");
        dprintf(client, "Location: /" MOCK_MODEL "%s\r\nContent-Length: 0\r\n\r\n", strchr(path + 1, '/'));
    } else if (sscanf(path, "/" MOCK_MODEL "/resolve/%255[^/]/%255s", revision, name) != 2 &&
               sscanf(path, "/api/models/" MOCK_MODEL "/revision/%255s", revision) != 1) {
        refusal_send(client, 401, "RepoNotFound");
    } else if (hub->token && !bearer) {
        refusal_send(client, 401, "GatedRepo");
    } else if (!strstr("main refs%2Fpr%2F1 " MOCK_COMMIT " " MOCK_NEXT_COMMIT, revision)) {
        refusal_send(client, 404, "RevisionNotFound");
    } else {
        const MockFile *files = hub->moved && strcmp(revision, MOCK_COMMIT) != 0 ? hub->moved : hub->files;
        if (is_api)
            revision_answer(hub, client, files);
        else
            file_answer(hub, client, request, files, name);
    }
}

static void *mock_serve(void *object)
{
    MockHub *hub = object;
    for (;;) {
        struct pollfd waiting[] = {{hub->listeners[HUB], POLLIN}, {hub->listeners[STORAGE], POLLIN}};
        if (poll(waiting, 2, -1) < 0)
            continue;
        int side = waiting[HUB].revents ? HUB : STORAGE;
        int client = accept(hub->listeners[side], NULL, NULL);
        if (client < 0)
            return NULL;
        char request[4096] = "";
        char path[512];
        for (size_t size = 0; size < sizeof request - 1 && !strstr(request, "\r\n\r\n"); size++)
            if (read(client, request + size, 1) != 1)
                break;
        if (sscanf(request, "%*s %511s", path) == 1)
            (side == HUB ? hub_answer : storage_answer)(hub, client, request, path);
        close(client);
    }
}

void mock_hub_start(MockHub *hub)
{
    for (int side = HUB; side <= STORAGE; side++) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t size = sizeof address;
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        hub->listeners[side] = listener;
        ASSERT(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 16) == 0 &&
               getsockname(listener, (struct sockaddr *)&address, &size) == 0);
        hub->ports[side] = ntohs(address.sin_port);
    }
    static const char *const cleared[] = {"HF_HUB_CACHE",
                                          "HUGGINGFACE_HUB_CACHE",
                                          "HF_TOKEN",
                                          "HF_TOKEN_PATH",
                                          "HF_HUB_OFFLINE",
                                          "TRANSFORMERS_OFFLINE",
                                          "HF_HUB_DOWNLOAD_TIMEOUT",
                                          "HF_HUB_ETAG_TIMEOUT",
                                          "HUGGING_FACE_HUB_TOKEN",
                                          "HF_HUB_DISABLE_IMPLICIT_TOKEN"};
    for (int i = 0; i < COUNT_OF(cleared); i++)
        unsetenv(cleared[i]);
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d", hub->ports[HUB]);
    setenv("HF_ENDPOINT", endpoint, 1);
    setenv("HF_HOME", "home", 1);
    setenv("no_proxy", "*", 1);
    signal(SIGPIPE, SIG_IGN);
    ASSERT(pthread_create(&hub->thread, NULL, mock_serve, hub) == 0);
}

void mock_hub_stop(MockHub *hub)
{
    for (int side = HUB; side <= STORAGE; side++)
        shutdown(hub->listeners[side], SHUT_RDWR);
    ASSERT(pthread_join(hub->thread, NULL) == 0);
    for (int side = HUB; side <= STORAGE; side++)
        close(hub->listeners[side]);
}
