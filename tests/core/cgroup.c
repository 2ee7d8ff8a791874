/* Limits from made-up cgroup trees, laid out as the kernel's documentation describes them. */
#include "core/system/cgroup.h"

#include "core/math/rng.h"
#include "tests/support/suite.h"

SUITE(cgroup);

#define UNLIMITED "9223372036854771712\n"
#define UNIFIED "30 25 0:26 / unified rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

Test(cgroup, slurms_limits_in_version_1_are_on_the_job_above_the_task)
{
    text_put("self/cgroup", "7:cpuset:/other\n5:memory:/slurm/job_7/task_0\n3:cpu,cpuacct:/slurm/job_7\n0::/\n");
    text_put("self/mountinfo", UNIFIED "31 25 0:27 / memory rw shared:5 - cgroup cgroup rw,memory\n"
                                       "32 25 0:28 / cpuset rw - cgroup cgroup rw,cpuset\n"
                                       "33 25 0:29 / cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n");
    text_put("memory/memory.limit_in_bytes", UNLIMITED);
    text_put("memory/slurm/job_7/task_0/memory.limit_in_bytes", UNLIMITED);
    text_put("memory/slurm/job_7/memory.limit_in_bytes", "8000\n");
    text_put("memory/slurm/job_8/memory.limit_in_bytes", "10\n");
    cr_expect_eq(cgroup_memory_available("self"), 8000);
    text_put("memory/slurm/job_7/memory.usage_in_bytes", "7000\n");
    text_put("memory/slurm/job_7/memory.stat", "active_file 1\ntotal_inactive_file 4000\ntotal_active_file 500\n");
    cr_expect_eq(cgroup_memory_available("self"), 5500);

    text_put("cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us", "-1\n");
    text_put("cpu,cpuacct/slurm/job_7/cpu.cfs_period_us", "100000\n");
    cr_expect_eq(cgroup_cpu_quota("self"), INT64_MAX);
    text_put("cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us", "250000\n");
    cr_expect_eq(cgroup_cpu_quota("self"), 3);
}

Test(cgroup, a_container_sees_its_mounted_group_and_the_limit_of_those_above)
{
    text_put("self/cgroup", "5:memory:/a\\x2db.slice/inner\n");
    text_put("self/mountinfo", "31 25 0:27 /a\\134x2db.slice my\\040groups ro - cgroup cgroup rw,memory\n"
                               "32 25 0:27 /a another ro - cgroup cgroup rw,memory\n");
    text_put("another/memory.limit_in_bytes", "10\n");
    text_put("my groups/inner/memory.limit_in_bytes", "900\n");
    cr_expect_eq(cgroup_memory_available("self"), 900);
    text_put("my groups/memory.stat", "cache 0\nhierarchical_memory_limit 600\n");
    cr_expect_eq(cgroup_memory_available("self"), 600);
}

Test(cgroup, the_tightest_level_of_version_2_decides)
{
    static const char *const levels[] = {"unified", "unified/a", "unified/a/b:c", "unified/a/b:c/d"};
    Pool *pool = test_pool();
    text_put("self/cgroup", "0::/a/b:c/d\n");
    text_put("self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" UNIFIED);
    Rng rng = rng_create("levels", 1);
    for (int round = 0; round < 16; round++) {
        int tightest = round % COUNT_OF(levels);
        long long available = rng_integer(&rng, 0, 999);
        for (int i = 0; i < COUNT_OF(levels); i++) {
            long long used = rng_integer(&rng, 0, 5000);
            bool throttles = rng_one_in(&rng, 2);
            text_put(path_join(pool, levels[i], throttles ? "memory.max" : "memory.high"), "max\n");
            text_put(path_join(pool, levels[i], throttles ? "memory.high" : "memory.max"),
                     pool_format(pool, "%lld\n", used + (i == tightest ? available : 1000)));
            /* The 321 bytes that memory.stat lists are reclaimable, and so count as free. */
            text_put(path_join(pool, levels[i], "memory.current"), pool_format(pool, "%lld\n", used + 321));
            text_put(path_join(pool, levels[i], "memory.stat"),
                     "inactive_file 300\nactive_file 20\nslab_reclaimable 1\n");
            text_put(path_join(pool, levels[i], "cpu.max"), i == tightest ? "150000 100000\n" : "max 100000\n");
        }
        cr_expect_eq(cgroup_memory_available("self"), available, "round %d", round);
        cr_expect_eq(cgroup_cpu_quota("self"), 2);
    }
}

Test(cgroup, missing_and_odd_files_set_no_limit)
{
    cr_expect_eq(cgroup_memory_available("self"), INT64_MAX);
    text_put("self/cgroup", "\nodd\n1:\n0::/gone\n");
    text_put("self/mountinfo", "\n - \n1 - cgroup2 a b\n1 2 3 4 5 - cgroup2\n" UNIFIED);
    text_put("unified/cpu.max", "100 0\n");
    cr_expect_eq(cgroup_memory_available("self"), INT64_MAX);
    cr_expect_eq(cgroup_cpu_quota("self"), INT64_MAX);
}
