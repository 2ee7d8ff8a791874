/* Locking a folder, within one process. */
#include <stdio.h>
#include <unistd.h>

#include "core/io/folder_lock.h"
#include "tests/support/suite.h"

SUITE(folder_lock);

static bool lock_acquire(Pool *pool, FolderLock *lock)
{
    return folder_create("run", test_error()) && folder_lock(pool, &(Log){0}, "run", lock, test_error());
}

Test(folder_lock, the_lock_lasts_as_long_as_its_holder)
{
    Pool holder = {0}, second = {0};
    FolderLock lock;
    ASSERT_OK(lock_acquire(&holder, &lock));
    expect_refused(lock_acquire(&second, &lock), "another job is using run");
    pool_free(&holder);
    ASSERT_OK(lock_acquire(&second, &lock));
    pool_free(&second);
}

Test(folder_lock, paths_and_messages_follow_a_renamed_folder)
{
    Pool holder = {0};
    FolderLock lock;
    ASSERT_OK(lock_acquire(&holder, &lock));
    const char *file = path_join(&holder, lock.path, "file");
    cr_expect_str_eq(folder_lock_rewrite_paths(&holder, &lock, pool_format(&holder, "%s or %s", file, file)),
                     "run/file or run/file");
    cr_assert_eq(rename("run", "old"), 0);
    ASSERT_OK(file_write_atomic(file, "x", 1, test_error()));
    cr_expect(path_exists("old/file"));
    cr_expect_str_eq(folder_lock_rewrite_paths(&holder, &lock, file), path_resolve(&holder, "old/file"));
    pool_free(&holder);
}

Test(folder_lock, a_lost_lease_is_written_again_and_anothers_is_respected)
{
    Pool holder = {0};
    FolderLock lock, joined;
    ASSERT_OK(lock_acquire(&holder, &lock));
    cr_assert_eq(unlink("run/" LEASE_FILE), 0);
    ASSERT_OK(folder_lock_check(&lock, test_error()));
    ASSERT_OK(folder_lock_join(&holder, "run", &lock.lease, &joined, test_error()));
    expect_refused(folder_lock_join(&holder, "other", &lock.lease, &joined, test_error()), "must share the output");
    text_put("run/" LEASE_FILE, "another");
    cr_expect_not(folder_lock_check(&lock, test_error()));
    EXPECT_CONTAINS(test_error()->message, "another job has taken over");
    pool_free(&holder);
    cr_expect_str_eq(text_get("run/" LEASE_FILE).bytes, "another");
}
