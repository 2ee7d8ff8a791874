/* Downloading from the hub: resuming, retries, digests, the token, and several processes at once. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/math/rng.h"
#include "core/sha256.h"
#include "models/weights/hub/curl_handle.h"
#include "tests/models/weights/hub_fixture.h"

HUB_SUITE(hub_download);

/* This program's flock is the kernel's, or fails as on a file system without locks. */
static enum { LOCKS_WORK, LOCKS_FAIL } locks;

int flock(int fd, int operation)
{
    errno = ENOLCK;
    return locks == LOCKS_WORK ? (int)syscall(SYS_flock, fd, operation) : -1;
}

static const char *weights_blob(const char *ending)
{
    return pool_format(test_pool(), REPO "/blobs/%s%s", sha256_of(WEIGHTS, WEIGHT_BYTES).hex, ending);
}

/* Leaves an unfinished download, as from a process on another host that died long ago. */
static void partial_put(const char *bytes, int64_t size)
{
    const char *path = weights_blob(".minx-elsewhere.incomplete");
    bytes_put(path, bytes, size);
    cr_assert(utimensat(AT_FDCWD, path, (struct timespec[]){{1}, {1}}, 0) == 0);
}

/* Returns the size of all unfinished downloads together, or -1 if there are none. */
static int64_t partial_bytes(void)
{
    glob_t found;
    int64_t bytes = glob(REPO "/blobs/*.incomplete", 0, NULL, &found) == 0 ? 0 : -1;
    for (size_t i = 0; i < found.gl_pathc; i++)
        bytes += path_size(found.gl_pathv[i]);
    globfree(&found);
    return bytes;
}

Test(hub_download, a_file_name_is_percent_encoded_but_for_its_slashes)
{
    const char *encoded = url_path_encode(test_pool(), "/sub folder/a#b?c%2F\xc3\xa9.json");
    cr_expect(strcasecmp(encoded, "/sub%20folder/a%23b%3Fc%252F%C3%A9.json") == 0, "%s", encoded);
}

Test(hub_download, a_rate_limit_is_waited_out_unless_it_is_too_long)
{
    const char *limits[] = {"429 -\r\nRateLimit: \"pages\";r=9;t=99, \"resolvers\";r=0;t=1", "429 -\r\nRetry-After: 1"};
    for (int i = 0; i < COUNT_OF(limits); i++) {
        refusals_set(1, limits[i], i ? "model.safetensors" : "config.json");
        double start = clock_seconds();
        ASSERT_OK(fetch(MOCK_MODEL, i ? HUB_WEIGHT_FILES : HUB_CONFIG_FILES));
        cr_expect_geq(clock_seconds() - start, 1.0);
    }
    ASSERT_OK(folder_remove("home", test_error()));
    refusals_set(10, "429 -\r\nRateLimit: \"resolvers\";r=0;t=361", NULL);
    expect_failure(HUB_CONFIG_FILES, "limits the rate of requests for another 361 s");
    cr_expect_eq(hub.refusals, 8);
}

Test(hub_download, a_cached_file_that_has_changed_is_refused_and_kept)
{
    expect_weights();
    cr_assert(utimensat(AT_FDCWD, weights_blob(""), NULL, 0) == 0);
    expect_weights();
    struct stat before;
    struct stat after;
    int descriptor = open(weights_blob(""), O_WRONLY);
    cr_assert(fstat(descriptor, &before) == 0);
    /* The clock of files ticks only every few milliseconds. */
    do
        cr_assert(pwrite(descriptor, "x", 1, 40) == 1 && fstat(descriptor, &after) == 0);
    while (after.st_ctim.tv_nsec == before.st_ctim.tv_nsec);
    close(descriptor);
    expect_refused(fetch(MOCK_MODEL, HUB_WEIGHT_FILES), "model.safetensors: its copy in the cache has been damaged");
    setenv("HF_HUB_OFFLINE", "1", 1);
    expect_refused(fetch(MOCK_MODEL, HUB_WEIGHT_FILES), weights_blob(" to download it again"));
    unsetenv("HF_HUB_OFFLINE");
    cr_assert(unlink(weights_blob("")) == 0);
    expect_weights();
}

Test(hub_download, a_partial_file_of_any_length_is_resumed)
{
    Rng rng = rng_create("partial", 1);
    for (int round = 0; round < 8; round++) {
        int64_t kept = round ? rng_integer(&rng, 0, WEIGHT_BYTES) : WEIGHT_BYTES;
        hub.ignores_ranges = round % 2;
        hub.storage_bytes = 0;
        ASSERT_OK(folder_remove("home", test_error()));
        partial_put(WEIGHTS, kept);
        expect_weights();
        cr_expect_eq(partial_bytes(), -1);
        cr_expect(hub.ignores_ranges || hub.storage_bytes == WEIGHT_BYTES - kept, "round %d", round);
    }
}

Test(hub_download, a_damaged_partial_file_is_replaced)
{
    const char *damaged[] = {"damage", WEIGHTS " and more"};
    for (int i = 0; i < COUNT_OF(damaged); i++) {
        ASSERT_OK(folder_remove("home", test_error()));
        partial_put(damaged[i], (int64_t)strlen(damaged[i]));
        expect_weights();
    }
}

Test(hub_download, a_busy_server_and_dropped_connections_are_retried)
{
    refusals_set(1, "503 -", "/resolve/");
    hub.hang_up_after = WEIGHT_BYTES / 8;
    expect_weights();
    cr_expect_eq(hub.storage_requests, 8);
}

Test(hub_download, a_stall_times_out_and_is_resumed)
{
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", 1);
    hub.hang_up_after = WEIGHT_BYTES / 2;
    hub.stalls = true;
    expect_weights();
    cr_expect_eq(hub.storage_requests, 2);
}

Test(hub_download, a_file_with_the_wrong_digest_gets_no_name)
{
    files[CONFIG].content = "[]";
    expect_failure(HUB_CONFIG_FILES, "config.json: the download has the digest");
    cr_expect(path_is_absent(SNAPSHOT "/config.json") && path_is_absent(REPO "/blobs/" CONFIG_DIGEST));
    files[CONFIG].content = "{}";
    Digest right = sha256_of(WEIGHTS, WEIGHT_BYTES);
    files[SAFETENSORS] = (MockFile){"model.safetensors", "other bytes", right.hex};
    expect_failure(HUB_WEIGHT_FILES, "model.safetensors: the download has the digest");
    cr_expect(path_is_absent(SNAPSHOT "/model.safetensors") && partial_bytes() == -1);
}

Test(hub_download, a_failed_write_names_the_remedy_and_keeps_what_arrived)
{
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    struct rlimit limit;
    signal(SIGXFSZ, SIG_IGN);
    cr_assert(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    bool ok = setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, limit.rlim_max}) != 0 || fetch(MOCK_MODEL, HUB_WEIGHT_FILES);
    cr_assert(setrlimit(RLIMIT_FSIZE, &limit) == 0 && !ok);
    EXPECT_CONTAINS(test_error()->message, "free space");
    cr_expect_eq(partial_bytes(), 10);
    expect_weights();
}

Test(hub_download, the_token_goes_to_the_hub_and_never_to_storage)
{
    hub.token = "hf_right";
    expect_refused(fetch(MOCK_MODEL, HUB_CONFIG_FILES), "it is gated");
    text_put("home/token", "\xef\xbb\xbfhf_right\r\n");
    const char *wrong[][2] = {{"hf_wrong", "refuses the token in HF_TOKEN"}, {"hf_wrong\nX: y", "more than a token"}};
    for (int i = 0; i < COUNT_OF(wrong); i++) {
        setenv("HF_TOKEN", wrong[i][0], 1);
        expect_refused(fetch(MOCK_MODEL, HUB_CONFIG_FILES), wrong[i][1]);
        cr_expect(!strstr(test_error()->message, "hf_wrong"));
    }
    unsetenv("HF_TOKEN");
    ASSERT_OK(fetch("renamed", HUB_WEIGHT_FILES));
    cr_expect(hub.storage_requests == 1 && hub.storage_tokens == 0);
}

/* A mirror may refuse the API, with any challenge or none, and still serve the files. */
Test(hub_download, every_request_to_the_hub_has_the_token_even_after_a_401)
{
    const char *refusals[] = {"404 -", "401 -", "401 -\r\nWWW-Authenticate: Basic realm=\"mirror\"",
                              "401 -\r\nWWW-Authenticate: Bearer realm=\"mirror\""};
    const char *users[] = {"", "me:secret@"};
    hub.token = "hf_right";
    setenv("HF_TOKEN", "hf_right", 1);
    for (int user = 0; user < COUNT_OF(users); user++) {
        setenv("HF_ENDPOINT", pool_format(test_pool(), "http://%s127.0.0.1:%d", users[user], hub.ports[0]), 1);
        for (int i = 0; i < COUNT_OF(refusals); i++) {
            ASSERT_OK(folder_remove("home", test_error()));
            hub.requests = 0;
            hub.tokens = 0;
            refusals_set(1, refusals[i], "/api/");
            bool ok = fetch(MOCK_MODEL, HUB_WEIGHT_FILES);
            cr_expect(ok && !hub.refusals && hub.tokens == hub.requests, "'%s', %s: %d of %d requests had the token",
                      users[user], refusals[i], (int)hub.tokens, (int)hub.requests);
        }
    }
}

/* The mock also stands in for the other host, under another name, and for the proxy. */
Test(hub_download, the_token_goes_to_no_other_host_and_not_to_a_proxy)
{
    setenv("HF_TOKEN", "hf_right", 1);
    hub.token = "hf_right";
    const char *redirect = pool_format(
        test_pool(), "302 -\r\nLocation: http://localhost:%d/" MOCK_MODEL "/resolve/main/config.json", hub.ports[0]);
    refusals_set(1, redirect, "/config.json");
    expect_refused(fetch(MOCK_MODEL, HUB_CONFIG_FILES), "it is gated");
    /* The API and the file are asked with the token, and the redirect is followed without it. */
    cr_expect(hub.requests == 3 && hub.tokens == 2, "%d requests, %d tokens", (int)hub.requests, (int)hub.tokens);

    hub.requests = 0;
    hub.tokens = 0;
    setenv("https_proxy", pool_format(test_pool(), "http://127.0.0.1:%d", hub.ports[0]), 1);
    unsetenv("no_proxy");
    unsetenv("NO_PROXY");
    setenv("HF_ENDPOINT", pool_format(test_pool(), "https://127.0.0.2:%d", hub.ports[1]), 1);
    refusals_set(10, "407 -\r\nProxy-Authenticate: Bearer", NULL);
    cr_expect_not(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    cr_expect(hub.requests > 0 && hub.tokens == 0, "%d requests, %d tokens", (int)hub.requests, (int)hub.tokens);
}

Test(hub_download, no_token_is_sent_where_implicit_ones_are_disabled)
{
    text_put("home/token", "hf_right");
    setenv("HF_TOKEN", "hf_right", 1);
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", 1);
    hub.token = "hf_right";
    expect_refused(fetch(MOCK_MODEL, HUB_CONFIG_FILES), "unset HF_HUB_DISABLE_IMPLICIT_TOKEN");
    cr_expect_eq(hub.tokens, 0);
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0", 1);
    expect_weights();
}

Test(hub_download, a_redirect_to_anything_but_http_is_refused)
{
    refusals_set(10, "302 -\r\nLocation: file:///nothing", NULL);
    expect_failure(HUB_CONFIG_FILES, "to an unsafe address");
}

/* Each fetch opens the lock files for itself, so threads contend as processes do. */
static void *rank_fetch(void *error)
{
    Pool pool = {0};
    bool ok = fetch_into(&pool, MOCK_MODEL, HUB_WEIGHT_FILES, &(HubModel){0}, error);
    pool_free(&pool);
    return ok ? NULL : error;
}

static void ranks_fetch(void)
{
    pthread_t ranks[6];
    Error errors[COUNT_OF(ranks)] = {0};
    hub.hang_up_after = WEIGHT_BYTES / 2;
    for (int i = 0; i < COUNT_OF(ranks); i++)
        cr_assert(pthread_create(&ranks[i], NULL, rank_fetch, &errors[i]) == 0);
    for (int i = 0; i < COUNT_OF(ranks); i++) {
        void *failure = NULL;
        cr_expect(pthread_join(ranks[i], &failure) == 0 && !failure, "%s", errors[i].message);
    }
    expect_weights();
    cr_expect_eq(partial_bytes(), -1);
}

Test(hub_download, ranks_that_fetch_at_once_download_once)
{
    ranks_fetch();
    cr_expect_eq(hub.storage_bytes, WEIGHT_BYTES);
}

Test(hub_download, ranks_without_locks_do_each_other_no_harm)
{
    locks = LOCKS_FAIL;
    for (int round = 0; round < 3; round++) {
        ASSERT_OK(folder_remove("home", test_error()));
        ranks_fetch();
    }
}

/* The other host's lock holds only there, so ours is granted too. */
Test(hub_download, a_download_on_another_host_is_waited_for_and_left_alone)
{
    const char *theirs = weights_blob(".minx-elsewhere.incomplete");
    bytes_put(theirs, WEIGHTS, 10);
    pthread_t rank;
    void *failure = NULL;
    cr_assert(pthread_create(&rank, NULL, rank_fetch, test_error()) == 0);
    for (size_t count = 0; count < 2; usleep(1000)) {
        glob_t found;
        count = glob(weights_blob(".*"), 0, NULL, &found) == 0 ? found.gl_pathc : 0;
        globfree(&found);
    }
    cr_expect_eq(path_size(theirs), 10);
    text_put(theirs, WEIGHTS);
    cr_assert(rename(theirs, weights_blob("")) == 0);
    cr_expect(pthread_join(rank, &failure) == 0 && !failure, "%s", test_error()->message);
    expect_weights();
    cr_expect(hub.storage_requests == 0 && partial_bytes() == -1);
}
