/* Writes torch.save's zip archive. libzip pulls each entry's bytes in turn while it closes the archive. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

#include "models/weights/formats/writer.h"

static void text_pickle(FILE *pickle, const char *text)
{
    uint32_t length = (uint32_t)strlen(text);
    fputc('X', pickle);
    fwrite(&length, sizeof length, 1, pickle);
    fputs(text, pickle);
}

static void integer_pickle(FILE *pickle, int64_t value)
{
    fputs(value > INT32_MAX ? "\x8a\x08" : "J", pickle);
    fwrite(&value, value > INT32_MAX ? 8 : 4, 1, pickle);
}

/* Pickles dict[name] = _rebuild_tensor_v2(storage, 0, shape, strides, False, OrderedDict()). The table in pickle.c
 * names the opcodes. */
static void tensor_pickle(FILE *pickle, const StoredTensor *tensor, const char *key)
{
    text_pickle(pickle, tensor->name);
    fputs("ctorch._utils\n_rebuild_tensor_v2\n((", pickle);
    text_pickle(pickle, "storage");
    fprintf(pickle, "ctorch\n%s\n", file_dtype_of(tensor->type)->torch_storage + strlen("torch."));
    text_pickle(pickle, key);
    text_pickle(pickle, "cpu");
    integer_pickle(pickle, stored_rows(tensor) * stored_columns(tensor));
    fputs("tQ", pickle);
    integer_pickle(pickle, 0);
    fputs("(", pickle);
    for (int i = 0; i < tensor->dimensions; i++)
        integer_pickle(pickle, tensor->shape[i]);
    fputs("t(", pickle);
    for (int i = 0; i < tensor->dimensions; i++) {
        int64_t stride = 1;
        for (int later = i + 1; later < tensor->dimensions; later++)
            stride *= max_i64(1, tensor->shape[later]);
        integer_pickle(pickle, stride);
    }
    fputs("t\x89"
          "ccollections\nOrderedDict\n)RtRs",
          pickle);
}

static Text state_dict_pickle(const TensorFileWriter *writer)
{
    char *bytes = NULL;
    size_t size = 0;
    FILE *pickle = open_memstream(&bytes, &size);
    ASSERT(pickle);
    fputs("\x80\x02}", pickle);
    for (int i = 0; i < writer->count; i++)
        tensor_pickle(pickle, &writer->tensors[i], pool_format(writer->pool, "%d", i));
    fputs(".", pickle);
    ASSERT(fclose(pickle) == 0);
    pool_defer(writer->pool, free, bytes);
    return (Text){bytes, (int64_t)size};
}

typedef struct {
    const TensorFileWriter *writer;
    zip_t *zip;
    int64_t offset; /* where the next entry's header will lie */
    Error error;    /* from the stream's `produce` */
} Archive;

typedef struct {
    Archive *archive;
    int tensor;
    int64_t size, done;
    Text pending; /* bytes that libzip has not taken yet; at first, all of an entry that is no tensor */
} Entry;

static int64_t entry_pull(Entry *entry, void *bytes, int64_t max_bytes)
{
    if (entry->done == entry->size)
        return 0;
    if (!entry->pending.size && !tensor_writer_next_chunk(entry->archive->writer, entry->tensor, entry->done,
                                                          &entry->pending, &entry->archive->error))
        return -1;
    int64_t count = min_i64(max_bytes, entry->pending.size);
    memcpy(bytes, entry->pending.bytes, (size_t)count);
    entry->pending = (Text){entry->pending.bytes + count, entry->pending.size - count};
    entry->done += count;
    return count;
}

static zip_int64_t entry_source_callback(void *context, void *data, zip_uint64_t length, zip_source_cmd_t command)
{
    Entry *entry = context;
    zip_stat_t *status = data;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_READ:
        return entry_pull(entry, data, (int64_t)length);
    case ZIP_SOURCE_STAT:
        status->size = (uint64_t)entry->size;
        status->comp_size = status->size;
        status->comp_method = ZIP_CM_STORE;
        status->valid |= ZIP_STAT_SIZE | ZIP_STAT_COMP_SIZE | ZIP_STAT_COMP_METHOD;
        return sizeof *status;
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&(zip_error_t){.zip_err = ZIP_ER_READ}, data, length);
    default:
        return 0;
    }
}

/* As in PyTorch, an extra field pads the header so that a mapped file's tensors are aligned. */
static bool entry_add(Archive *archive, const char *name, Entry entry)
{
    enum { HEADER_BYTES = 30, FIELD_BYTES = 4, ZIP64_BYTES = 20, ALIGNMENT = 64, PADDING_ID = 0x4246 };
    /* A fixed time, in MS-DOS's format, keeps the file reproducible. */
    enum { NOON = 12 << 11, FIRST_OF_1980 = 1 << 5 | 1 };
    static const uint8_t zeros[ALIGNMENT];
    int64_t unpadded = archive->offset + HEADER_BYTES + (int64_t)strlen(name) + FIELD_BYTES +
                       (entry.size > UINT32_MAX ? ZIP64_BYTES : 0);
    uint16_t padding = (uint16_t)(round_up(unpadded, ALIGNMENT) - unpadded);
    archive->offset = unpadded + padding + entry.size;

    zip_t *zip = archive->zip;
    entry.archive = archive;
    Entry *copy = POOL_NEW(archive->writer->pool, Entry, 1);
    *copy = entry;
    zip_source_t *source = zip_source_function(zip, entry_source_callback, copy);
    uint64_t index = (uint64_t)zip_get_num_entries(zip, 0);
    if (!source || zip_file_add(zip, name, source, 0) < 0) {
        zip_source_free(source);
        return false;
    }
    return zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(zip, index, NOON, FIRST_OF_1980, 0) == 0 &&
           zip_file_extra_field_set(zip, index, PADDING_ID, ZIP_EXTRA_FIELD_NEW, zeros, padding, ZIP_FL_LOCAL) == 0;
}

static bool text_add(Archive *archive, const char *name, Text text)
{
    return entry_add(archive, name, (Entry){.size = text.size, .pending = text});
}

bool torch_zip_write(const TensorFileWriter *writer, Error *error)
{
    int code = 0;
    Archive archive = {writer, zip_open(writer->path, ZIP_CREATE | ZIP_TRUNCATE, &code)};
    if (!archive.zip)
        return FAIL_WRITE(writer, error, "something that is not a writable file has this name");
    bool ok = text_add(&archive, "archive/data.pkl", state_dict_pickle(writer)) &&
              text_add(&archive, "archive/byteorder", (Text){"little", 6});
    for (int i = 0; ok && i < writer->count; i++)
        ok = entry_add(&archive, pool_format(writer->pool, "archive/data/%d", i),
                       (Entry){.tensor = i, .size = stored_bytes(&writer->tensors[i])});
    if (ok && text_add(&archive, "archive/version", (Text){"3\n", 2}) && zip_close(archive.zip) == 0)
        return true;
    if (archive.error.kind)
        *error = archive.error;
    else
        (void)FAIL_WRITE(writer, error, zip_strerror(archive.zip));
    zip_discard(archive.zip);
    return false;
}
