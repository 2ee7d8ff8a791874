/* What the tests of the hub share: a mock hub with one small model, and a fetch into the test's own cache. */
#pragma once

#include <stdlib.h>

#include "models/weights/hub/hub.h"
#include "tests/support/mock_hub.h"
#include "tests/support/suite.h"

#define REPO "home/hub/models--owner--model"
#define SNAPSHOT REPO "/snapshots/" MOCK_COMMIT
#define CONFIG_DIGEST "9e26dfeeb6e641a33dae4961196235bdb965b21b" /* printf '{}' | git hash-object --stdin */
#define WEIGHTS "These bytes stand in for the weights of a model, all 64 of them."

/* The mock's files. A test may change them, or add up to three from FIRST_FREE on. */
enum { CONFIG, TOKENIZER, SAFETENSORS, TOKENIZER_CONFIG, SENTENCEPIECE, PICKLE, FIRST_FREE };
static MockFile files[FIRST_FREE + 4] = {
    [CONFIG] = {"config.json", "{}", CONFIG_DIGEST}, [TOKENIZER] = {"tokenizer.json", "[1]"},
    [SAFETENSORS] = {"model.safetensors", WEIGHTS},  [TOKENIZER_CONFIG] = {"tokenizer_config.json", "[2]"},
    [SENTENCEPIECE] = {"tokenizer.model", "pieces"}, [PICKLE] = {"pytorch_model.bin", "pickle"},
};

enum { WEIGHT_BYTES = sizeof WEIGHTS - 1 };

static MockHub hub = {files};
static HubModel model;

static inline void hub_enter(void)
{
    suite_enter();
    mock_hub_start(&hub);
}

static inline void hub_leave(void)
{
    mock_hub_stop(&hub);
    suite_leave();
}

#define HUB_SUITE(name) TestSuite(name, .init = hub_enter, .fini = hub_leave, .timeout = 600)

/* Fetches as the programs do: first the config files, and then that commit's weights. */
static inline bool fetch_into(Pool *pool, const char *name, HubFileSet file_set, HubModel *fetched, Error *error)
{
    return hub_fetch(pool, &(Log){0}, name, HUB_CONFIG_FILES, fetched, error) &&
           (file_set == HUB_CONFIG_FILES ||
            hub_fetch(pool, &(Log){0}, pool_format(pool, "%s@%s", fetched->name, fetched->revision), file_set, fetched,
                      error));
}

static inline bool fetch(const char *name, HubFileSet file_set)
{
    return fetch_into(test_pool(), name, file_set, &model, test_error());
}

/* Makes the mock answer the next `count` requests whose path contains `path` with this status line and headers. */
static inline void refusals_set(int count, const char *refusal, const char *path)
{
    hub.refusal = refusal;
    hub.refused_path = path;
    hub.refusals = count;
}

static inline void expect_snapshot(const char *expected)
{
    StringList names;
    ASSERT_OK(folder_list(test_pool(), model.folder, &names, test_error()));
    const char *listed = "";
    for (int i = 0; i < names.count; i++)
        listed = pool_format(test_pool(), "%s%s%s", listed, i ? " " : "", names.items[i]);
    cr_expect_str_eq(listed, expected);
}

static inline void expect_weights(void)
{
    ASSERT_OK(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
    cr_expect_str_eq(text_get(SNAPSHOT "/model.safetensors").bytes, WEIGHTS);
}

static inline void expect_failure(HubFileSet file_set, const char *fragment)
{
    cr_assert(!fetch(MOCK_MODEL, file_set));
    cr_expect_eq(test_error()->kind, ERROR_FAILED);
    EXPECT_CONTAINS(test_error()->message, fragment);
}

/* Points HF_ENDPOINT at a loopback address where nothing listens. Its password must appear in no message. */
static inline void network_disconnect(void)
{
    setenv("HF_ENDPOINT", pool_format(test_pool(), "http://me:secret@127.0.0.2:%d", hub.ports[1]), 1);
}
