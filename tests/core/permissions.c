/* Who may read what is derived from a file. */
#include "core/io/permissions.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/support/suite.h"

SUITE(permissions);

static PermissionLevel level_of(const char *first, const char *second, const char *destination)
{
    return permissions_inherit((StringList){(const char *[]){first, second}, second ? 2 : 1}, destination).level;
}

Test(permissions, a_copy_inherits_the_strictest_of_its_sources_and_of_folders_that_do_not_hold_it)
{
    static const struct {
        mode_t folder, file;
        PermissionLevel outside, inside; /* for a copy outside that folder, and inside it */
    } cases[] = {
        {.folder = 0755, .file = 0644, .outside = READABLE_BY_ALL, .inside = READABLE_BY_ALL},
        {.folder = 0711, .file = 0444, .outside = READABLE_BY_ALL, .inside = READABLE_BY_ALL},
        {.folder = 0755, .file = 0600, .outside = READABLE_BY_OWNER, .inside = READABLE_BY_OWNER},
        {.folder = 0755, .file = 0604, .outside = READABLE_BY_OWNER, .inside = READABLE_BY_OWNER},
        {.folder = 0755, .file = 0660, .outside = READABLE_BY_GROUP, .inside = READABLE_BY_GROUP},
        {.folder = 0750, .file = 0644, .outside = READABLE_BY_GROUP, .inside = READABLE_BY_ALL},
        {.folder = 0700, .file = 0640, .outside = READABLE_BY_OWNER, .inside = READABLE_BY_GROUP},
    };
    umask(022);
    text_put("d/e/a", "");
    text_put("public", "");
    cr_assert_eq(symlink("d/e/a", "link"), 0);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        cr_assert(chmod("d", cases[i].folder) == 0 && chmod("d/e/a", cases[i].file) == 0);
        cr_expect_eq(level_of("public", "d/e/a", "d-cache"), cases[i].outside, "case %d", i);
        cr_expect_eq(level_of("public", "link", "cache"), cases[i].outside, "case %d", i);
        cr_expect_eq(level_of("d/e/a", "missing", "d/cache"), cases[i].inside, "case %d", i);
    }
    cr_expect_eq(permissions_intersect((Permissions){READABLE_BY_GROUP, 1}, (Permissions){READABLE_BY_GROUP, 2}).level,
                 READABLE_BY_OWNER);
}

/* As after `setfacl -m u:12345:r` on a file of mode 0600, which then shows 0640. */
Test(permissions, the_mask_of_an_acl_is_no_grant_to_the_group)
{
    const struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } acl = {
        {POSIX_ACL_XATTR_VERSION},
        {{ACL_USER_OBJ, ACL_READ}, {ACL_USER, ACL_READ, 12345}, {ACL_GROUP_OBJ}, {ACL_MASK, ACL_READ}, {ACL_OTHER}}};
    text_put("a", "");
    if (setxattr("a", "system.posix_acl_access", &acl, sizeof acl, 0) != 0)
        cr_skip_test("this file system has no ACLs");
    struct stat status;
    cr_assert(stat("a", &status) == 0 && status.st_mode & S_IRGRP);
    cr_expect_eq(level_of("a", NULL, "copy"), READABLE_BY_OWNER);
}
