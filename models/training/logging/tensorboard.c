#include "models/training/logging/tensorboard.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "models/weights/checkpoint/run_folder.h"

#define VERSION "brain.Event:2"

/* A field's key is its number in TensorBoard's event.proto or summary.proto, and then how its value is stored. */
enum { VARINT = 0, FIXED_64 = 1, SIZED = 2, FIXED_32 = 5 };
typedef enum {
    EVENT_TIME = 1 << 3 | FIXED_64,
    EVENT_STEP = 2 << 3 | VARINT,
    EVENT_VERSION = 3 << 3 | SIZED,
    EVENT_SUMMARY = 5 << 3 | SIZED,
    EVENT_SESSION = 7 << 3 | SIZED,
    SESSION_STATUS = 1 << 3 | VARINT,
    SUMMARY_VALUE = 1 << 3 | SIZED,
    VALUE_TAG = 1 << 3 | SIZED,
    VALUE_NUMBER = 2 << 3 | FIXED_32,
} Key;
enum { STATUS_START = 1 };

typedef struct {
    uint8_t bytes[KIB];
    size_t size;
} Message;

/* Numbers of a fixed width are little-endian, as on our hosts. */
static void bytes_add(Message *message, const void *bytes, size_t size)
{
    ASSERT(size <= sizeof message->bytes - message->size);
    memcpy(message->bytes + message->size, bytes, size);
    message->size += size;
}

static void varint_add(Message *message, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        bytes_add(message, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    bytes_add(message, &(uint8_t){(uint8_t)value}, 1);
}

static void integer_add(Message *message, Key key, int64_t value)
{
    varint_add(message, key);
    varint_add(message, (uint64_t)value);
}

static void field_add(Message *message, Key key, const void *bytes, size_t size)
{
    varint_add(message, key);
    if ((key & 7) == SIZED)
        varint_add(message, size);
    bytes_add(message, bytes, size);
}

/* The bytes, then their CRC-32C, rotated and shifted as TFRecord has it. */
static void checked_add(Message *frame, const void *bytes, size_t size)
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

static bool record_write(const TensorBoardWriter *events, const Message *event, Error *error)
{
    Message frame = {0};
    checked_add(&frame, &(uint64_t){event->size}, sizeof(uint64_t));
    checked_add(&frame, event->bytes, event->size);
    return (fwrite(frame.bytes, frame.size, 1, events->file) == 1 && fflush(events->file) == 0) ||
           FAIL_RUN(error, "cannot write %s: %s", events->path, strerror(errno));
}

static void file_close(void *file)
{
    fclose(file);
}

static bool file_begin(Pool *pool, const char *path, TensorBoardWriter *events, Error *error)
{
    *events = (TensorBoardWriter){path, fopen(path, "we")};
    if (!events->file)
        return FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno));
    pool_defer(pool, file_close, events->file);
    Message event = {0};
    field_add(&event, EVENT_VERSION, VERSION, strlen(VERSION));
    return record_write(events, &event, error);
}

/* TensorBoard never reads a file twice, and its Python loader stalls on one that has vanished. So each start needs a
 * new file, and the earlier ones must stay. */
bool tensorboard_open(Pool *pool, const char *run, TensorBoardWriter *events, Error *error)
{
    StringList earlier;
    const char *next = NULL;
    bool ok = run_list_tensorboard_files(pool, run, &earlier, &next, error);
    for (int i = 0; ok && i < earlier.count; i++) {
        Pool scratch = {0};
        if (path_has_hard_links(earlier.items[i]))
            unlink(earlier.items[i]);
        ok = file_begin(&scratch, earlier.items[i], &(TensorBoardWriter){0}, error);
        pool_free(&scratch);
    }
    Message session = {0}, restart = {0};
    integer_add(&session, SESSION_STATUS, STATUS_START);
    field_add(&restart, EVENT_SESSION, session.bytes, session.size);
    return ok && file_begin(pool, next, events, error) && record_write(events, &restart, error);
}

bool tensorboard_add_scalars(const TensorBoardWriter *events, TensorBoardSummary summary, Error *error)
{
    Message values = {0}, event = {0};
    for (const TensorBoardScalar *scalar = summary.scalars; scalar < summary.scalars + summary.count; scalar++) {
        Message value = {0};
        field_add(&value, VALUE_TAG, scalar->tag, strlen(scalar->tag));
        field_add(&value, VALUE_NUMBER, &scalar->value, sizeof scalar->value);
        field_add(&values, SUMMARY_VALUE, value.bytes, value.size);
    }
    field_add(&event, EVENT_TIME, &summary.time, sizeof summary.time);
    integer_add(&event, EVENT_STEP, summary.step);
    field_add(&event, EVENT_SUMMARY, values.bytes, values.size);
    return record_write(events, &event, error);
}
