#include "parallel/transport/exchange.h"

#include <stdlib.h>

#include "core/log.h"

enum { MAX_MESSAGE_BYTES = 1 << 30 }; /* MPI counts in int */

static void *array_extend(void *items, int64_t count, int64_t *capacity, size_t size)
{
    if (count < *capacity)
        return items;
    *capacity = max_i64(8, 2 * *capacity);
    items = reallocarray(items, (size_t)*capacity, size);
    ASSERT(items);
    return items;
}

static void exchange_add(Exchange *exchange, int rank, bool outgoing, char *data, int64_t bytes)
{
    for (int64_t offset = 0; exchange && offset < bytes; offset += MAX_MESSAGE_BYTES) {
        int piece = (int)min_i64(MAX_MESSAGE_BYTES, bytes - offset);
        exchange->messages =
            array_extend(exchange->messages, exchange->count, &exchange->capacity, sizeof(ExchangeMessage));
        exchange->messages[exchange->count++] = (ExchangeMessage){.rank = exchange->members[rank],
                                                                  .outgoing = outgoing,
                                                                  .data = data + offset,
                                                                  .bytes = piece,
                                                                  .host = data + offset,
                                                                  .request = MPI_REQUEST_NULL};
        exchange->bytes += piece;
    }
}

void exchange_send(Exchange *exchange, int rank, const void *data, int64_t bytes)
{
    exchange_add(exchange, rank, true, (char *)data, bytes);
}

void exchange_receive(Exchange *exchange, int rank, void *data, int64_t bytes)
{
    exchange_add(exchange, rank, false, data, bytes);
}

void exchange_add_transfer(Exchange *exchange, Communicator *link, Transfer transfer)
{
    if (!exchange || !tensor_numel(transfer.values))
        return;
    exchange->communicator = link;
    exchange->transfers =
        array_extend(exchange->transfers, exchange->transfer_count, &exchange->transfer_capacity, sizeof(Transfer));
    exchange->transfers[exchange->transfer_count++] = transfer;
}

static bool exchange_is_staged(const Exchange *exchange)
{
    return exchange->count && exchange->backend && !exchange->backend->host_memory;
}

static void exchange_stage(Exchange *exchange)
{
    if (exchange->bytes > exchange->staging_capacity) {
        free(exchange->staging);
        exchange->staging = malloc((size_t)exchange->bytes);
        exchange->staging_capacity = exchange->bytes;
        ASSERT(exchange->staging);
    }
    char *host = exchange->staging;
    for (ExchangeMessage *message = exchange->messages; message < exchange->messages + exchange->count; message++) {
        message->host = host;
        host += message->bytes;
        if (message->outgoing)
            exchange->backend->download(exchange->backend, STREAM_TRANSFER, message->host, message->data,
                                        message->bytes);
    }
    backend_synchronize(exchange->backend, STREAM_TRANSFER);
}

static void exchange_unstage(const Exchange *exchange)
{
    for (const ExchangeMessage *message = exchange->messages; message < exchange->messages + exchange->count; message++)
        if (!message->outgoing)
            exchange->backend->upload(exchange->backend, STREAM_TRANSFER, message->data, message->host, message->bytes);
    backend_synchronize(exchange->backend, STREAM_TRANSFER);
}

void exchange_post(Exchange *exchange)
{
    if (exchange_is_staged(exchange))
        exchange_stage(exchange);
    exchange->posted_at = clock_seconds();
    int tag = (int)exchange->channel;
    for (ExchangeMessage *message = exchange->messages; message < exchange->messages + exchange->count; message++) {
        if (message->outgoing)
            MPI_Isend(message->host, message->bytes, MPI_BYTE, message->rank, tag, MPI_COMM_WORLD, &message->request);
        else
            MPI_Irecv(message->host, message->bytes, MPI_BYTE, message->rank, tag, MPI_COMM_WORLD, &message->request);
    }
}

bool exchange_test(Exchange *exchange)
{
    for (; exchange->finished < exchange->count; exchange->finished++) {
        int finished = 0;
        MPI_Test(&exchange->messages[exchange->finished].request, &finished, MPI_STATUS_IGNORE);
        if (!finished)
            return false;
    }
    if (exchange_is_staged(exchange))
        exchange_unstage(exchange);
    return true;
}

void exchange_free(Exchange *exchange)
{
    free(exchange->messages);
    free(exchange->transfers);
    free(exchange->staging);
    free(exchange);
}
