#include "tests/support/http_client.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <unistd.h>

#include "core/buffer.h"

enum { TIMEOUT_SECONDS = 200 };

static size_t body_collect(char *bytes, size_t size, size_t count, void *buffer)
{
    buffer_append(buffer, (Text){bytes, (int64_t)count});
    return count;
}

static const char *buffer_to_string(Pool *pool, Buffer buffer)
{
    const char *text = text_copy(pool, buffer_text(&buffer)).bytes;
    free(buffer.bytes);
    return text;
}

ClientResponse client_request(Pool *pool, int port, const char *method, const char *path, const char *headers,
                              const char *body)
{
    Buffer received = {0};
    long status = 0;
    CURL *curl = curl_easy_init();
    struct curl_slist *header_list = NULL;
    char *rest = headers ? pool_format(pool, "%s", headers) : NULL;
    while (rest)
        header_list = curl_slist_append(header_list, strsep(&rest, "\n"));
    curl_easy_setopt(curl, CURLOPT_URL, pool_format(pool, "http://127.0.0.1:%d%s", port, path));
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, header_list);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, body_collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &received);
    if (body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    if (curl_easy_perform(curl) == CURLE_OK)
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(header_list);
    return (ClientResponse){(int)status, buffer_to_string(pool, received)};
}

int client_send_raw(int port, const char *bytes)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int opened = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ASSERT(opened >= 0 && connect(opened, (struct sockaddr *)&address, sizeof address) == 0);
    setsockopt(opened, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){TIMEOUT_SECONDS}, sizeof(struct timeval));
    /* This may fail, since the server can reject a request before it has read all of it. */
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
    Buffer received = {0};
    while (true) {
        char piece[4096];
        ssize_t size = read(socket, piece, sizeof piece);
        if (size <= 0)
            break;
        buffer_append(&received, (Text){piece, size});
    }
    close(socket);
    const char *text = buffer_to_string(pool, received);
    const char *head_end = strstr(text, "\r\n\r\n");
    if (!head_end)
        return (ClientResponse){.status = 0, .body = text};
    return (ClientResponse){
        .status = (int)strtol(text + strlen("HTTP/1.1"), NULL, 10),
        .body = head_end + strlen("\r\n\r\n"),
        .head = pool_strndup(pool, text, (size_t)(head_end - text) + strlen("\r\n")),
    };
}
