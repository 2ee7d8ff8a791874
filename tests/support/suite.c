#include "tests/support/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/config/yaml.h"

static Pool pool;
static Error error;
static char *folder;

void suite_enter(void)
{
    const char *temporary = getenv("TMPDIR");
    folder = pool_format(&pool, "%s/minx-test-XXXXXX", temporary ? temporary : "/tmp");
    ASSERT(mkdtemp(folder) && chdir(folder) == 0);
    /* Token caches go there. */
    setenv("XDG_CACHE_HOME", path_join(&pool, folder, ".cache"), 1);
}

void suite_leave(void)
{
    ASSERT(chdir("/") == 0 && folder_remove(folder, &error));
    pool_free(&pool);
}

Pool *test_pool(void)
{
    return &pool;
}

Error *test_error(void)
{
    return &error;
}

void bytes_put(const char *path, const void *bytes, int64_t size)
{
    ASSERT_OK(folder_create(path_parent(&pool, path), &error));
    FILE *file = fopen(path, "wb");
    ASSERT(file && fwrite(bytes, 1, (size_t)size, file) == (size_t)size && fclose(file) == 0);
}

void text_put(const char *path, const char *text)
{
    bytes_put(path, text, (int64_t)strlen(text));
}

Text text_get(const char *path)
{
    Text text;
    ASSERT_OK(file_read(&pool, path, GIB, &text, &error));
    return text;
}

Node *yaml_of(const char *text)
{
    Node *root = NULL;
    ASSERT_OK(yaml_parse_argument(&pool, text, "test", &root, &error));
    return root;
}

void expect_refused(bool ok, const char *fragment)
{
    cr_assert(!ok, "expected a refusal with '%s'", fragment);
    cr_expect_eq(error.kind, ERROR_INPUT, "not reported as bad input: %s", error.message);
    EXPECT_CONTAINS(error.message, fragment);
}
