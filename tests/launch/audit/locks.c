/* Locks: what they record, and what --locked refuses. */
#include "core/math/rng.h"
#include "models/lock/drift.h"
#include "tests/launch/support/shell.h"

SHELL_SUITE(locks);

#define TRAIN "minx-train recipe.yaml --threads 1 "
#define TUNE "minx-train \"$FIXTURES/models/recipe.yaml\" --threads 1 --set model.from=llama "
#define GENERATE "minx-generate --ids 1,2 --max-tokens 1 --threads 1 "

/* The digest of the fixture llama's weights, computed with Python's safetensors and hashlib as the manual describes. */
#define LLAMA_SHA256 "23b4838e61791f84912bf3601d6ce825260381573b346cf4042bc697acc67fd7"

static json_t *lock_get(const char *path)
{
    return json_read_or_fail(path);
}

static void lock_put(const char *path, json_t *lock)
{
    ASSERT_OK(json_write(path, lock, test_error()));
}

static void value_set(json_t *lock, const char *map, const char *key, json_t *value)
{
    json_object_set_new(json_at(lock, map), key, value);
}

static void llama_copy(void)
{
    shell_ok("cp -r \"$FIXTURES/models/llama\" .");
}

/* The last byte is the sign and exponent of a weight that no sample of first rows would see. */
static void weight_change(const char *path)
{
    Text file = text_get(path);
    file.bytes[file.size - 1] ^= 1;
    bytes_put(path, file.bytes, file.size);
}

Test(locks, a_runs_lock_is_that_of_its_recipe_on_any_layout)
{
    shell_ok("minx-audit lock recipe.yaml >recipe.lock");
    shell_ok("mpirun -n 2 " TRAIN "--stop-after 1 --kernels reference --locked recipe.lock");
    json_t *lock = lock_get("run/minx.lock");
    json_t *manifest = lock_get("run/checkpoints/step-00000001/manifest.json");
    cr_expect(INTEGER_AT(lock, "format_version") == 1 && INTEGER_AT(lock, "first_step") == 1);
    cr_expect(INTEGER_AT(lock, "starting_weights.seed") == 1 && INTEGER_AT(lock, "config.hidden_size") == 12);
    cr_expect_str_eq(TEXT_AT(lock, "libraries.jansson"), jansson_version_str());
    cr_expect_str_eq(TEXT_AT(lock, "data.sources.text.sha256"), TEXT_AT(manifest, "data.sources.text.sha256"));
    cr_expect(json_equal(json_at(lock, "operator_versions"), json_at(manifest, "operator_versions")));
    cr_expect(json_equal(json_at(lock, "source"), json_at(manifest, "environment.source")));
    EXPECT_CONTAINS(TEXT_AT(lock, "compiler.flags"), " -ffp-contract=off ");
    json_object_del(lock, "first_step");
    cr_expect(json_equal(lock, lock_get("recipe.lock")));

    shell_ok("mkdir moved && mv text.txt moved && " TRAIN "--locked run --set data.sources.text.path=moved/text.txt");
    cr_expect(INTEGER_AT(lock_get("run/minx.lock"), "first_step") == 1 && !path_exists("run/minx.lock.old-1"));
}

Test(locks, all_drift_is_listed_once_and_nothing_is_written)
{
    json_t *lock = json_parse_or_fail(shell_ok("minx-audit lock recipe.yaml").out);
    value_set(lock, "libraries", "zstd", json_string("0.1\033[2J"));
    value_set(lock, "source", "revision", json_string("abc"));
    json_object_del(json_at(lock, "operator_versions"), "matmul");
    for (int i = 0; i < 100; i++)
        value_set(lock, "operator_versions", pool_format(test_pool(), "retired_%d", i), json_integer(1));
    lock_put("old.lock", lock);
    ShellRun run = shell_run("sed -i '1s/^./#/' text.txt && mpirun -n 2 " TRAIN "--set seed=2 --locked old.lock");
    expect_exit(run, 2, "libraries.zstd is \"0.1\\u001B[2J\" in the lock and \"");
    expect_exit(run, 2, "source.revision is \"abc\" in the lock and ");
    expect_exit(run, 2, "operator_versions.matmul is absent in the lock and ");
    expect_exit(run, 2, "operator_versions.retired_99 is 1 in the lock and absent here");
    expect_exit(run, 2, "starting_weights.seed is 1 in the lock and 2 here");
    expect_exit(run, 2, "data.sources.text.sha256 is ");
    /* The 100 retired operators, three edits to the lock, the seed and the data. */
    expect_exit(run, 2, "105 values differ from old.lock");
    cr_expect(!path_exists("run"));
    expect_exit(shell_run(TRAIN "--dry-run --hardware h100 --locked old.lock"), 2, "103 values differ");
}

Test(locks, drift_on_another_rank_is_listed_too)
{
    json_t *lock = json_parse_or_fail(shell_ok("minx-audit lock | tee 0.lock").out);
    value_set(lock, "compiler", "flags", json_string("-O0"));
    lock_put("1.lock", lock);
    ShellRun run = shell_run("mpirun -n 2 sh -c 'exec " TRAIN "--locked $OMPI_COMM_WORLD_RANK.lock'");
    expect_exit(run, 2, "compiler.flags is \"-O0\" in the lock");
    expect_exit(run, 2, "1 value differs from 1.lock on rank 1");
}

Test(locks, a_gpus_libraries_are_locked_and_do_not_bind_a_cpu)
{
    const char *gpu = "MINX_CUDA_MODULE=" EMULATOR_FOLDER "/emulated-cuda.so MINX_CUDA_LIBRARIES=" EMULATOR_FOLDER
                      " CUDA_VISIBLE_DEVICES=0";
    json_t *lock = json_parse_or_fail(shell_ok("%s minx-audit lock --device cuda", gpu).out);
    cr_expect(TEXT_AT(lock, "gpu_libraries.cuBLAS") && TEXT_AT(lock, "gpu_libraries.CUDA runtime"));
    value_set(lock, "gpu_libraries", "cuBLAS", json_string("1.0.0"));
    lock_put("gpu.lock", lock);
    expect_exit(shell_run("%s " TRAIN "--locked gpu.lock", gpu), 2, "gpu_libraries.cuBLAS is \"1.0.0\" in the lock");
    shell_ok(TRAIN "--device cpu --dry-run --locked gpu.lock");
}

Test(locks, weights_have_one_digest_in_every_format_and_on_any_ranks)
{
    llama_copy();
    shell_ok("minx-convert llama wide --to torch --dtype f32 && minx-convert llama ours --to checkpoint");
    const char *commands[] = {"minx-audit lock llama", "minx-audit lock wide", "mpirun -n 3 minx-audit lock ours"};
    for (int i = 0; i < COUNT_OF(commands); i++)
        cr_expect_str_eq(TEXT_AT(json_parse_or_fail(shell_ok("%s", commands[i]).out), "weights.sha256"), LLAMA_SHA256);
}

Test(locks, inference_refuses_other_weights_and_settings)
{
    llama_copy();
    shell_ok("minx-audit lock llama >model.lock && " GENERATE "llama --locked model.lock");
    weight_change("llama/model.safetensors");
    json_t *config = lock_get("llama/config.json");
    json_object_set_new(config, "rms_norm_eps", json_real(0.25));
    lock_put("llama/config.json", config);
    const char *commands[] = {GENERATE, "minx-eval --inputs llama/expected.safetensors"};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        ShellRun run = shell_run("%s llama --locked model.lock", commands[i]);
        expect_exit(run, 2, "weights.sha256 is \"" LLAMA_SHA256 "\" in the lock");
        expect_exit(run, 2, "in the lock and 0.25 here");
        cr_expect_str_empty(run.out);
    }
}

Test(locks, a_runs_lock_binds_inference_to_its_build_and_tokenizer)
{
    shell_ok(TRAIN "--stop-after 1");
    expect_exit(shell_run(GENERATE "run --locked run/minx.lock"), 0,
                "locks a run, so nothing here is checked against its config, data or starting_weights");
    json_t *lock = lock_get("run/minx.lock");
    json_object_set_new(lock, "tokenizer", json_string("0123"));
    lock_put("other.lock", lock);
    expect_exit(shell_run("exec timeout 60 minx-serve run --port 0 --locked other.lock"), 2,
                "tokenizer is \"0123\" in the lock and \"bytes\" here");
}

Test(locks, starting_weights_are_locked_and_outlive_their_source)
{
    llama_copy();
    shell_ok("minx-audit lock llama >model.lock && " TUNE "--stop-after 1");
    cr_expect_str_eq(TEXT_AT(lock_get("run/minx.lock"), "starting_weights.sha256"), LLAMA_SHA256);
    shell_ok(TUNE "--stop-after 2 --fork run --set output=fork");
    cr_expect_str_eq(TEXT_AT(lock_get("fork/minx.lock"), "starting_weights.sha256"),
                     TEXT_AT(json_parse_or_fail(shell_ok("minx-audit lock run").out), "weights.sha256"));
    weight_change("llama/model.safetensors");
    expect_exit(shell_run(TUNE "--set output=again --locked run"), 2, "starting_weights.sha256 is \"" LLAMA_SHA256);
    expect_exit(shell_run(TUNE "--set output=again --locked model.lock"), 2, "weights.sha256 is \"" LLAMA_SHA256);
    shell_ok("rm -r llama && " TUNE "--stop-after 2 --locked model.lock");
    cr_expect(!path_exists("run/minx.lock.old-1"));
}

Test(locks, a_resume_under_another_build_keeps_the_earlier_lock)
{
    shell_ok(TRAIN "--stop-after 2");
    json_t *earlier = lock_get("run/minx.lock");
    value_set(earlier, "compiler", "name", json_string("Other 1.0"));
    lock_put("run/minx.lock", earlier);
    expect_exit(shell_run(TRAIN "--locked run"), 2, "compiler.name is \"Other 1.0\"");
    cr_expect(json_equal(lock_get("run/minx.lock"), earlier));

    ShellRun run = shell_run(TRAIN "--stop-after 3");
    expect_exit(run, 0, "compiler.name is \"Other 1.0\"");
    expect_exit(run, 0, "describes the steps from 3 on; the earlier lock is kept as run/minx.lock.old-1");
    cr_expect(json_equal(lock_get("run/minx.lock.old-1"), earlier));
    cr_expect_eq(INTEGER_AT(lock_get("run/minx.lock"), "first_step"), 3);

    text_put("run/minx.lock", "{\"format_");
    expect_exit(shell_run(TRAIN "--stop-after 4"), 0, "the unreadable lock is kept as run/minx.lock.old-2");
    cr_expect_str_eq(text_get("run/minx.lock.old-2").bytes, "{\"format_");
    shell_ok("rm run/minx.lock && " TRAIN "--stop-after 5");
    cr_expect_eq(INTEGER_AT(lock_get("run/minx.lock"), "first_step"), 5);
}

Test(locks, files_that_are_no_lock_are_refused_by_name)
{
    static const char *const cases[][2] = {
        {"", "bad.lock:1: not valid JSON"},
        {"[]", "bad.lock is not a lock"},
        {"{\"format_version\": 1, \"step\": 5}", "bad.lock is not a lock"},
        {"{\"format_version\": 2}", "bad.lock has format_version 2, and this MINX reads locks up to 1"},
        {"{\"format_version\": 1, \"subject\": \"run\"}", "bad.lock lacks the key 'source'"},
        {"{\"format_version\": 1, \"subject\": \"run\", \"source\": 1}", "source must be a map"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put("bad.lock", cases[i][0]);
        expect_exit(shell_run(TRAIN "--locked bad.lock"), 2, cases[i][1]);
    }
    expect_exit(shell_run(TRAIN "--locked missing.lock"), 2, "missing.lock");
    expect_exit(shell_run("minx-audit lock --set seed=2"), 2, "--set and --fork go with a recipe");
    cr_expect(!path_exists("run"));
    shell_ok("minx-audit lock | sed 's/$/\\r/' | iconv -t UTF-16 >saved.lock && " TRAIN
             "--dry-run --locked saved.lock");
}

Test(locks, one_that_has_lost_its_image_processor_does_not_pass)
{
    json_t *lock = json_parse_or_fail(shell_ok("minx-audit lock " MODELS "/vit").out);
    cr_assert_eq(json_object_del(lock, "image_processor"), 0);
    ASSERT_OK(json_write("vit.lock", lock, test_error()));
    const char *image = "\"$(find " MODELS "/pictures -type f | head -n 1)\"";
    expect_exit(shell_run("minx-generate " MODELS "/vit --image %s --locked vit.lock", image), 2,
                "image_processor is absent in the lock");
}

Test(locks, format_1_opens_and_its_digests_still_hold)
{
    llama_copy();
    ShellRun run = shell_run(TUNE "--locked \"$FIXTURES/format-1.lock\"");
    expect_exit(run, 2, "source.revision is ");
    const char *unchanged[] = {": data", ": tokenizer", ": starting_weights", ".sample ", "checked against"};
    for (int i = 0; i < COUNT_OF(unchanged); i++)
        cr_expect_null(strstr(run.err, unchanged[i]), "%s", run.err);
}

Test(locks, the_sampling_kernel_binds_inference_and_not_training)
{
    json_t *lock = json_parse_or_fail(shell_ok("minx-audit lock").out);
    json_object_del(json_at(lock, "operator_versions"), "sample");
    lock_put("old.lock", lock);
    shell_ok(TRAIN "--locked old.lock");
    expect_exit(shell_run("minx-generate run --prompt a --locked old.lock"), 2, "operator_versions.sample is absent");
}

Test(locks, each_changed_value_gives_one_line_and_gpu_libraries_count_only_where_both_have_them)
{
    const char *maps[] = {"source", "compiler", "libraries", "operator_versions", "config", "data.sources.text"};
    json_t *here = json_parse_or_fail(shell_ok("minx-audit lock recipe.yaml").out);
    value_set(here, "gpu_libraries", "cuBLAS", json_string("1.0.0"));
    for (int seed = 0; seed < 50; seed++) {
        Rng rng = rng_create("drift", seed);
        json_t *locked = json_own(test_pool(), json_deep_copy(here));
        json_object_set_new(locked, "gpu_libraries",
                            json_pack("{s:s,s:s*}", "NCCL", "2", "cuBLAS", seed % 2 ? "0" : NULL));
        int changes = seed % 2;
        for (int i = 0; i < COUNT_OF(maps); i++) {
            const char *key = NULL;
            json_t *value = NULL;
            json_object_foreach (json_at(here, maps[i]), key, value) {
                enum { REMOVE, CHANGE }; /* any other choice keeps the value */
                int64_t choice = rng_integer(&rng, 0, 9);
                if (choice == REMOVE)
                    json_object_del(json_at(locked, maps[i]), key);
                if (choice == CHANGE)
                    value_set(locked, maps[i], key, json_pack("[O]", value));
                if (choice <= CHANGE && strcmp(key, "sample") != 0)
                    changes++;
            }
        }
        cr_expect_eq(lock_drift_list(test_pool(), locked, here).count, changes, "seed %d", seed);
    }
}

static const char *revision_of(const char *tree)
{
    return shell_ok(
               "cmake -DSOURCE=\"$PWD/%s\" -DOUTPUT=revision.h -P \"$PROJECT/core/revision.cmake\" && cat revision.h",
               tree)
        .out;
}

Test(locks, the_revision_follows_commits_and_changes_and_is_null_outside_git)
{
    const char *git = "GIT_CONFIG_GLOBAL=/dev/null git -C tree -c user.name=test -c user.email=test@example.com";
    const char *none = "#define MINX_REVISION NULL\n#define MINX_CHANGES NULL\n";
    text_put("tree/core/revision.cmake", "");
    cr_expect_str_eq(revision_of("tree"), none);
    ShellRun head = shell_ok("%1$s init -q && %1$s add . && %1$s commit -qm First && %1$s rev-parse HEAD", git);
    const char *clean = pool_format(test_pool(), "#define MINX_REVISION \"%.*s\"\n#define MINX_CHANGES NULL\n",
                                    (int)strlen(head.out) - 1, head.out);
    cr_expect_str_eq(revision_of("tree"), clean);

    text_put("tree/minx.lock", "");
    text_put("tree/copy/core/revision.cmake", "");
    shell_ok("touch -d 2001-01-01 revision.h tree/core/revision.cmake");
    cr_expect_str_eq(revision_of("tree"), clean);
    cr_expect_str_eq(shell_ok("date -r revision.h +%%Y").out, "2001\n", "an unchanged header compiles nothing");
    cr_expect_str_eq(revision_of("tree/copy"), none);

    text_put("tree/core/new.c", "1");
    const char *added = revision_of("tree");
    EXPECT_CONTAINS(added, "MINX_CHANGES \"");
    text_put("tree/core/revision.cmake", "edited");
    cr_expect_str_neq(revision_of("tree"), added);
    shell_ok("%1$s add core && %1$s commit -qm Second", git);
    cr_expect_str_neq(revision_of("tree"), clean);
    EXPECT_CONTAINS(revision_of("tree"), "MINX_CHANGES NULL");
}
