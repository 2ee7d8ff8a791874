/* Encodes the three kinds of TensorBoard event that MINX writes: the file's version, a restart, and scalars. */
#include "models/training/logging/tensorboard.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "models/weights/checkpoint/run_folder.h"

#define FILE_VERSION "brain.Event:2"

/* A field's key is its number in TensorBoard's event.proto or summary.proto, followed by three bits of wire type. */
enum { VARINT = 0, FIXED_64 = 1, LENGTH_DELIMITED = 2, FIXED_32 = 5 };
typedef enum {
    EVENT_TIME = 1 << 3 | FIXED_64,
    EVENT_STEP = 2 << 3 | VARINT,
    EVENT_VERSION = 3 << 3 | LENGTH_DELIMITED,
    EVENT_SUMMARY = 5 << 3 | LENGTH_DELIMITED,
    EVENT_SESSION = 7 << 3 | LENGTH_DELIMITED,
    SESSION_STATUS = 1 << 3 | VARINT,
    SUMMARY_VALUE = 1 << 3 | LENGTH_DELIMITED,
    VALUE_TAG = 1 << 3 | LENGTH_DELIMITED,
    VALUE_NUMBER = 2 << 3 | FIXED_32,
} ProtoKey;
enum { STATUS_START = 1 };

typedef struct {
    uint8_t bytes[KIB];
    size_t size;
} ProtoMessage;

/* Numbers of a fixed width are little-endian, as on every host that MINX supports. */
static void bytes_add(ProtoMessage *message, const void *bytes, size_t size)
{
    ASSERT(size <= sizeof message->bytes - message->size);
    memcpy(message->bytes + message->size, bytes, size);
    message->size += size;
}

static void varint_add(ProtoMessage *message, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        bytes_add(message, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    bytes_add(message, &(uint8_t){(uint8_t)value}, 1);
}

static void integer_add(ProtoMessage *message, ProtoKey key, int64_t value)
{
    varint_add(message, key);
    varint_add(message, (uint64_t)value);
}

static void field_add(ProtoMessage *message, ProtoKey key, const void *bytes, size_t size)
{
    varint_add(message, key);
    if ((key & 7) == LENGTH_DELIMITED)
        varint_add(message, size);
    bytes_add(message, bytes, size);
}

/* Adds the bytes and then their CRC-32C, which TFRecord masks by a rotation and an offset. */
static void checksummed_add(ProtoMessage *frame, const void *bytes, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xa282ead8;
    bytes_add(frame, bytes, size);
    bytes_add(frame, &masked, sizeof masked);
}

static bool record_write(const TensorBoardWriter *writer, const ProtoMessage *event, Error *error)
{
    ProtoMessage frame = {0};
    checksummed_add(&frame, &(uint64_t){event->size}, sizeof(uint64_t));
    checksummed_add(&frame, event->bytes, event->size);
    return (fwrite(frame.bytes, frame.size, 1, writer->file) == 1 && fflush(writer->file) == 0) ||
           FAIL_RUN(error, "cannot write %s: %s", writer->path, strerror(errno));
}

static void file_close(void *file)
{
    fclose(file);
}

static bool file_begin(Pool *pool, const char *path, TensorBoardWriter *writer, Error *error)
{
    *writer = (TensorBoardWriter){path, fopen(path, "we")};
    if (!writer->file)
        return FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno));
    pool_defer(pool, file_close, writer->file);
    ProtoMessage event = {0};
    field_add(&event, EVENT_VERSION, FILE_VERSION, strlen(FILE_VERSION));
    return record_write(writer, &event, error);
}

/* TensorBoard never reads a file twice, and its Python loader stalls on one that has vanished. So each job needs a
 * new file, and the earlier ones must stay. */
bool tensorboard_open(Pool *pool, const char *run, TensorBoardWriter *writer, Error *error)
{
    StringList earlier;
    const char *next = NULL;
    bool ok = run_list_tensorboard_files(pool, run, &earlier, &next, error);
    for (int i = 0; ok && i < earlier.count; i++) {
        Pool scratch = {0};
        /* A copy of the run that was made with hard links keeps its events. */
        if (path_has_hard_links(earlier.items[i]))
            unlink(earlier.items[i]);
        ok = file_begin(&scratch, earlier.items[i], &(TensorBoardWriter){0}, error);
        pool_free(&scratch);
    }
    ProtoMessage session = {0}, restart = {0};
    integer_add(&session, SESSION_STATUS, STATUS_START);
    field_add(&restart, EVENT_SESSION, session.bytes, session.size);
    return ok && file_begin(pool, next, writer, error) && record_write(writer, &restart, error);
}

bool tensorboard_add_scalars(const TensorBoardWriter *writer, TensorBoardSummary summary, Error *error)
{
    ProtoMessage values = {0}, event = {0};
    for (const TensorBoardScalar *scalar = summary.scalars; scalar < summary.scalars + summary.count; scalar++) {
        ProtoMessage value = {0};
        field_add(&value, VALUE_TAG, scalar->tag, strlen(scalar->tag));
        field_add(&value, VALUE_NUMBER, &scalar->value, sizeof scalar->value);
        field_add(&values, SUMMARY_VALUE, value.bytes, value.size);
    }
    field_add(&event, EVENT_TIME, &summary.time, sizeof summary.time);
    integer_add(&event, EVENT_STEP, summary.step);
    field_add(&event, EVENT_SUMMARY, values.bytes, values.size);
    return record_write(writer, &event, error);
}
