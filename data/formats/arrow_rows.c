/* The row readers for Parquet and Arrow files, which call the module in arrow/. */
#include <dlfcn.h>
#include <openssl/evp.h>

#include "core/text.h"
#include "core/version.h"
#include "data/formats/arrow/module.h"
#include "data/formats/rows.h"
#include "data/records/record.h"

typedef struct {
    const InputFile *input;
    const ArrowModule *module;
    ArrowFile *file;
    Buffer json;
    int64_t count;
} ArrowTable;

/* The module stays loaded, since Arrow has work to do at exit. */
static bool module_load(Pool *pool, const InputFile *input, const ArrowModule **module, Error *error)
{
    const char *prefix = path_parent(pool, path_parent(pool, path_resolve(pool, "/proc/self/exe")));
    const char *path = path_join(pool, prefix, "lib/minx/minx-arrow.so");
    if (path_is_absent(path))
        return FAIL_INPUT(error,
                          "%s needs the module %s, which this installation lacks; use the Debian package or a build "
                          "from source, or convert the file with python -c \"import datasets; "
                          "datasets.load_dataset('%s', data_files='FILE')['train'].to_json('data.jsonl')\"",
                          input->name, path, file_format_names[input->format]);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *module = handle ? dlsym(handle, ARROW_MODULE_SYMBOL) : NULL;
    if (!*module)
        return FAIL_INPUT(error, "cannot load the module that reads %s: %s; install MINX again", input->name,
                          dlerror());
    return strcmp((*module)->version, MINX_VERSION) == 0 ||
           FAIL_INPUT(error, "%s belongs to another build of MINX; install both from one", path);
}

/* Appends a file's bytes as an object with a data: URL, so that it can be an image but never a text. The decoder tells
 * an image's type by its content. */
static void file_append(Buffer *json, Text bytes)
{
    buffer_append(json, text_of("{\"url\":\"data:image/*;base64,"));
    unsigned char *digits = buffer_extend(json, ceil_div(bytes.size, 3) * 4 + 1);
    EVP_EncodeBlock(digits, (const unsigned char *)bytes.bytes, (int)bytes.size);
    json->size--;
    buffer_append(json, text_of("\"}"));
}

/* Some writers store strings as bytes. A row over the limit stays over it, for the record splitter to report. */
static void part_put(void *context, JsonPart kind, const char *bytes, int64_t size)
{
    Buffer *json = context;
    Text text = {(char *)bytes, min_i64(size, RECORD_MAX_BYTES)};
    if (json->size > RECORD_MAX_BYTES)
        return;
    if (kind == PART_JSON)
        buffer_append(json, text);
    else if (kind == PART_STRING || (kind == PART_BYTES && text_check_utf8(text, &(int64_t){0}, &(Error){0})))
        json_string_append(json, text);
    else
        file_append(json, text);
}

static void table_close(void *object)
{
    ArrowTable *table = object;
    table->module->close(table->file);
    free(table->json.bytes);
}

static bool table_begin(Pool *pool, RowSource source, void **state, Error *error)
{
    ArrowTable *table = POOL_NEW(pool, ArrowTable, 1);
    *state = table;
    table->input = source.file;
    if (text_stream_is_compressed(source.stream))
        return FAIL_INPUT(error,
                          "%s is compressed as a whole, which %s files cannot be; unpack it with gunzip or unzstd",
                          source.file->name, file_formats[source.file->format].title);
    if (!module_load(pool, source.file, &table->module, error))
        return false;
    table->file = table->module->open(source.file->path, source.file->format == FORMAT_PARQUET, source.columns.items,
                                      source.reads_all_columns ? 0 : source.columns.count);
    pool_defer(pool, table_close, table);
    return true;
}

static bool table_next(void *state, FileRow *row, Error *error)
{
    ArrowTable *table = state;
    table->json.size = 0;
    const char *cause = table->module->next(table->file, (JsonOutput){part_put, &table->json});
    *row = (FileRow){.text = table->json.size ? buffer_text(&table->json) : (Text){0}, .index = ++table->count};
    return !cause ||
           FAIL_INPUT(error,
                      "%s cannot be read as %s from row %lld on (%.*s); it is damaged, cut short or of another "
                      "format, so fetch or export it again",
                      table->input->name, file_formats[table->input->format].title, (long long)row->index,
                      (int)min_i64(300, (int64_t)strcspn(cause, "\n")), cause);
}

const RowReader parquet_rows = {table_begin, table_next};
const RowReader arrow_rows = {table_begin, table_next};
