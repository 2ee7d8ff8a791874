/* Resuming a run whose newest checkpoints are not as they were written. */
#include "core/math/random.h"
#include "tests/launch/support/shell.h"

SHELL_SUITE(damaged_checkpoints);

#define TRAIN "minx-train recipe.yaml --threads 1 --set 'checkpoint={every: 2, keep: 9}' "
#define NEWEST "run/checkpoints/step-00000004"
#define MANIFEST NEWEST "/manifest.json"
#define RENEW_SELF_DIGEST                                                       \
    " && sed -i '/self_sha256/s/[0-9a-f]\\{64\\}/'$(printf %064d 0)/ " MANIFEST \
    " && sed -i /self_sha256/s/00*/$(sha256sum <" MANIFEST " | cut -c -64)/ " MANIFEST

/* "unbroken" has finished, and "before" has checkpoints at steps 2 and 4. */
static void runs_prepare(void)
{
    shell_ok(TRAIN "--set output=unbroken && " TRAIN "--stop-after 4 && mv run before");
}

static void run_restore(const char *damage)
{
    shell_ok("rm -rf run damaged && cp -r before run && %s", damage);
}

static void expect_set_aside(const char *command, const char *cause)
{
    shell_ok("cp -r " NEWEST " damaged");
    ShellRun run = shell_ok("%s", command);
    EXPECT_CONTAINS(run.err, cause);
    expect_exit(run, 0, "; trying the checkpoint before it");
    expect_exit(run, 0, "set aside as " NEWEST ".old-1");
    expect_exit(run, 0, "resuming after step 2");
    cr_expect(json_equal(run_metrics("run"), run_metrics("unbroken")), "%s", cause);
    shell_ok("diff -r damaged " NEWEST ".old-1");
}

Test(damaged_checkpoints, each_kind_is_set_aside_and_the_checkpoint_before_is_used)
{
    static const struct {
        const char *damage, *message;
    } cases[] = {
        {"truncate -s -1 " NEWEST "/*.h5", "rank-00000.h5 is damaged: its size"},
        {"rm " NEWEST "/*.h5", "rank-00000.h5 is missing"},
        {"truncate -s 100 " MANIFEST, "not valid JSON"},
        {": >" MANIFEST, "not valid JSON"},
        {"head -c 4096 /dev/zero >" MANIFEST, "manifest.json"},
        {"echo '[]' >" MANIFEST, "manifest.json"},
        {"sed -i 's/\"updates\": 4/\"updates\": 5/' " MANIFEST, "has changed since it was written"},
        {"sed -i 's/\"seed\": 1/\"seed\": 3/' " MANIFEST, "has changed since it was written"},
        {"sed -i 's/self_sha256/unknown/' " MANIFEST, "needs the key 'self_sha256'"},
        {"sed -i 's/\"updates\"/\"updatez\"/' " MANIFEST, "updates"},
        {"sed -i 's/^  \"fingerprint\": \"/&0/' " MANIFEST RENEW_SELF_DIGEST, "its tensors have the fingerprint"},
    };
    runs_prepare();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        run_restore(cases[i].damage);
        expect_set_aside(TRAIN, cases[i].message);
    }
}

/* Flips one bit, which `bits` chooses, of the `count` bytes from `first`. */
static void bit_flip(const char *path, int64_t first, int64_t count, uint64_t bits)
{
    Text file = text_get(path);
    int64_t byte = first + (int64_t)(bits / 8 % (uint64_t)count);
    ((unsigned char *)file.bytes)[byte] ^= 1u << bits % 8;
    bytes_put(path, file.bytes, file.size);
}

/* In the manifest, the flips lie after the format's version, which could come to read as a newer one, and before the
 * key of its own digest. */
Test(damaged_checkpoints, any_flipped_bit_is_noticed)
{
    runs_prepare();
    const char *manifest = text_get("before/checkpoints/step-00000004/manifest.json").bytes;
    int64_t first = strstr(manifest, "\"step\"") - manifest;
    int64_t count = strstr(manifest, "\"self_sha256\"") - manifest - first;
    for (uint64_t round = 0; round < 12; round++) {
        uint64_t bits = random_bits(random_key(1, "flips"), round);
        run_restore("true");
        if (round % 3)
            bit_flip(MANIFEST, first, count, bits);
        else
            bit_flip(NEWEST "/rank-00000.h5", 0, path_size(NEWEST "/rank-00000.h5"), bits);
        expect_set_aside(TRAIN, "warning: " NEWEST);
    }
}

Test(damaged_checkpoints, all_ranks_fall_back_from_what_one_finds)
{
    shell_ok(TRAIN "--set output=unbroken && mpirun -n 2 " TRAIN "--stop-after 4");
    bit_flip(NEWEST "/rank-00001.h5", 5000, 1, 0);
    expect_set_aside("mpirun -n 3 " TRAIN, "on rank 1: " NEWEST "/rank-00001.h5 is damaged");
}

Test(damaged_checkpoints, a_finished_run_trains_its_lost_steps_again)
{
    shell_ok(TRAIN "&& cp -r run unbroken && rm run/checkpoints/step-00000010/*.h5 run/checkpoints/step-00000008/*.h5");
    expect_exit(shell_run(TRAIN), 0, "resuming after step 6");
    cr_expect(json_equal(run_metrics("run"), run_metrics("unbroken")));
    EXPECT_CONTAINS(folder_listing("run/checkpoints"), "08 step-00000008.old-1 step-00000010 step-00000010.old-1");
}

Test(damaged_checkpoints, what_may_be_whole_is_refused_and_left_alone)
{
    static const struct {
        const char *damage, *options, *message;
    } cases[] = {
        {"sed -i 's/\"format_version\": 1/\"format_version\": 999/' " MANIFEST, "", "use a newer MINX"},
        {"rm " NEWEST "/*.h5 && mkdir " NEWEST "/rank-00000.h5", "", "rank-00000.h5: Is a directory"},
        {"rm " MANIFEST " && mkdir " MANIFEST, "", "manifest.json: Is a directory"},
        {"ln -sf unmounted " NEWEST "/rank-00000.h5", "", "cannot read " NEWEST "/rank-00000.h5"},
        /* A later MINX may write what this one does not know, with a valid digest. */
        {"sed -i 's/^  \"numerics\": \"exact/&er/' " MANIFEST RENEW_SELF_DIGEST, "", "not 'exacter'"},
        {"rm run/checkpoints/*/*.h5", "", "there is no earlier checkpoint"},
        {"rm " NEWEST "/*.h5", "--set seed=2", "seed was 1"},
    };
    runs_prepare();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        run_restore(cases[i].damage);
        ShellRun run = shell_run("cp -r run damaged && " TRAIN "%s", cases[i].options);
        cr_expect_neq(run.status, 0);
        EXPECT_CONTAINS(run.err, cases[i].message);
        shell_ok("diff -r --no-dereference run damaged");
    }
}

Test(damaged_checkpoints, a_dry_run_passes_over_a_bad_manifest_and_moves_nothing)
{
    shell_ok(TRAIN "--stop-after 4 && : >" MANIFEST " && cp -r run before");
    expect_exit(shell_run(TRAIN "--dry-run"), 0, "trying the checkpoint before it");
    shell_ok("diff -r run before");
}

Test(damaged_checkpoints, the_only_checkpoint_is_neither_resumed_nor_forked_if_its_manifest_was_edited)
{
    shell_ok(TRAIN "--stop-after 2 && sed -i 's/\"updates\": 2/\"updates\": 1/' run/checkpoints/*/manifest.json");
    expect_exit(shell_run(TRAIN), 2, "has changed since it was written");
    expect_exit(shell_run(TRAIN "--set output=child --fork run"), 2, "has changed since it was written");
}

Test(damaged_checkpoints, a_manifest_with_windows_line_ends_is_whole)
{
    shell_ok(TRAIN "--stop-after 4 && sed -i 's/$/\\r/' " MANIFEST);
    expect_exit(shell_run(TRAIN), 0, "resuming after step 4");
}
