/* Resolving a name on the hub: which commit it stands for, which files are fetched, and when the cache will do. */
#include <sys/stat.h>
#include <unistd.h>

#include "core/math/rng.h"
#include "models/weights/hub/cache.h"
#include "tests/models/weights/hub_fixture.h"

HUB_SUITE(hub_resolve);

Test(hub_resolve, names_have_the_hubs_form)
{
    const char *good[] = {"gpt2", "Qwen/Qwen2.5-0.5B", "a/b@v1.0", "a/b@refs/pr/1", "a_b@main"};
    const char *bad[] = {"", "/a", "a/", "./a", "../a", "a/b/c", "a--b", "a b", "~/a", "a@", "a@../b", "a@/b", "@a"};
    for (int i = 0; i < COUNT_OF(good); i++)
        cr_expect(hub_is_repo_id(good[i]), "%s", good[i]);
    for (int i = 0; i < COUNT_OF(bad); i++)
        expect_refused(fetch(bad[i], HUB_CONFIG_FILES), "is not a name");
}

Test(hub_resolve, config_files_and_then_one_set_of_weights_arrive_in_huggingface_hubs_layout)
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
    cr_expect_str_eq(text_get(REPO "/refs/main").bytes, MOCK_COMMIT);
    cr_expect_eq(hub.requests, 1 + 2 * 4, "one for the revision, and two for each file");
    hub.requests = 0;
    ASSERT_OK(fetch(MOCK_MODEL "@" MOCK_COMMIT, HUB_WEIGHT_FILES));
    cr_expect_eq(hub.requests, 0);
    expect_weights();
    cr_expect_eq(hub.requests, 1);
}

#define ABSENT REPO "/.no_exist/" MOCK_COMMIT

Test(hub_resolve, a_file_is_marked_absent_only_when_the_hub_says_so_for_the_commit)
{
    const char *refusals[] = {"404 -", "404 -\r\nX-Error-Code: EntryNotFound",
                              ("404 -\r\nX-Repo-Commit: " MOCK_COMMIT)};
    hub.lacks_api = true;
    files[FIRST_FREE] = (MockFile){"chat_template.jinja", "template"};
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        refusals_set(1, refusals[i], "chat_template.jinja");
        ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
        cr_expect(hub.refusals == 0 && path_is_absent(ABSENT "/chat_template.jinja"), "%s", refusals[i]);
    }
    cr_expect(path_exists(ABSENT "/generation_config.json"));
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    cr_expect_str_eq(text_get(SNAPSHOT "/chat_template.jinja").bytes, "template");
}

Test(hub_resolve, a_listed_file_is_fetched_despite_a_stray_404_and_a_false_mark)
{
    files[FIRST_FREE] = (MockFile){"chat_template.jinja", "template"};
    text_put(ABSENT "/chat_template.jinja", "");
    refusals_set(1, "404 -", "chat_template.jinja");
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    cr_expect_str_eq(text_get(SNAPSHOT "/chat_template.jinja").bytes, "template");
    cr_expect(hub.refusals == 0 && path_is_absent(ABSENT "/chat_template.jinja"));
}

Test(hub_resolve, a_mirror_without_the_api_or_the_error_codes_works)
{
    hub.lacks_api = true;
    hub.omits_error_codes = true;
    files[TOKENIZER].name = "vocab.json";
    files[SENTENCEPIECE] = (MockFile){"merges.txt", "a b"};
    expect_weights();
    expect_snapshot("config.json merges.txt model.safetensors tokenizer_config.json vocab.json");
    cr_expect(path_is_absent(ABSENT));
    network_disconnect();
    expect_weights();
}

Test(hub_resolve, a_branch_that_has_moved_gives_its_new_commit)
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
        cr_expect_str_eq(text_get(REPO "/refs/main").bytes, MOCK_NEXT_COMMIT);
    }
}

Test(hub_resolve, a_cache_that_cannot_be_written_serves_its_commit_when_the_branch_moves)
{
    enum { NOBODY = 65534 };
    const MockFile moved[] = {files[CONFIG], {"model.safetensors", "newer"}, {0}};
    uid_t user = geteuid();
    umask(022);
    expect_weights();
    hub.moved = moved;
    cr_assert(chmod(".", 0755) == 0 && chmod(REPO, 0555) == 0 && (user != 0 || seteuid(NOBODY) == 0));
    bool fetched = fetch(MOCK_MODEL, HUB_WEIGHT_FILES);
    cr_assert(seteuid(user) == 0 && chmod(REPO, 0755) == 0);
    ASSERT_OK(fetched);
    cr_expect_str_eq(model.revision, MOCK_COMMIT);
}

Test(hub_resolve, a_moved_branch_stays_usable_offline_until_its_new_weights_are_whole)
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
    cr_expect_str_eq(text_get(REPO "/refs/main").bytes, MOCK_NEXT_COMMIT);
}

Test(hub_resolve, a_new_commit_that_cannot_be_fetched_names_the_cached_one)
{
    const MockFile moved[] = {files[CONFIG], {0}};
    expect_weights();
    hub.moved = moved;
    refusals_set(1, "403 -", "config.json");
    cr_assert_not(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    EXPECT_CONTAINS(test_error()->message, "main has moved, and " MOCK_MODEL "@" MOCK_COMMIT " names");
}

Test(hub_resolve, a_complete_cache_is_used_without_retries_when_the_hub_fails)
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
    network_disconnect();
    expect_weights();
    cr_assert(unlink(SNAPSHOT "/tokenizer_config.json") == 0);
    expect_failure(HUB_CONFIG_FILES, "the cache lacks tokenizer_config.json");
}

Test(hub_resolve, other_formats_stand_in_for_absent_ones)
{
    files[TOKENIZER].name = "unrelated";
    files[SAFETENSORS].name = "unrelated";
    ASSERT_OK(fetch(MOCK_MODEL "@refs/pr/1", HUB_WEIGHT_FILES));
    expect_snapshot("config.json pytorch_model.bin tokenizer.model tokenizer_config.json");
    cr_expect_str_eq(text_get(REPO "/refs/refs/pr/1").bytes, MOCK_COMMIT);
}

Test(hub_resolve, a_tokenizer_needs_no_config_or_weights)
{
    files[CONFIG].name = "unrelated";
    files[SAFETENSORS].name = NULL;
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    expect_snapshot("tokenizer.json");
    expect_refused(fetch(MOCK_MODEL, HUB_WEIGHT_FILES), "it has no model.safetensors");
}

Test(hub_resolve, the_weights_are_those_that_transformers_takes_whatever_the_cache_holds)
{
    files[FIRST_FREE] = (MockFile){"model.safetensors.index.json", "{\"weight_map\": {\"a\": \"stale\"}}"};
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    text_put(SNAPSHOT "/pytorch_model.bin", "cached before");
    ASSERT_OK(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
    expect_snapshot("config.json model.safetensors pytorch_model.bin tokenizer.json tokenizer_config.json");
}

Test(hub_resolve, a_template_for_tools_and_the_config_of_an_adapter_are_fetched)
{
    files[FIRST_FREE] = (MockFile){"additional_chat_templates/tool_use.jinja", "tools"};
    files[FIRST_FREE + 1] = (MockFile){ADAPTER_CONFIG_FILE, "{}"};
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    cr_expect_str_eq(text_get(SNAPSHOT "/additional_chat_templates/tool_use.jinja").bytes, "tools");
    cr_expect(path_exists(SNAPSHOT "/" ADAPTER_CONFIG_FILE));
}

Test(hub_resolve, an_index_picks_the_shards)
{
    files[SAFETENSORS].name = "unrelated";
    files[FIRST_FREE] = (MockFile){"model.safetensors.index.json",
                                   "{\"weight_map\": {\"a\": \"one\", \"b\": \"more/two\", \"c\": \"one\"}}"};
    files[FIRST_FREE + 1] = (MockFile){"one", "1"};
    files[FIRST_FREE + 2] = (MockFile){"more/two", "2"};
    ASSERT_OK(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
    expect_snapshot("config.json model.safetensors.index.json more one tokenizer.json tokenizer_config.json");
    cr_expect_str_eq(text_get(SNAPSHOT "/more/two").bytes, "2");
    cr_assert(unlink(path_resolve(test_pool(), SNAPSHOT "/one")) == 0);
    ASSERT_OK(fetch(MOCK_MODEL, HUB_WEIGHT_FILES));
    cr_expect_str_eq(text_get(SNAPSHOT "/one").bytes, "1");
}

Test(hub_resolve, what_transformers_cached_is_completed)
{
    const char *cached[] = {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
                            "model.safetensors"};
    text_put(REPO "/refs/main", MOCK_COMMIT "\n");
    for (int i = 0; i < COUNT_OF(cached); i++)
        text_put(path_join(test_pool(), SNAPSHOT, cached[i]), WEIGHTS);
    files[FIRST_FREE] = (MockFile){"chat_template.jinja", "template"};
    for (int round = 0; round < 2; round++) {
        hub.lacks_api = !round;
        expect_weights();
        cr_expect_str_eq(text_get(SNAPSHOT "/chat_template.jinja").bytes, "template");
        cr_assert(unlink(SNAPSHOT "/chat_template.jinja") == 0);
    }
    cr_expect_eq(hub.storage_bytes, strlen("template"));

    ASSERT_OK(folder_remove(REPO "/.minx", test_error()));
    text_put(REPO "/trees/" MOCK_COMMIT ".json", "{\"format_version\": 1, \"files\": {\"config.json\": {}}}");
    hub.requests = 0;
    ASSERT_OK(fetch(MOCK_MODEL "@" MOCK_COMMIT, HUB_WEIGHT_FILES));
    cr_expect_eq(hub.requests, 0);
}

Test(hub_resolve, the_most_specific_setting_places_the_cache)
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

Test(hub_resolve, a_wrong_name_is_bad_input_and_leaves_no_trace)
{
    expect_refused(fetch("runs/demo", HUB_CONFIG_FILES), "has no such model");
    expect_refused(fetch(MOCK_MODEL "@v9", HUB_CONFIG_FILES), "has no such revision");
    network_disconnect();
    expect_refused(fetch("runs/demo", HUB_CONFIG_FILES), "if you meant a folder");
    cr_expect(!strstr(test_error()->message, "secret"));
    setenv("HF_ENDPOINT", "file:///", 1);
    expect_refused(fetch(MOCK_MODEL, HUB_CONFIG_FILES), "HF_ENDPOINT must start with");
    cr_expect(path_is_absent("home"));
}

Test(hub_resolve, offline_the_cache_is_all_there_is)
{
    setenv("HF_HUB_OFFLINE", "1", 1);
    expect_refused(fetch(MOCK_MODEL, HUB_CONFIG_FILES), "run once without HF_HUB_OFFLINE");
    text_put(REPO "/refs/main", MOCK_COMMIT);
    text_put(SNAPSHOT "/config.json", "{}");
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    expect_refused(fetch(MOCK_MODEL, HUB_WEIGHT_FILES), "is incomplete");
    cr_expect_eq(hub.requests, 0);
    unsetenv("HF_HUB_OFFLINE");
    network_disconnect();
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    expect_failure(HUB_WEIGHT_FILES, "check the network");
}

Test(hub_resolve, files_of_another_commit_are_refused)
{
    ASSERT_OK(fetch(MOCK_MODEL, HUB_CONFIG_FILES));
    hub.commit = CONFIG_DIGEST;
    cr_assert(!fetch(MOCK_MODEL "@" MOCK_COMMIT, HUB_WEIGHT_FILES));
    EXPECT_CONTAINS(test_error()->message, "in place of " MOCK_COMMIT);
}

Test(hub_resolve, no_name_from_a_server_leaves_the_cache)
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
        files[FIRST_FREE] = (MockFile){"model.safetensors.index.json",
                                       pool_format(test_pool(), "{\"weight_map\": {\"a\": \"%s\"}}", shards[i])};
        expect_refused(fetch(MOCK_MODEL, HUB_WEIGHT_FILES), "outside the model's folder");
    }
}

Test(hub_resolve, every_safe_path_resolves_inside_its_folder)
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
        if (!hub_is_safe_path(path))
            continue;
        accepted++;
        cr_assert_str_eq(path_resolve(test_pool(), path), path_join(test_pool(), inside, path));
    }
    cr_expect_gt(accepted, 100);
}
