/* Each test runs in a process of its own, inside an empty folder, with a pool that is freed when it ends. */
#pragma once

#include <criterion/criterion.h>
#include <string.h>

#include "core/config/json.h"
#include "core/error.h"
#include "core/io/file.h"

void suite_enter(void);
void suite_leave(void);
/* Criterion leaks when tests' time limits differ, so one that needs a shorter limit calls alarm(). */
#define SUITE(name) TestSuite(name, .init = suite_enter, .fini = suite_leave, .timeout = 600)

Pool *test_pool(void);
Error *test_error(void);

/* Creates missing folders too. */
void bytes_put(const char *path, const void *bytes, int64_t size);
void text_put(const char *path, const char *text);
Text text_get(const char *path);

Node *yaml_of(const char *text);

/* For calls that report to test_error(). */
#define ASSERT_OK(call) cr_assert(call, "%s failed: %s", #call, test_error()->message)
void expect_refused(bool ok, const char *fragment);

#define EXPECT_CONTAINS(text, fragment) cr_expect(strstr(text, fragment), "expected '%s' in: %s", fragment, text)
