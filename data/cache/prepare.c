/* The pipeline of preparation: rank 0 splits files into records, all ranks encode them, and rank 0 writes the cache. */
#include "data/cache/prepare.h"

#include "core/number.h"
#include "data/cache/cache_writer.h"
#include "data/records/record_encoder.h"
#include "data/records/record_splitter.h"

enum { BUFFER_BYTES_PER_THREAD = 1 * MIB, MAX_BUFFER_BYTES = 32 * MIB };

/* Records with images are limited by number, since they grow by far when they are encoded. */
enum { IMAGE_RECORDS_PER_THREAD = 32 };

typedef struct {
    const Preparation *preparation;
    const World *world;
    const int *threads; /* [ranks] */
    RecordEncoder encoder;
    Buffer records, encoded;

    /* Only rank 0 uses the rest. */
    RecordSplitter *splitter;
    CacheWriter writer;
    bool *busy; /* [ranks]: it has been given records, and its result is yet to be collected */
    bool read_failed, write_failed;
    Error read_error;
    double start_time;
} PrepareState;

static void bytes_transfer(const World *world, int rank, void *bytes, int64_t size, bool sends)
{
    Exchange *exchange = exchange_begin(world->transport, NULL, CHANNEL_HOST);
    if (sends)
        exchange_send(exchange, rank, bytes, size);
    else
        exchange_receive(exchange, rank, bytes, size);
    exchange_run(exchange);
}

/* Sends a buffer of records to `rank`, or receives one from it. */
static void records_transfer(const World *world, int rank, Buffer *records, bool sends)
{
    int64_t size = records->size;
    bytes_transfer(world, rank, &size, sizeof size, sends);
    records->size = 0;
    buffer_extend(records, size);
    if (size)
        bytes_transfer(world, rank, records->bytes, size, sends);
}

/* Encodes what rank 0 sends, until that is an empty buffer. */
static void worker_run(PrepareState *state)
{
    for (;;) {
        records_transfer(state->world, 0, &state->records, false);
        if (!state->records.size)
            return;
        record_buffer_encode(&state->encoder, &state->records, state->world->threads, &state->encoded);
        records_transfer(state->world, 0, &state->encoded, true);
    }
}

static void progress_show(const PrepareState *state)
{
    const Preparation *preparation = state->preparation;
    double seconds = clock_seconds() - state->start_time;
    int64_t tokens = column_size(state->writer.cache.tokens);
    const Column *images = state->writer.cache.images.placeholder_offsets;
    if (seconds > 2.0 && images && column_size(images))
        log_progress(preparation->cache_folder->log, false, "reading '%s'  %s images", preparation->name,
                     number_format_count(column_size(images)).text);
    else if (seconds > 2.0)
        log_progress(preparation->cache_folder->log, false, "tokenizing '%s'  %s tokens  %s tokens/s",
                     preparation->name, number_format_count(tokens).text,
                     number_format_count((int64_t)((double)tokens / seconds)).text);
}

/* Reads the next records for `rank`. With images only rank 0 gets any, since only it is sure to have their files. */
static bool records_read(PrepareState *state, int rank)
{
    Buffer *records = &state->records;
    int64_t threads = state->threads[rank];
    if (!state->preparation->vision)
        return record_splitter_fill(state->splitter, records,
                                    min_i64(MAX_BUFFER_BYTES, threads * BUFFER_BYTES_PER_THREAD), &state->read_error);
    for (int64_t i = 0; rank == 0 && i < threads * IMAGE_RECORDS_PER_THREAD && records->size < MAX_BUFFER_BYTES; i++)
        if (!record_splitter_fill(state->splitter, records, records->size + 1, &state->read_error))
            return false;
    return true;
}

/* Collects a rank's last result and gives it the next records. Returns false if none are left. */
static bool rank_serve(PrepareState *state, int rank, Error *error)
{
    if (state->busy[rank]) {
        if (rank)
            records_transfer(state->world, rank, &state->records, false);
        state->write_failed =
            state->write_failed || !cache_writer_add(&state->writer, rank ? &state->records : &state->encoded, error);
        progress_show(state);
    }
    state->records.size = 0;
    if (!state->read_failed && !state->write_failed)
        state->read_failed = !records_read(state, rank);
    state->busy[rank] = state->records.size > 0;
    if (state->busy[rank] && rank)
        records_transfer(state->world, rank, &state->records, true);
    else if (state->busy[rank])
        record_buffer_encode(&state->encoder, &state->records, state->world->threads, &state->encoded);
    return state->busy[rank];
}

/* Rank 0's part. Records that were read before a failure are still collected, so the same first error is reported in
 * any layout. */
static bool leader_run(Pool *pool, PrepareState *state, TableFile file, Error *error)
{
    const Preparation *preparation = state->preparation;
    const ReadOptions *options = preparation->read_options;
    int size = state->world->size;
    state->splitter = record_splitter_create(pool, preparation->files, options, preparation->tokenizer);
    state->writer = (CacheWriter){
        .log = preparation->cache_folder->log,
        .files = preparation->files,
        .filters = &options->filters,
        .skips_bad = options->on_error == ON_ERROR_SKIP,
        .vision = preparation->vision,
        .columns = preparation->is_validation ? NULL : &options->columns,
    };
    state->busy = POOL_NEW(pool, bool, size);
    cache_writer_begin(pool, &state->writer, file, preparation->tokenizer->vocab_size);
    state->write_failed =
        preparation->validation && !cache_writer_exclude_validation(&state->writer, preparation->validation, error);
    bool any_busy = true;
    while (any_busy) {
        any_busy = false;
        /* Rank 0 comes last, so that it works on its own records while the others are busy. */
        for (int rank = 1; rank <= size; rank++)
            any_busy |= rank_serve(state, rank % size, error);
    }
    for (int rank = 1; rank < size; rank++)
        records_transfer(state->world, rank, &state->records, true);
    return !state->write_failed &&
           cache_writer_finish(&state->writer, state->read_failed ? &state->read_error : NULL, error);
}

bool preparation_run(const Preparation *preparation, const TableFile *file, Error *error)
{
    Pool pool = {0};
    const World *world = preparation->cache_folder->world;
    const ReadOptions *options = preparation->read_options;
    PrepareState state = {.preparation = preparation,
                          .world = world,
                          .threads = world_all_gather(&pool, world, &world->threads, sizeof world->threads),
                          .encoder = record_encoder_create(&pool, preparation->tokenizer, preparation->vision, options),
                          .start_time = clock_seconds()};
    state.encoder.is_seq2seq = preparation->is_seq2seq;
    state.encoder.files = preparation->files;
    if (world->rank != 0)
        worker_run(&state);
    bool ok = world->rank != 0 || leader_run(&pool, &state, *file, error);
    free(state.records.bytes);
    free(state.encoded.bytes);
    pool_free(&pool);
    return ok;
}
