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
    while (fgets(line, sizeof line, stream) && line[0] != '\r') {
        if (!path[0])
            sscanf(line, "POST %4095s", path);
        if (strncmp(line, "Content-Length:", 15) == 0)
            size = strtoul(line + 15, NULL, 10);
    }
    char *body = malloc(size + 1);
    ASSERT(body);
    json_t *request =
        json_pack("{s:s,s:o?}", "path", path, "body", json_loadb(body, fread(body, 1, size, stream), 0, NULL));
    free(body);
    return request;
}

static void *receiver_run(void *context)
{
    MockReceiver *receiver = context;
    for (int client; (client = accept4(receiver->socket, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        FILE *stream = fdopen(client, "r");
        json_t *request = request_read(stream);
        char answer[512];
        int size = snprintf(answer, sizeof answer, "HTTP/1.1 %d X\r\nLocation: %s\r\nConnection: close\r\n\r\n",
                            receiver->refusals-- > 0 ? 500
                            : receiver->redirect     ? 307
                                                     : 200,
                            receiver->redirect ? receiver->redirect : "/");
        send(client, answer, (size_t)size, MSG_NOSIGNAL);
        fclose(stream);
        pthread_mutex_lock(&receiver->mutex);
        json_array_append_new(receiver->received, request);
        pthread_mutex_unlock(&receiver->mutex);
    }
    return NULL;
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
    for (json_t *copy = NULL;; usleep(2000)) {
        pthread_mutex_lock(&receiver->mutex);
        if (json_array_size(receiver->received) >= count)
            copy = json_deep_copy(receiver->received);
        pthread_mutex_unlock(&receiver->mutex);
        if (copy)
            return json_own(test_pool(), copy);
    }
}
