#include "data/paths.h"

#include <glob.h>
#include <string.h>

#include "core/json.h"

enum { MOST_FOLDER_DEPTH = 32 };

static bool depth_check(const char *path, int depth, Error *error)
{
    return depth < MOST_FOLDER_DEPTH ||
           FAIL_INPUT(error, "%s lies more than %d folders deep; does a link lead in a circle?", path,
                      MOST_FOLDER_DEPTH);
}

static bool path_expand(Pool *pool, const char *path, int depth, Names *files, Error *error)
{
    if (!path_is_folder(path)) {
        POOL_APPEND(pool, files->items, files->count, path);
        return true;
    }
    Names names = {0};
    bool ours = path_exists(path_join(pool, path, RESOLVED_RECIPE)) || path_exists(path_join(pool, path, CACHE_LOCK));
    bool ok = depth_check(path, depth, error) && (ours || folder_list(pool, path, &names, error));
    for (int i = 0; ok && i < names.count; i++)
        ok = path_expand(pool, path_join(pool, path, names.items[i]), depth + 1, files, error);
    return ok;
}

/* The recipe's own folder is a plain name, whatever characters it holds. */
static const char *glob_escape(Pool *pool, const char *folder)
{
    char *escaped = POOL_NEW(pool, char, 2 * (int64_t)strlen(folder) + 1);
    for (char *end = escaped; *folder; *end++ = *folder++)
        if (strchr("*?[\\~", *folder))
            *end++ = '\\';
    return escaped;
}

static const char *pattern_of(Pool *pool, const char *folder, const char *text)
{
    return path_from_user(pool, glob_escape(pool, folder), text);
}

static void matches_append(Pool *pool, const char *pattern, Names *matches)
{
    glob_t found = {0};
    bool any = glob(pattern, 0, NULL, &found) == 0;
    for (size_t i = 0; any && i < found.gl_pathc; i++)
        POOL_APPEND(pool, matches->items, matches->count, pool_format(pool, "%s", found.gl_pathv[i]));
    globfree(&found);
}

/* glob() lacks the double star, so it is tried as no folder, then one, and so on while there are folders that deep. */
static bool pattern_match(Pool *pool, const char *pattern, Names *matches, Error *error)
{
    const char *stars = strstr(pattern, "**/");
    if (!stars) {
        matches_append(pool, pattern, matches);
        return true;
    }
    const char *prefix = pool_text(pool, pattern, (size_t)(stars - pattern));
    for (int depth = 0;; depth++) {
        if (!pattern_match(pool, pool_format(pool, "%s%s", prefix, stars + strlen("**/")), matches, error))
            return false;
        Names deeper = {0};
        prefix = pool_format(pool, "%s*/", prefix);
        matches_append(pool, prefix, &deeper);
        if (!deeper.count)
            return true;
        if (!depth_check(deeper.items[0], depth, error))
            return false;
    }
}

static bool entry_expand(Pool *pool, const Node *entry, Names *files, Error *error)
{
    const char *path = path_from_user(pool, entry->folder, entry->text);
    if (path_exists(path))
        return path_expand(pool, path, 0, files, error);
    const char *pattern = pattern_of(pool, entry->folder, entry->text);
    Names matches = {0};
    if (!pattern_match(pool, pattern, &matches, error))
        return false;
    if (!matches.count && strpbrk(entry->text, "*?["))
        return FAIL_INPUT(error, "no file matches %s", path);
    if (!matches.count)
        return FAIL_INPUT(
            error, "%s does not exist%s", path,
            entry->folder[0] && entry->text[0] != '/' ? "; paths in a recipe are relative to the recipe's file" : "");

    /* A file may match both by itself and through a folder that matches. */
    Names found = {0};
    for (int i = 0; i < matches.count; i++)
        if (!path_expand(pool, matches.items[i], 0, &found, error))
            return false;
    names_sort(found);
    for (int i = 0; i < found.count; i++)
        if (i == 0 || strcmp(found.items[i - 1], found.items[i]) != 0)
            POOL_APPEND(pool, files->items, files->count, found.items[i]);
    return true;
}

bool paths_expand(Pool *pool, const Node *node, Names *files, Error *error)
{
    *files = (Names){0};
    bool is_list = node->kind == NODE_LIST;
    for (int i = 0; i < (is_list ? node->count : 1); i++) {
        const Node *entry = is_list ? node->children[i] : node;
        if (entry->kind != NODE_SCALAR || !entry->text[0])
            return FAIL_NODE(entry, error, "must be a file, a folder, a glob or a list of them");
        if (!entry_expand(pool, entry, files, error)) {
            node_blame(entry, error);
            return false;
        }
    }
    return files->count > 0 || FAIL_NODE(node, error, "holds no files");
}

Names paths_without(Pool *pool, Names files, Names others)
{
    Names resolved = {0};
    for (int i = 0; i < others.count; i++)
        POOL_APPEND(pool, resolved.items, resolved.count, path_resolve(pool, others.items[i]));
    names_sort(resolved);
    Names kept = {0};
    for (int i = 0; i < files.count; i++)
        if (!others.count || !names_search(resolved, path_resolve(pool, files.items[i])))
            POOL_APPEND(pool, kept.items, kept.count, files.items[i]);
    return kept;
}

json_t *paths_write(const Node *node)
{
    if (node->kind == NODE_LIST) {
        json_t *list = json_array();
        for (int i = 0; i < node->count; i++)
            json_array_append_new(list, paths_write(node->children[i]));
        return list;
    }
    Pool pool = {0};
    const char *folder = path_absolute(&pool, node->folder);
    const char *path = path_from_user(&pool, folder, node->text);
    json_t *value = json_text(path_exists(path) ? path : pattern_of(&pool, folder, node->text));
    pool_free(&pool);
    return value;
}
