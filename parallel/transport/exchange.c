/* Collects the messages of an exchange, and turns them into MPI_Isend and MPI_Irecv calls. */
#include "parallel/transport/exchange.h"

#include <stdlib.h>

#include "core/log.h"

enum { MAX_MESSAGE_BYTES = 1 << 30 }; /* MPI counts in int */

/* Returns the array with capacity for one more item. */
static void *array_grow(void *items, int64_t count, int64_t *capacity, size_t item_size)
{
    if (count < *capacity)
        return items;
    *capacity = max_i64(8, 2 * *capacity);
    items = reallocarray(items, (size_t)*capacity, item_size);
    ASSERT(items);
    return items;
}

static void messages_add(Exchange *exchange, int rank, bool is_send, char *data, int64_t bytes)
{
    if (!exchange)
        return;
    for (int64_t offset = 0; offset < bytes; offset += MAX_MESSAGE_BYTES) {
        exchange->messages =
            array_grow(exchange->messages, exchange->count, &exchange->capacity, sizeof(ExchangeMessage));
        exchange->messages[exchange->count++] = (ExchangeMessage){
            .rank = exchange->members[rank],
            .is_send = is_send,
            .data = data + offset,
            .bytes = (int)min_i64(MAX_MESSAGE_BYTES, bytes - offset),
            .host = data + offset,
            .request = MPI_REQUEST_NULL,
        };
    }
    exchange->bytes += bytes;
}

void exchange_send(Exchange *exchange, int rank, const void *data, int64_t bytes)
{
    messages_add(exchange, rank, true, (char *)data, bytes);
}

void exchange_receive(Exchange *exchange, int rank, void *data, int64_t bytes)
{
    messages_add(exchange, rank, false, data, bytes);
}

void exchange_add_transfer(Exchange *exchange, Communicator *communicator, Transfer transfer)
{
    if (!exchange || !tensor_numel(transfer.values))
        return;
    exchange->communicator = communicator;
    exchange->transfers =
        array_grow(exchange->transfers, exchange->transfer_count, &exchange->transfer_capacity, sizeof(Transfer));
    exchange->transfers[exchange->transfer_count++] = transfer;
}

static bool needs_staging(const Exchange *exchange)
{
    return exchange->count && exchange->backend && !exchange->backend->host_memory;
}

/* Gives every message its place in the staging buffer, and copies the sends there. */
static void staging_download(Exchange *exchange)
{
    Backend *backend = exchange->backend;
    if (exchange->bytes > exchange->staging_capacity) {
        free(exchange->staging);
        exchange->staging = malloc((size_t)exchange->bytes);
        exchange->staging_capacity = exchange->bytes;
        ASSERT(exchange->staging);
    }
    char *host = exchange->staging;
    for (int64_t i = 0; i < exchange->count; i++) {
        ExchangeMessage *message = &exchange->messages[i];
        message->host = host;
        host += message->bytes;
        if (message->is_send)
            backend->download(backend, STREAM_TRANSFER, message->host, message->data, message->bytes);
    }
    backend_synchronize(backend, STREAM_TRANSFER);
}

static void staging_upload(const Exchange *exchange)
{
    Backend *backend = exchange->backend;
    for (int64_t i = 0; i < exchange->count; i++) {
        const ExchangeMessage *message = &exchange->messages[i];
        if (!message->is_send)
            backend->upload(backend, STREAM_TRANSFER, message->data, message->host, message->bytes);
    }
    backend_synchronize(backend, STREAM_TRANSFER);
}

void exchange_post(Exchange *exchange)
{
    if (needs_staging(exchange))
        staging_download(exchange);
    exchange->posted_at = clock_seconds();
    int tag = (int)exchange->channel;
    for (int64_t i = 0; i < exchange->count; i++) {
        ExchangeMessage *message = &exchange->messages[i];
        if (message->is_send)
            MPI_Isend(message->host, message->bytes, MPI_BYTE, message->rank, tag, MPI_COMM_WORLD, &message->request);
        else
            MPI_Irecv(message->host, message->bytes, MPI_BYTE, message->rank, tag, MPI_COMM_WORLD, &message->request);
    }
}

bool exchange_test(Exchange *exchange)
{
    for (; exchange->finished < exchange->count; exchange->finished++) {
        int is_done = 0;
        MPI_Test(&exchange->messages[exchange->finished].request, &is_done, MPI_STATUS_IGNORE);
        if (!is_done)
            return false;
    }
    if (needs_staging(exchange))
        staging_upload(exchange);
    return true;
}

void exchange_free(Exchange *exchange)
{
    free(exchange->messages);
    free(exchange->transfers);
    free(exchange->staging);
    free(exchange);
}
