#include "data/paths.h"

#include <glob.h>
#include <string.h>

#include "core/json.h"

enum { MOST_FOLDER_DEPTH = 32 };

static bool path_expand(Pool *pool, const char *path, int depth, Names *files, Error *error)
{
    if (!path_is_folder(path)) {
        POOL_APPEND(pool, files->items, files->count, path);
        return true;
    }
    if (depth == MOST_FOLDER_DEPTH)
        return FAIL_INPUT(error, "%s lies more than %d folders deep; does a link lead in a circle?", path,
                          MOST_FOLDER_DEPTH);
    Names names;
    bool ok = folder_list(pool, path, &names, error);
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
    return strncmp(text, "~/", 2) == 0 ? text : path_join(pool, glob_escape(pool, folder), text);
}

static bool entry_expand(Pool *pool, const Node *entry, Names *files, Error *error)
{
    const char *path = path_join(pool, entry->folder, entry->text);
    if (path_exists(path))
        return path_expand(pool, path, 0, files, error);

    glob_t found = {0};
    bool ok = glob(pattern_of(pool, entry->folder, entry->text), GLOB_TILDE, NULL, &found) == 0;
    if (!ok && strpbrk(entry->text, "*?["))
        error_set(error, ERROR_INPUT, "no file matches %s", path);
    else if (!ok)
        error_set(error, ERROR_INPUT, "%s does not exist%s", path,
                  entry->folder[0] && entry->text[0] != '/' ? "; paths in a recipe are relative to the recipe's file"
                                                            : "");
    for (size_t i = 0; ok && i < found.gl_pathc; i++)
        ok = path_expand(pool, pool_format(pool, "%s", found.gl_pathv[i]), 0, files, error);
    globfree(&found);
    return ok;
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
    const char *path = path_join(&pool, folder, node->text);
    json_t *value = json_text(path_exists(path) ? path : pattern_of(&pool, folder, node->text));
    pool_free(&pool);
    return value;
}
