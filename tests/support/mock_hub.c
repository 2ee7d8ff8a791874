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

static void status_send(int peer, int status, const char *code)
{
    dprintf(peer, "HTTP/1.1 %d -\r\nConnection: close\r\nX-Error-Code: %s\r\n", status, code);
}

static void refusal_send(int peer, int status, const char *code)
{
    status_send(peer, status, code);
    dprintf(peer, "Content-Length: 0\r\n\r\n");
}

static const MockFile *file_find(const MockHub *hub, const char *name)
{
    for (const MockFile *file = hub->files; file->name; file++)
        if (strcmp(file->name, name) == 0)
            return file;
    return NULL;
}

static void storage_answer(MockHub *hub, int peer, const char *request, const char *path)
{
    hub->storage_requests++;
    hub->storage_tokens += strstr(request, "Authorization") != NULL;
    const char *range = hub->ignores_ranges ? NULL : strstr(request, "Range: bytes=");
    const char *content = file_find(hub, path + 1)->content;
    int64_t first = range ? strtol(strchr(range, '=') + 1, NULL, 10) : 0;
    int64_t size = (int64_t)strlen(content) - first;
    if (size <= 0) {
        refusal_send(peer, 416, "");
        return;
    }
    int sent = (int)(hub->cut ? min_i64(hub->cut, size) : size);
    hub->storage_bytes += sent;
    status_send(peer, range ? 206 : 200, "");
    dprintf(peer, "Content-Length: %lld\r\n\r\n%.*s", (long long)size, sent, content + first);
    if (hub->stalls && sent < size)
        ASSERT(poll(&(struct pollfd){peer, POLLIN}, 1, 60000) == 1);
}

static void file_answer(const MockHub *hub, int peer, const char *request, const char *name)
{
    const MockFile *file = file_find(hub, name);
    bool stored = file && !strstr(name, ".json");
    status_send(peer, !file ? 404 : stored ? 302 : 200, file ? "" : "EntryNotFound");
    dprintf(peer, "X-Repo-Commit: %s\r\n", hub->commit ? hub->commit : MOCK_COMMIT);
    const char *content = file ? file->content : "";
    Digest own = sha256_of(content, (int64_t)strlen(content));
    const char *digest = file && file->digest ? file->digest : own.hex;
    if (stored)
        dprintf(peer, "X-Linked-Etag: \"%s\"\r\nLocation: http://127.0.0.1:%d/%s\r\nContent-Length: 0\r\n\r\n", digest,
                hub->ports[STORAGE], name);
    else
        dprintf(peer, "ETag: W/\"%s\"\r\nContent-Length: %zu\r\n\r\n%s", digest, strlen(content),
                request[0] == 'G' ? content : "");
}

static void hub_answer(MockHub *hub, int peer, const char *request, const char *path)
{
    char revision[256];
    char name[256];
    char token[256] = "";
    const char *bearer = strstr(request, "Authorization: Bearer ");
    ASSERT(!bearer || sscanf(bearer, "%*s %*s %255s", token) == 1);
    if (hub->requests++ < hub->busy_answers) {
        refusal_send(peer, 503, "");
    } else if (bearer && (!hub->token || strcmp(token, hub->token) != 0)) {
        refusal_send(peer, 401, "");
    } else if (strncmp(path, "/renamed/", strlen("/renamed/")) == 0) {
        status_send(peer, 307, "");
        dprintf(peer, "Location: /" MOCK_MODEL "%s\r\nContent-Length: 0\r\n\r\n", strchr(path + 1, '/'));
    } else if (sscanf(path, "/" MOCK_MODEL "/resolve/%255[^/]/%255s", revision, name) != 2) {
        refusal_send(peer, 401, "RepoNotFound");
    } else if (hub->token && !bearer) {
        refusal_send(peer, 401, "GatedRepo");
    } else if (!strstr("main refs%2Fpr%2F1 " MOCK_COMMIT, revision)) {
        refusal_send(peer, 404, "RevisionNotFound");
    } else {
        file_answer(hub, peer, request, name);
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
        int peer = accept(hub->listeners[side], NULL, NULL);
        if (peer < 0)
            return NULL;
        char request[4096] = "";
        char path[512];
        for (size_t size = 0; size < sizeof request - 1 && !strstr(request, "\r\n\r\n"); size++)
            if (read(peer, request + size, 1) != 1)
                break;
        if (sscanf(request, "%*s %511s", path) == 1)
            (side == HUB ? hub_answer : storage_answer)(hub, peer, request, path);
        close(peer);
    }
}

void mock_hub_start(MockHub *hub)
{
    for (int side = HUB; side <= STORAGE; side++) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t size = sizeof address;
        int listener = hub->listeners[side] = socket(AF_INET, SOCK_STREAM, 0);
        ASSERT(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 16) == 0 &&
               getsockname(listener, (struct sockaddr *)&address, &size) == 0);
        hub->ports[side] = ntohs(address.sin_port);
    }
    static const char *const cleared[] = {"HF_HUB_CACHE",           "HUGGINGFACE_HUB_CACHE", "HF_TOKEN",
                                          "HF_TOKEN_PATH",          "HF_HUB_OFFLINE",        "TRANSFORMERS_OFFLINE",
                                          "HF_HUB_DOWNLOAD_TIMEOUT"};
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
