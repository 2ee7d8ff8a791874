#include "tests/support/mock_receiver.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/suite.h"

static json_t *request_read(FILE *stream)
{
    char line[4096];
    char path[4096] = "";
    size_t size = 0;
    static const char length_header[] = "Content-Length:";
    while (fgets(line, sizeof line, stream) && line[0] != '\r') {
        if (!path[0])
            sscanf(line, "POST %4095s", path);
        if (strncmp(line, length_header, strlen(length_header)) == 0)
            size = strtoul(line + strlen(length_header), NULL, 10);
    }
    char *body = malloc(size + 1);
    ASSERT(body);
    size = fread(body, 1, size, stream);
    json_t *request = json_pack("{s:s,s:o?}", "path", path, "body", json_loadb(body, size, 0, NULL));
    free(body);
    return request;
}

static int status_choose(MockReceiver *receiver)
{
    if (receiver->failures > 0) {
        receiver->failures--;
        return 500;
    }
    return receiver->redirect ? 307 : 200;
}

static void *receiver_run(void *context)
{
    MockReceiver *receiver = context;
    while (true) {
        int client = accept4(receiver->socket, NULL, NULL, SOCK_CLOEXEC);
        if (client < 0)
            return NULL;
        FILE *stream = fdopen(client, "r");
        json_t *request = request_read(stream);
        char response[512];
        int size = snprintf(response, sizeof response, "HTTP/1.1 %d X\r\nLocation: %s\r\nConnection: close\r\n\r\n",
                            status_choose(receiver), receiver->redirect ? receiver->redirect : "/");
        send(client, response, (size_t)size, MSG_NOSIGNAL);
        fclose(stream);
        pthread_mutex_lock(&receiver->mutex);
        json_array_append_new(receiver->received, request);
        pthread_mutex_unlock(&receiver->mutex);
    }
}

void mock_receiver_start_silent(MockReceiver *receiver)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    receiver->socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ASSERT(receiver->socket >= 0 && bind(receiver->socket, (struct sockaddr *)&address, size) == 0 &&
           listen(receiver->socket, 16) == 0 && getsockname(receiver->socket, (struct sockaddr *)&address, &size) == 0);
    receiver->port = ntohs(address.sin_port);
}

static void receiver_stop(void *object)
{
    MockReceiver *receiver = object;
    shutdown(receiver->socket, SHUT_RDWR);
    pthread_join(receiver->thread, NULL);
    close(receiver->socket);
    json_decref(receiver->received);
}

void mock_receiver_start(MockReceiver *receiver)
{
    mock_receiver_start_silent(receiver);
    receiver->received = json_array();
    ASSERT(pthread_mutex_init(&receiver->mutex, NULL) == 0 &&
           pthread_create(&receiver->thread, NULL, receiver_run, receiver) == 0);
    pool_defer(test_pool(), receiver_stop, receiver);
}

json_t *mock_receiver_await(MockReceiver *receiver, size_t count)
{
    while (true) {
        pthread_mutex_lock(&receiver->mutex);
        json_t *copy = json_array_size(receiver->received) >= count ? json_deep_copy(receiver->received) : NULL;
        pthread_mutex_unlock(&receiver->mutex);
        if (copy)
            return json_own(test_pool(), copy);
        usleep(2000);
    }
}
