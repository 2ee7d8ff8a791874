/* Counting and dividing cores, on machines that hwloc simulates. */
#include "parallel/cpu_topology.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/support/suite.h"

SUITE(cpu_topology);

/* As Linux numbers them, CPU n and CPU n + 4 are the two hardware threads of core n. */
#define TWO_SOCKETS_OF_TWO_CORES "package:2 core:2 pu:2(indexes=0,4,1,5,2,6,3,7)"

static CpuTopology topology_of(const char *description)
{
    setenv("HWLOC_SYNTHETIC", description, true);
    CpuTopology topology;
    cpu_topology_load(&topology);
    return topology;
}

/* `digits` has one digit for each CPU. */
static cpu_set_t cpus_of(const char *digits)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (; *digits; digits++)
        CPU_SET((size_t)(*digits - '0'), &cpus);
    return cpus;
}

static int cores_count(const CpuTopology *topology, const char *digits)
{
    cpu_set_t cpus = cpus_of(digits);
    return cpu_topology_count_cores(topology, &cpus);
}

static void expect_part(const CpuTopology *topology, const char *allowed, int ranks, int rank, const char *expected)
{
    cpu_set_t allowed_cpus = cpus_of(allowed);
    cpu_set_t expected_cpus = cpus_of(expected);
    cpu_set_t part = cpu_topology_split(topology, &allowed_cpus, ranks, rank);
    cr_expect(CPU_EQUAL(&part, &expected_cpus), "rank %d of %d on CPUs %s", rank, ranks, allowed);
}

Test(cpu_topology, the_hardware_threads_of_a_core_count_once)
{
    CpuTopology topology = topology_of(TWO_SOCKETS_OF_TWO_CORES);
    cr_expect_eq(cores_count(&topology, "01234567"), 4);
    cr_expect_eq(cores_count(&topology, "04"), 1);
    cr_expect_eq(cores_count(&topology, "05"), 2);
}

Test(cpu_topology, a_cpu_that_hwloc_does_not_know_is_a_core_of_its_own)
{
    CpuTopology topology = topology_of(TWO_SOCKETS_OF_TWO_CORES);
    cr_expect_eq(cores_count(&topology, "0489"), 3);
}

Test(cpu_topology, ranks_get_whole_cores_of_the_allowed_cpus_or_share_them_all)
{
    CpuTopology topology = topology_of(TWO_SOCKETS_OF_TWO_CORES);
    expect_part(&topology, "01234567", 2, 0, "0145");
    expect_part(&topology, "01234567", 2, 1, "2367");
    expect_part(&topology, "357", 2, 0, "5");
    expect_part(&topology, "357", 2, 1, "37");
    expect_part(&topology, "357", 3, 2, "357");
}

Test(cpu_topology, a_rank_stays_on_one_socket_where_the_sockets_cpus_alternate)
{
    CpuTopology topology = topology_of("package:2 core:2 pu:1(indexes=0,2,1,3)");
    expect_part(&topology, "0123", 2, 0, "02");
    expect_part(&topology, "0123", 2, 1, "13");
}

Test(cpu_topology, loading_leaves_the_plugin_path_as_it_was_for_mpi)
{
    unsetenv("HWLOC_PLUGINS_PATH");
    topology_of(TWO_SOCKETS_OF_TWO_CORES);
    cr_expect_null(getenv("HWLOC_PLUGINS_PATH"));
    setenv("HWLOC_PLUGINS_PATH", "chosen", true);
    topology_of(TWO_SOCKETS_OF_TWO_CORES);
    cr_expect_str_eq(getenv("HWLOC_PLUGINS_PATH"), "chosen");
}

Test(cpu_topology, without_sysfs_each_cpu_is_a_core_and_nothing_is_printed)
{
    unsetenv("HWLOC_HIDE_ERRORS");
    setenv("HWLOC_FSROOT", ".", true); /* the test's own folder, which has no sys/ */
    cr_assert_not_null(freopen("stderr.txt", "w", stderr));
    CpuTopology topology;
    cpu_topology_load(&topology);
    fflush(stderr);
    cr_expect_str_eq(text_get("stderr.txt").bytes, "");
    cr_expect_eq(cores_count(&topology, "014"), 3);
    cr_expect_null(getenv("HWLOC_HIDE_ERRORS"));
}
