#include "models/weights/hub/hub.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/math/rng.h"
#include "core/sha256.h"
#include "models/weights/hub/cache.h"
#include "tests/support/mock_hub.h"
#include "tests/support/suite.h"

#define ENTRY "home/hub/models--owner--model"
#define SNAPSHOT ENTRY "/snapshots/" MOCK_COMMIT
#define CONFIG_DIGEST "9e26dfeeb6e641a33dae4961196235bdb965b21b" /* printf '{}' | git hash-object --stdin */
#define WEIGHTS "These bytes stand in for the weights of a model, all 64 of them."

static MockFile files[10] = {
    {"config.json", "{}", CONFIG_DIGEST}, {"tokenizer.json", "[1]"},     {"model.safetensors", WEIGHTS},
    {"tokenizer_config.json", "[2]"},     {"tokenizer.model", "pieces"}, {"pytorch_model.bin", "pickle"},
};
enum { CONFIG, TOKENIZER, SAFETENSORS, SPARE = 6, WEIGHT_BYTES = sizeof WEIGHTS - 1 };

static MockHub hub = {files};
static HubModel model;

static void hub_enter(void)
{
    suite_enter();
    mock_hub_start(&hub);
}

static void hub_leave(void)
{
    mock_hub_stop(&hub);
    suite_leave();
}

TestSuite(hub, .init = hub_enter, .fini = hub_leave, .timeout = 600);

/* What this program's flock does: as the kernel's, or as on a file system without locks. */
static enum { LOCKS_WORK, LOCKS_FAIL } locks;

int flock(int fd, int operation)
{
    errno = ENOLCK;
    return locks == LOCKS_WORK ? (int)syscall(SYS_flock, fd, operation) : -1;
}

/* As the programs do: the settings, and then that commit's weights. */
static bool fetch_into(Pool *pool, const char *name, HubFileSet need, HubModel *fetched, Error *error)
{
    return hub_fetch(pool, &(Log){0}, name, HUB_CONFIG_FILES, fetched, error) &&
           (need == HUB_CONFIG_FILES ||
            hub_fetch(pool, &(Log){0}, pool_format(pool, "%s@%s", fetched->name, fetched->revision), need, fetched,
                      error));
}

static bool fetch(const char *name, HubFileSet need)
{
    return fetch_into(test_pool(), name, need, &model, test_error());
}

static void refusals_set(int count, const char *refusal, const char *path)
{
    hub.refusal = refusal;
    hub.refused_path = path;
    hub.refusals = count;
}

static void expect_snapshot(const char *expected)
{
    StringList names;
    ASSERT_OK(folder_list(test_pool(), model.folder, &names, test_error()));
    const char *listed = "";
    for (int i = 0; i < names.count; i++)
        listed = pool_format(test_pool(), "%s%s%s", listed, i ? " " : "", names.items[i]);
    cr_expect_str_eq(listed, expected);
}

static void expect_weights(void)
{
    ASSERT_OK(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
    cr_expect_str_eq(text_get(SNAPSHOT "/model.safetensors").bytes, WEIGHTS);
}

static void expect_failure(HubFileSet need, const char *fragment)
{
    cr_assert(!fetch(MOCK_MODEL, need));
    cr_expect_eq(test_error()->kind, ERROR_FAILED);
    EXPECT_CONTAINS(test_error()->message, fragment);
}

static const char *weights_blob(const char *ending)
{
    return pool_format(test_pool(), ENTRY "/blobs/%s%s", sha256_of(WEIGHTS, WEIGHT_BYTES).hex, ending);
}

/* As a process on another host left it long ago. */
static void partial_put(const char *bytes, int64_t size)
{
    const char *path = weights_blob(".minx-elsewhere.incomplete");
    bytes_put(path, bytes, size);
    cr_assert(utimensat(AT_FDCWD, path, (struct timespec[]){{1}, {1}}, 0) == 0);
}

/* Of all unfinished downloads together; -1 if there are none. */
static int64_t partial_bytes(void)
{
    glob_t found;
    int64_t bytes = glob(ENTRY "/blobs/*.incomplete", 0, NULL, &found) == 0 ? 0 : -1;
    for (size_t i = 0; i < found.gl_pathc; i++)
        bytes += path_size(found.gl_pathv[i]);
    globfree(&found);
    return bytes;
}

/* Nothing listens on storage's port under another loopback address. */
static void network_cut(void)
{
    setenv("HF_ENDPOINT", pool_format(test_pool(), "http://me:secret@127.0.0.2:%d", hub.ports[1]), 1);
}

Test(hub, names_have_the_hubs_form)
{
    const char *good[] = {"gpt2", "Qwen/Qwen2.5-0.5B", "a/b@v1.0", "a/b@refs/pr/1", "a_b@main"};
    const char *bad[] = {"", "/a", "a/", "./a", "../a", "a/b/c", "a--b", "a b", "~/a", "a@", "a@../b", "a@/b", "@a"};
    for (int i = 0; i < COUNT_OF(good); i++)
        cr_expect(hub_is_repo_id(good[i]), "%s", good[i]);
    for (int i = 0; i < COUNT_OF(bad); i++)
        expect_refused(fetch(bad[i], HUB_CONFIG_FILES), "is not a name");
}

Test(hub, settings_and_then_one_set_of_weights_arrive_in_the_shared_layout)
{
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    cr_expect_str_eq(model.revision, MOCK_COMMIT);
    expect_snapshot("config.json tokenizer.json tokenizer_config.json");
    ASSERT_OK(fetch(MOCK_MODEL "@" MOCK_COMMIT, HUB_WEIGHT_FILES));
    cr_expect_str_eq(model.name, MOCK_MODEL);
    expect_snapshot("config.json model.safetensors tokenizer.json tokenizer_config.json");
    char target[128] = "";
    cr_assert(readlink(SNAPSHOT "/config.json", target, sizeof target - 1) > 0);
    cr_expect_str_eq(target, "../../blobs/" CONFIG_DIGEST);
    cr_expect_str_eq(text_get(ENTRY "/refs/main").bytes, MOCK_COMMIT);
    cr_expect_eq(hub.requests, 1 + 2 * 4, "one for the revision, and two for each file");
    hub.requests = 0;
    ASSERT_OK(fetch(MOCK_MODEL "@" MOCK_COMMIT, HUB_WEIGHT_FILES));
    cr_expect_eq(hub.requests, 0);
    expect_weights();
    cr_expect_eq(hub.requests, 1);
}

#define ABSENT ENTRY "/.no_exist/" MOCK_COMMIT

Test(hub, only_the_hubs_word_for_a_commit_is_stored_as_absent)
{
    const char *refusals[] = {"404 -", "404 -\r\nX-Error-Code: EntryNotFound",
                              ("404 -\r\nX-Repo-Commit: " MOCK_COMMIT)};
    hub.lacks_api = true;
    files[SPARE] = (MockFile){"chat_template.jinja", "template"};
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        refusals_set(1, refusals[i], "chat_template.jinja");
        ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
        cr_expect(hub.refusals == 0 && path_is_absent(ABSENT "/chat_template.jinja"), "%s", refusals[i]);
    }
    cr_expect(path_exists(ABSENT "/generation_config.json"));
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    cr_expect_str_eq(text_get(SNAPSHOT "/chat_template.jinja").bytes, "template");
}

Test(hub, a_listed_file_outlasts_a_stray_404_and_a_false_mark)
{
    files[SPARE] = (MockFile){"chat_template.jinja", "template"};
    text_put(ABSENT "/chat_template.jinja", "");
    refusals_set(1, "404 -", "chat_template.jinja");
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    cr_expect_str_eq(text_get(SNAPSHOT "/chat_template.jinja").bytes, "template");
    cr_expect(hub.refusals == 0 && path_is_absent(ABSENT "/chat_template.jinja"));
}

Test(hub, a_mirror_without_the_api_or_the_error_codes_works)
{
    hub.lacks_api = hub.omits_error_codes = true;
    files[TOKENIZER].name = "vocab.json";
    files[SPARE - 2] = (MockFile){"merges.txt", "a b"};
    expect_weights();
    expect_snapshot("config.json merges.txt model.safetensors tokenizer_config.json vocab.json");
    cr_expect(path_is_absent(ABSENT));
    network_cut();
    expect_weights();
}

Test(hub, a_branch_that_has_moved_gives_its_new_commit)
{
    const MockFile moved[] = {files[CONFIG], {"model.safetensors", "newer"}, {0}};
    for (int round = 0; round < 2; round++) {
        ASSERT_OK(folder_remove("home", test_error()));
        hub.lacks_api = round;
        hub.moved = NULL;
        expect_weights();
        hub.moved = moved;
        ASSERT_OK(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
        cr_expect_str_eq(text_get(path_join(test_pool(), model.folder, "model.safetensors")).bytes, "newer");
        ASSERT_OK(fetch(MOCK_MODEL "@" MOCK_COMMIT, HUB_WEIGHT_FILES));
        cr_expect_str_eq(text_get(path_join(test_pool(), model.folder, "model.safetensors")).bytes, WEIGHTS);
        cr_expect_str_eq(text_get(ENTRY "/refs/main").bytes, MOCK_NEXT_COMMIT);
    }
}

Test(hub, a_cache_that_cannot_be_written_serves_its_commit_when_the_branch_moves)
{
    enum { NOBODY = 65534 };
    const MockFile moved[] = {files[CONFIG], {"model.safetensors", "newer"}, {0}};
    uid_t user = geteuid();
    umask(022);
    expect_weights();
    hub.moved = moved;
    cr_assert(chmod(".", 0755) == 0 && chmod(ENTRY, 0555) == 0 && (user != 0 || seteuid(NOBODY) == 0));
    bool fetched = fetch(MOCK_MODEL, HUB_WEIGHT_FILES);
    cr_assert(seteuid(user) == 0 && chmod(ENTRY, 0755) == 0);
    ASSERT_OK(fetched);
    cr_expect_str_eq(model.revision, MOCK_COMMIT);
}

Test(hub, a_moved_branch_stays_usable_offline_until_its_new_weights_are_whole)
{
    const MockFile moved[] = {files[CONFIG], {"model.safetensors", "newer"}, {0}};
    expect_weights();
    hub.moved = moved;
    refusals_set(1, "403 -", "model.safetensors");
    cr_assert_not(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
    cr_expect_str_eq(model.revision, MOCK_NEXT_COMMIT);
    setenv("HF_HUB_OFFLINE", "1", true);
    expect_weights();
    unsetenv("HF_HUB_OFFLINE");
    ASSERT_OK(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
    cr_expect_str_eq(text_get(ENTRY "/refs/main").bytes, MOCK_NEXT_COMMIT);
}

Test(hub, a_new_commit_that_cannot_be_fetched_names_the_cached_one)
{
    const MockFile moved[] = {files[CONFIG], {0}};
    expect_weights();
    hub.moved = moved;
    refusals_set(1, "403 -", "config.json");
    cr_assert_not(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    EXPECT_CONTAINS(test_error()->message, "main has moved, and " MOCK_MODEL "@" MOCK_COMMIT " names");
}

Test(hub, a_whole_cache_serves_at_once_while_the_hub_does_not)
{
    const char *refusals[] = {"503 -", "429 -\r\nRateLimit: \"api\";r=0;t=200", "401 -", "200 a login page"};
    expect_weights();
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        refusals_set(10, refusals[i], NULL);
        expect_weights();
        cr_expect_eq(hub.refusals, 8, "%s: the API and one file are asked once each", refusals[i]);
    }
    refusals_set(10, "404 -\r\nX-Error-Code: RevisionNotFound", NULL);
    expect_refused(fetch(MOCK_MODEL, HUB_CONFIG_FILES), "has no such revision");
    network_cut();
    expect_weights();
    cr_assert(unlink(SNAPSHOT "/tokenizer_config.json") == 0);
    expect_failure(HUB_CONFIG_FILES, "the cache lacks tokenizer_config.json");
}

Test(hub, a_rate_limit_is_waited_out_unless_it_is_too_long)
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

Test(hub, a_cached_file_that_has_changed_is_refused_and_kept)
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

Test(hub, other_forms_stand_in_for_absent_ones)
{
    files[TOKENIZER].name = files[SAFETENSORS].name = "unrelated";
    ASSERT_OK(fetch(MOCK_MODEL "@refs/pr/1", HUB_WEIGHT_FILES));
    expect_snapshot("config.json pytorch_model.bin tokenizer.model tokenizer_config.json");
    cr_expect_str_eq(text_get(ENTRY "/refs/refs/pr/1").bytes, MOCK_COMMIT);
}

Test(hub, a_tokenizer_needs_no_config_or_weights)
{
    files[CONFIG].name = "unrelated";
    files[SAFETENSORS].name = NULL;
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    expect_snapshot("tokenizer.json");
    expect_refused(fetch(MOCK_MODEL, HUB_WEIGHT_FILES), "it has no model.safetensors");
}

Test(hub, the_weights_are_those_that_transformers_takes_whatever_the_cache_holds)
{
    files[SPARE] = (MockFile){"model.safetensors.index.json", "{\"weight_map\": {\"a\": \"stale\"}}"};
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    text_put(SNAPSHOT "/pytorch_model.bin", "cached before");
    ASSERT_OK(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
    expect_snapshot("config.json model.safetensors pytorch_model.bin tokenizer.json tokenizer_config.json");
}

Test(hub, a_template_for_tools_and_the_config_of_an_adapter_are_fetched)
{
    files[SPARE] = (MockFile){"additional_chat_templates/tool_use.jinja", "tools"};
    files[SPARE + 1] = (MockFile){ADAPTER_CONFIG_FILE, "{}"};
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    cr_expect_str_eq(text_get(SNAPSHOT "/additional_chat_templates/tool_use.jinja").bytes, "tools");
    cr_expect(path_exists(SNAPSHOT "/" ADAPTER_CONFIG_FILE));
}

Test(hub, an_index_picks_the_shards)
{
    files[SAFETENSORS].name = "unrelated";
    files[SPARE] = (MockFile){"model.safetensors.index.json",
                              "{\"weight_map\": {\"a\": \"one\", \"b\": \"more/two\", \"c\": \"one\"}}"};
    files[SPARE + 1] = (MockFile){"one", "1"};
    files[SPARE + 2] = (MockFile){"more/two", "2"};
    ASSERT_OK(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
    expect_snapshot("config.json model.safetensors.index.json more one tokenizer.json tokenizer_config.json");
    cr_expect_str_eq(text_get(SNAPSHOT "/more/two").bytes, "2");
    cr_assert(unlink(path_resolve(test_pool(), SNAPSHOT "/one")) == 0);
    ASSERT_OK(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
    cr_expect_str_eq(text_get(SNAPSHOT "/one").bytes, "1");
}

Test(hub, what_transformers_cached_is_completed)
{
    const char *cached[] = {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
                            "model.safetensors"};
    text_put(ENTRY "/refs/main", MOCK_COMMIT "\n");
    for (int i = 0; i < COUNT_OF(cached); i++)
        text_put(path_join(test_pool(), SNAPSHOT, cached[i]), WEIGHTS);
    files[SPARE] = (MockFile){"chat_template.jinja", "template"};
    for (int round = 0; round < 2; round++) {
        hub.lacks_api = !round;
        expect_weights();
        cr_expect_str_eq(text_get(SNAPSHOT "/chat_template.jinja").bytes, "template");
        cr_assert(unlink(SNAPSHOT "/chat_template.jinja") == 0);
    }
    cr_expect_eq(hub.storage_bytes, strlen("template"));

    ASSERT_OK(folder_remove(ENTRY "/.minx", test_error()));
    text_put(ENTRY "/trees/" MOCK_COMMIT ".json", "{\"format_version\": 1, \"files\": {\"config.json\": {}}}");
    hub.requests = 0;
    ASSERT_OK(fetch(MOCK_MODEL "@" MOCK_COMMIT, HUB_WEIGHT_FILES));
    cr_expect_eq(hub.requests, 0);
}

Test(hub, the_most_specific_setting_places_the_cache)
{
    const char *rows[][2] = {{"HOME", "HOME/.cache/huggingface/hub/"},
                             {"XDG_CACHE_HOME", "XDG_CACHE_HOME/huggingface/hub/"},
                             {"HF_HOME", "HF_HOME/hub/"},
                             {"HF_HUB_CACHE", "HF_HUB_CACHE/models--"}};
    unsetenv("HF_HOME");
    unsetenv("XDG_CACHE_HOME");
    for (int i = 0; i < COUNT_OF(rows); i++) {
        setenv(rows[i][0], rows[i][0], 1);
        ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
        EXPECT_CONTAINS(model.folder, rows[i][1]);
    }
}

Test(hub, a_partial_file_of_any_length_is_resumed)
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

Test(hub, a_damaged_partial_file_is_replaced)
{
    const char *damaged[] = {"damage", WEIGHTS " and more"};
    for (int i = 0; i < COUNT_OF(damaged); i++) {
        ASSERT_OK(folder_remove("home", test_error()));
        partial_put(damaged[i], (int64_t)strlen(damaged[i]));
        expect_weights();
    }
}

Test(hub, a_busy_server_and_dropped_connections_are_retried)
{
    refusals_set(1, "503 -", "/resolve/");
    hub.hang_up_after = WEIGHT_BYTES / 8;
    expect_weights();
    cr_expect_eq(hub.storage_requests, 8);
}

Test(hub, a_stall_times_out_and_is_resumed)
{
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", 1);
    hub.hang_up_after = WEIGHT_BYTES / 2;
    hub.stalls = true;
    expect_weights();
    cr_expect_eq(hub.storage_requests, 2);
}

Test(hub, a_file_with_the_wrong_digest_gets_no_name)
{
    files[CONFIG].content = "[]";
    expect_failure(HUB_CONFIG_FILES, "config.json: the download has the digest");
    cr_expect(path_is_absent(SNAPSHOT "/config.json") && path_is_absent(ENTRY "/blobs/" CONFIG_DIGEST));
    files[CONFIG].content = "{}";
    Digest right = sha256_of(WEIGHTS, WEIGHT_BYTES);
    files[SAFETENSORS] = (MockFile){"model.safetensors", "other bytes", right.hex};
    expect_failure(HUB_WEIGHT_FILES, "model.safetensors: the download has the digest");
    cr_expect(path_is_absent(SNAPSHOT "/model.safetensors") && partial_bytes() == -1);
}

Test(hub, a_failed_write_names_the_remedy_and_keeps_what_arrived)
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

Test(hub, the_token_reaches_the_hub_alone)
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

Test(hub, no_token_is_sent_where_implicit_ones_are_disabled)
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

Test(hub, a_redirect_to_anything_but_the_web_is_refused)
{
    refusals_set(10, "302 -\r\nLocation: file:///nothing", NULL);
    expect_failure(HUB_CONFIG_FILES, "to an unsafe address");
}

Test(hub, a_wrong_name_is_bad_input_and_leaves_no_trace)
{
    expect_refused(fetch("runs/demo", HUB_CONFIG_FILES), "has no such model");
    expect_refused(fetch(MOCK_MODEL "@v9", HUB_CONFIG_FILES), "has no such revision");
    network_cut();
    expect_refused(fetch("runs/demo", HUB_CONFIG_FILES), "if you meant a folder");
    cr_expect(!strstr(test_error()->message, "secret"));
    setenv("HF_ENDPOINT", "file:///", 1);
    expect_refused(fetch(MOCK_MODEL, HUB_CONFIG_FILES), "HF_ENDPOINT must start with");
    cr_expect(path_is_absent("home"));
}

Test(hub, offline_the_cache_is_all_there_is)
{
    setenv("HF_HUB_OFFLINE", "1", 1);
    expect_refused(fetch(MOCK_MODEL, HUB_CONFIG_FILES), "run once without HF_HUB_OFFLINE");
    text_put(ENTRY "/refs/main", MOCK_COMMIT);
    text_put(SNAPSHOT "/config.json", "{}");
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    expect_refused(fetch(MOCK_MODEL, HUB_WEIGHT_FILES), "is incomplete");
    cr_expect_eq(hub.requests, 0);
    unsetenv("HF_HUB_OFFLINE");
    network_cut();
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    expect_failure(HUB_WEIGHT_FILES, "check the network");
}

Test(hub, files_of_another_commit_are_refused)
{
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    hub.commit = CONFIG_DIGEST;
    cr_assert(!fetch(MOCK_MODEL "@" MOCK_COMMIT, HUB_WEIGHT_FILES));
    EXPECT_CONTAINS(test_error()->message, "in place of " MOCK_COMMIT);
}

Test(hub, no_name_from_a_server_leaves_the_cache)
{
    hub.commit = "../../../../escaped";
    expect_failure(HUB_CONFIG_FILES, "no valid commit and digest");
    hub.commit = NULL;
    files[CONFIG].digest = "../../../../escaped";
    expect_failure(HUB_CONFIG_FILES, "no valid commit and digest");
    files[CONFIG].digest = NULL;
    files[SAFETENSORS].name = "unrelated";
    const char *shards[] = {"../escaped", path_absolute(test_pool(), "escaped"), "a/../../escaped", ""};
    for (int i = 0; i < COUNT_OF(shards); i++) {
        ASSERT_OK(folder_remove("home", test_error()));
        files[SPARE] = (MockFile){"model.safetensors.index.json",
                                  pool_format(test_pool(), "{\"weight_map\": {\"a\": \"%s\"}}", shards[i])};
        expect_refused(fetch(MOCK_MODEL, HUB_WEIGHT_FILES), "outside the model's folder");
    }
}

Test(hub, every_inner_path_resolves_inside_its_folder)
{
    const char *pieces[] = {"a", ".", "..", "/"};
    const char *inside = pool_format(test_pool(), "%s/", path_resolve(test_pool(), "."));
    ASSERT_OK(folder_create("a/a/a", test_error()));
    Rng rng = rng_create("paths", 1);
    int accepted = 0;
    for (int round = 0; round < 2000; round++) {
        const char *path = "";
        for (int64_t count = rng_integer(&rng, 1, 6); count; count--)
            path = pool_format(test_pool(), "%s%s", path, pieces[rng_integer(&rng, 0, COUNT_OF(pieces) - 1)]);
        accepted += hub_is_safe_path(path);
        if (hub_is_safe_path(path))
            cr_assert_str_eq(path_resolve(test_pool(), path), path_join(test_pool(), inside, path));
    }
    cr_expect_gt(accepted, 100);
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

Test(hub, ranks_that_fetch_at_once_download_once)
{
    ranks_fetch();
    cr_expect_eq(hub.storage_bytes, WEIGHT_BYTES);
}

Test(hub, ranks_without_locks_do_each_other_no_harm)
{
    locks = LOCKS_FAIL;
    for (int round = 0; round < 3; round++) {
        ASSERT_OK(folder_remove("home", test_error()));
        ranks_fetch();
    }
}

/* Its lock holds only on its own host, so ours is granted too. */
Test(hub, a_download_on_another_host_is_waited_for_and_left_alone)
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
