/* Atomic writes, limits on reading, and file descriptors. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/sha256.h"
#include "tests/support/suite.h"

SUITE(file);

Test(file, a_failed_write_leaves_the_old_content)
{
    static const char large[100000];
    text_put("kept", "old");
    signal(SIGXFSZ, SIG_IGN);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){sizeof large / 2, RLIM_INFINITY}), 0);
    cr_expect_not(file_write_atomic("kept", large, sizeof large, test_error()));
    cr_expect_str_eq(text_get("kept").bytes, "old");
    cr_expect_not(path_exists("kept.partial"));
}

Test(file, removing_a_folder_follows_no_link)
{
    text_put("precious/data", "x");
    text_put("doomed/inner/data", "x");
    cr_assert_eq(symlink("../precious", "doomed/link"), 0);
    ASSERT_OK(folder_remove("doomed", test_error()));
    cr_expect(!path_exists("doomed") && path_exists("precious/data"));
}

Test(file, replacing_a_file_spares_its_neighbours_and_widens_no_mode)
{
    struct stat status;
    text_put("kept", "old");
    text_put("kept.partial", "someone's");
    cr_assert_eq(chmod("kept", 0600), 0);
    ASSERT_OK(file_write_atomic("kept", "new", 3, test_error()));
    cr_expect_str_eq(text_get("kept").bytes, "new");
    cr_expect_str_eq(text_get("kept.partial").bytes, "someone's");
    cr_expect(stat("kept", &status) == 0 && (status.st_mode & 0777) == 0600);
}

Test(file, a_write_at_an_offset_is_whole_or_fails_and_the_pool_closes_the_descriptor)
{
    Pool pool = {0};
    text_put("file", "abcdef");
    int descriptor = descriptor_own(&pool, open("file", O_WRONLY));
    cr_expect(descriptor_write_at(descriptor, "XY", 2, 3));
    cr_expect_str_eq(text_get("file").bytes, "abcXYf");

    /* The limit cuts the first write short, and refuses the second. */
    static const char large[100000];
    signal(SIGXFSZ, SIG_IGN);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){sizeof large / 2, RLIM_INFINITY}), 0);
    cr_expect(!descriptor_write_at(descriptor, large, sizeof large, 0) && errno == EFBIG);

    pool_free(&pool);
    cr_expect_eq(fcntl(descriptor, F_GETFD), -1);
}

Test(file, an_endless_file_meets_the_limit)
{
    Text text;
    expect_refused(file_read(test_pool(), "/dev/zero", MIB, &text, test_error()), "larger than the limit of 1 MiB");
}

Test(file, digests_match_the_standards_example)
{
    Digest digest;
    text_put("abc", "abc");
    ASSERT_OK(sha256_of_file("abc", &digest, test_error()));
    cr_expect_str_eq(digest.hex, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}
