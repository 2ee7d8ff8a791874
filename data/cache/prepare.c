#include "data/cache/prepare.h"

#include "core/number.h"
#include "data/cache/cache_writer.h"
#include "data/records/record_encoder.h"
#include "data/records/record_splitter.h"

enum { PARCEL_BYTES = 1 * MIB /* for each thread */, MAX_PARCEL_BYTES = 32 * MIB };

/* For each thread, where they bring images and so grow by far. */
enum { PARCEL_RECORDS = 32 };

typedef struct {
    const Preparation *preparation;
    const World *world;
    const int *threads; /* of each rank */
    RecordEncoder encoder;
    Buffer parcel, encoded;

    /* On rank 0. */
    RecordSplitter *cutter;
    CacheWriter collector;
    bool *busy;
    bool read_failed, write_failed;
    Error read_error;
    double began;
} Crew;

static void message_pass(const World *world, int rank, void *bytes, int64_t size, bool sends)
{
    Exchange *exchange = exchange_begin(world->transport, NULL, CHANNEL_HOST);
    if (sends)
        exchange_send(exchange, rank, bytes, size);
    else
        exchange_receive(exchange, rank, bytes, size);
    exchange_run(exchange);
}

static void parcel_pass(const World *world, int rank, Buffer *parcel, bool sends)
{
    int64_t size = parcel->size;
    message_pass(world, rank, &size, sizeof size, sends);
    parcel->size = 0;
    buffer_extend(parcel, size);
    if (size)
        message_pass(world, rank, parcel->bytes, size, sends);
}

/* An empty parcel ends the work. */
static void crew_help(Crew *crew)
{
    for (parcel_pass(crew->world, 0, &crew->parcel, false); crew->parcel.size;) {
        record_buffer_encode(&crew->encoder, &crew->parcel, crew->world->threads, &crew->encoded);
        parcel_pass(crew->world, 0, &crew->encoded, true);
        parcel_pass(crew->world, 0, &crew->parcel, false);
    }
}

static void progress_show(const Crew *crew)
{
    const Preparation *preparation = crew->preparation;
    double seconds = clock_seconds() - crew->began;
    int64_t tokens = column_size(crew->collector.cache.tokens);
    const Column *images = crew->collector.cache.images.placeholder_offsets;
    if (seconds > 2.0 && images && column_size(images))
        log_progress(preparation->cache_folder->log, false, "reading '%s'  %s images", preparation->name,
                     number_format_count(column_size(images)).text);
    else if (seconds > 2.0)
        log_progress(preparation->cache_folder->log, false, "tokenizing '%s'  %s tokens  %s tokens/s",
                     preparation->name, number_format_count(tokens).text,
                     number_format_count((int64_t)((double)tokens / seconds)).text);
}

/* Only rank 0 is sure to have the images that records name. */
static bool parcel_fill(Crew *crew, int rank)
{
    Buffer *parcel = &crew->parcel;
    int64_t threads = crew->threads[rank];
    if (!crew->preparation->vision)
        return record_splitter_fill(crew->cutter, parcel, min_i64(MAX_PARCEL_BYTES, threads * PARCEL_BYTES),
                                    &crew->read_error);
    for (int64_t i = 0; rank == 0 && i < threads * PARCEL_RECORDS && parcel->size < MAX_PARCEL_BYTES; i++)
        if (!record_splitter_fill(crew->cutter, parcel, parcel->size + 1, &crew->read_error))
            return false;
    return true;
}

/* Takes a rank's last result and gives it the next parcel. Rank 0 works on its own last, while the others are busy. */
static bool rank_visit(Crew *crew, int rank, Error *error)
{
    if (crew->busy[rank]) {
        if (rank)
            parcel_pass(crew->world, rank, &crew->parcel, false);
        crew->write_failed =
            crew->write_failed || !cache_writer_add(&crew->collector, rank ? &crew->parcel : &crew->encoded, error);
        progress_show(crew);
    }
    crew->parcel.size = 0;
    if (!crew->read_failed && !crew->write_failed)
        crew->read_failed = !parcel_fill(crew, rank);
    crew->busy[rank] = crew->parcel.size > 0;
    if (crew->busy[rank] && rank)
        parcel_pass(crew->world, rank, &crew->parcel, true);
    else if (crew->busy[rank])
        record_buffer_encode(&crew->encoder, &crew->parcel, crew->world->threads, &crew->encoded);
    return crew->busy[rank];
}

/* Records that were read before a failure are still collected, so the first fault is reported in any layout. */
static bool crew_lead(Pool *pool, Crew *crew, TableFile file, Error *error)
{
    const Preparation *preparation = crew->preparation;
    const ReadOptions *reading = preparation->read_options;
    int size = crew->world->size;
    crew->cutter = record_splitter_create(pool, preparation->files, reading, preparation->tokenizer);
    crew->collector = (CacheWriter){
        .log = preparation->cache_folder->log,
        .files = preparation->files,
        .filters = &reading->filters,
        .skips_bad = reading->on_error == ON_ERROR_SKIP,
        .vision = preparation->vision,
        .columns = preparation->is_validation ? NULL : &reading->columns,
    };
    crew->busy = POOL_NEW(pool, bool, size);
    cache_writer_begin(pool, &crew->collector, file, preparation->tokenizer->vocab_size);
    crew->write_failed =
        preparation->validation && !cache_writer_exclude_validation(&crew->collector, preparation->validation, error);
    for (bool any = true; any;) {
        any = false;
        for (int rank = 1; rank <= size; rank++)
            any |= rank_visit(crew, rank % size, error);
    }
    for (int rank = 1; rank < size; rank++)
        parcel_pass(crew->world, rank, &crew->parcel, true);
    return !crew->write_failed &&
           cache_writer_finish(&crew->collector, crew->read_failed ? &crew->read_error : NULL, error);
}

bool preparation_run(const Preparation *preparation, const TableFile *file, Error *error)
{
    Pool pool = {0};
    const World *world = preparation->cache_folder->world;
    const ReadOptions *reading = preparation->read_options;
    Crew crew = {.preparation = preparation,
                 .world = world,
                 .threads = world_all_gather(&pool, world, &world->threads, sizeof world->threads),
                 .encoder = record_encoder_create(&pool, preparation->tokenizer, preparation->vision, reading),
                 .began = clock_seconds()};
    crew.encoder.is_seq2seq = preparation->is_seq2seq;
    crew.encoder.files = preparation->files;
    if (world->rank != 0)
        crew_help(&crew);
    bool ok = world->rank != 0 || crew_lead(&pool, &crew, *file, error);
    free(crew.parcel.bytes);
    free(crew.encoded.bytes);
    pool_free(&pool);
    return ok;
}
