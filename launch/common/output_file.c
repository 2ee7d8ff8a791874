/* Recognises each kind of output by the first bytes of its file. */
#include "launch/common/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/config/json.h"
#include "core/text.h"

enum { HEAD_BYTES = 64 * KIB, SAFETENSORS_LENGTH_BYTES = 8 };

static bool holds_events(Text head)
{
    json_t *first = json_loadb(head.bytes, strcspn(head.bytes, "\n"), 0, NULL);
    bool holds = json_is_string(json_object_get(first, "event")) && json_is_number(json_object_get(first, "time")) &&
                 json_is_integer(json_object_get(first, "rank"));
    json_decref(first);
    return holds;
}

static bool holds_logits(Text head)
{
    Text rest = text_from(head, min_i64(head.size, SAFETENSORS_LENGTH_BYTES));
    json_t *header = json_loadb(rest.bytes, (size_t)rest.size, JSON_DISABLE_EOF_CHECK, NULL);
    json_object_del(header, "__metadata__");
    bool holds = json_object_size(header) == 1 && json_object_get(header, "logits");
    json_decref(header);
    return holds;
}

static bool holds_report(Text head)
{
    return text_starts_with(head, "<!DOCTYPE html>") && strstr(head.bytes, ": MINX run</title>");
}

static bool holds_matrix_json(Text head)
{
    return text_starts_with(head, "{\n  \"cells\": {\n    \"passed\": ");
}

static bool holds_matrix_sheet(Text head)
{
    return text_starts_with(head, "# Proof-of-compute matrix\n");
}

static const struct {
    const char *title, *example;
    bool (*matches)(Text head);
} kinds[] = {
    [OUTPUT_EVENTS] = {"MINX's events", "events.jsonl", holds_events},
    [OUTPUT_LOGITS] = {"logits alone", "logits.safetensors", holds_logits},
    [OUTPUT_REPORT] = {"an earlier report", "report.html", holds_report},
    [OUTPUT_MATRIX_JSON] = {"an earlier matrix", "poc-matrix", holds_matrix_json},
    [OUTPUT_MATRIX_SHEET] = {"an earlier matrix", "poc-matrix", holds_matrix_sheet},
};

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* As in `--events /dev/stderr 2>>log`, where the user has chosen to mix the two. */
static bool is_standard_stream(const struct stat *status)
{
    struct stat stream;
    return (fstat(STDOUT_FILENO, &stream) == 0 && is_same_file(&stream, status)) ||
           (fstat(STDERR_FILENO, &stream) == 0 && is_same_file(&stream, status));
}

/* Reads up to HEAD_BYTES, or returns false and sets errno. It refuses a write-protected file, which is meant to stay.
 */
static bool head_read(const char *path, Text *head)
{
    if (access(path, W_OK) != 0)
        return false;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    head->size = read(descriptor, head->bytes, HEAD_BYTES);
    int read_errno = errno;
    close(descriptor);
    errno = read_errno;
    return head->size >= 0;
}

/* An empty file, as from mktemp, has nothing to lose. */
static bool content_check(Pool *pool, OutputFile output, Error *error)
{
    Text head = {POOL_NEW(pool, char, HEAD_BYTES + 1)};
    if (!head_read(output.path, &head))
        return FAIL_INPUT(error, "%s cannot use %s: %s", output.option, output.path, strerror(errno));
    if (!head.size || kinds[output.kind].matches(head))
        return true;
    return FAIL_INPUT(error, "%s would %s %s, which holds something other than %s; remove it, or choose another name",
                      output.option, output.kind == OUTPUT_EVENTS ? "append to" : "replace", output.path,
                      kinds[output.kind].title);
}

static bool path_check(Pool *pool, OutputFile output, Error *error)
{
    struct stat status;
    const char *folder = path_parent(pool, output.path);
    bool exists = stat(output.path, &status) == 0;
    bool appends = output.kind == OUTPUT_EVENTS;
    if (exists && appends && (S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode) || is_standard_stream(&status)))
        return true;
    if (!output.path[0] || (exists && (!S_ISREG(status.st_mode) || is_standard_stream(&status))))
        return FAIL_INPUT(error, "%s '%s' cannot be a file; give a name such as %s", output.option, output.path,
                          kinds[output.kind].example);
    if (!exists)
        return !folder[0] || path_is_folder(folder) ||
               FAIL_INPUT(error, "%s %s: %s is not a folder", output.option, output.path, folder);
    struct stat input;
    if (output.input && stat(output.input, &input) == 0 && is_same_file(&input, &status))
        return FAIL_INPUT(error, "%s names %s, which this command reads; choose another name", output.option,
                          output.path);
    return content_check(pool, output, error);
}

bool output_file_check(OutputFile output, Error *error)
{
    Pool pool = {0};
    bool ok = !output.path || path_check(&pool, output, error);
    pool_free(&pool);
    return ok;
}
