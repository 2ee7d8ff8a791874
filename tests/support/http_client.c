#include "tests/support/http_client.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <unistd.h>

#include "core/buffer.h"

enum { PATIENCE_SECONDS = 200 };

static size_t body_collect(char *bytes, size_t size, size_t count, void *buffer)
{
    buffer_append(buffer, (Text){bytes, (int64_t)count});
    return count;
}

static const char *buffer_keep(Pool *pool, Buffer buffer)
{
    const char *text = text_copy(pool, buffer_text(&buffer)).bytes;
    free(buffer.bytes);
    return text;
}

ClientResponse client_request(Pool *pool, int port, const char *method, const char *path, const char *header,
                              const char *body)
{
    Buffer answer = {0};
    long status = 0;
    CURL *curl = curl_easy_init();
    struct curl_slist *headers = NULL;
    for (char *rest = header ? pool_format(pool, "%s", header) : NULL; rest;)
        headers = curl_slist_append(headers, strsep(&rest, "\n"));
    curl_easy_setopt(curl, CURLOPT_URL, pool_format(pool, "http://127.0.0.1:%d%s", port, path));
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)PATIENCE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, body_collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &answer);
    if (body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    if (curl_easy_perform(curl) == CURLE_OK)
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    return (ClientResponse){(int)status, buffer_keep(pool, answer)};
}

int client_send_raw(int port, const char *bytes)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int opened = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ASSERT(opened >= 0 && connect(opened, (struct sockaddr *)&address, sizeof address) == 0);
    setsockopt(opened, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PATIENCE_SECONDS}, sizeof(struct timeval));
    /* The server may refuse before it has read all. */
    send(opened, bytes, strlen(bytes), MSG_NOSIGNAL);
    return opened;
}

int client_send_post(Pool *pool, int port, const char *path, const char *body)
{
    return client_send_raw(
        port, pool_format(pool, "POST %s HTTP/1.0\r\nContent-Length: %zu\r\n\r\n%s", path, strlen(body), body));
}

ClientResponse client_read_response(Pool *pool, int socket)
{
    Buffer answer = {0};
    char piece[4096];
    for (ssize_t size; (size = read(socket, piece, sizeof piece)) > 0;)
        buffer_append(&answer, (Text){piece, size});
    close(socket);
    const char *text = buffer_keep(pool, answer);
    const char *gap = strstr(text, "\r\n\r\n");
    return gap ? (ClientResponse){(int)strtol(text + strlen("HTTP/1.1"), NULL, 10), gap + 4,
                                  pool_strndup(pool, text, (size_t)(gap + 2 - text))}
               : (ClientResponse){0, text};
}
