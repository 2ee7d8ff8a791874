#include "launch/audit/poc_matrix/markdown.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"

/* A server's words and a model's name must stay text. */
static void text_print(FILE *page, const char *text)
{
    for (const char *at = text; *at; at++) {
        if (strchr("\\`*_[]<>|&~#!", *at))
            fputc('\\', page);
        fputc(iscntrl((unsigned char)*at) ? ' ' : *at, page);
    }
}

static void value_print(Pool *pool, FILE *page, json_t *value)
{
    const char *key = NULL;
    const char *joint = "";
    json_t *member = NULL;
    json_object_foreach (value, key, member) {
        if (json_is_null(member))
            continue;
        text_print(page, pool_format(pool, "%s%s ", joint, key));
        value_print(pool, page, member);
        joint = ", ";
    }
    if (value && !json_is_object(value) && !json_is_null(value))
        text_print(page, json_is_string(value) ? json_string_value(value) : json_format(pool, value, JSON_ENCODE_ANY));
}

static void cell_print(Pool *pool, FILE *page, const json_t *cell)
{
    long long artifacts = json_integer_value(json_object_get(cell, "artifacts"));
    long long answers = json_integer_value(json_object_get(cell, "answers"));
    json_t *reason = json_object_get(cell, "reason");
    fprintf(page, " %s", json_string_value(json_object_get(cell, "result")));
    if (json_is_string(reason)) {
        fputs(": ", page);
        value_print(pool, page, reason);
    }
    if (artifacts)
        fprintf(page, "; %lld artifacts, distance %.3g", artifacts,
                json_number_value(json_object_get(cell, "max_distance")));
    if (answers)
        fprintf(page, "; %lld answers", answers);
    fputs(" |", page);
}

static void members_print(Pool *pool, FILE *page, const json_t *matrix)
{
    static const char *const rows[][2] = {
        {"model", "Model"},     {"hardware", "Hardware"},  {"device", "Device"},
        {"kernels", "Kernels"}, {"layout", "Layout"},      {"numerics", "Numerics"},
        {"source", "Source"},   {"build_sha256", "Build"}, {"codebook_sha256", "Codebook"},
    };
    fputs("\n| | Prover | Validator |\n|---|---|---|\n", page);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        fprintf(page, "| %s | ", rows[i][1]);
        value_print(pool, page, json_object_get(json_object_get(matrix, "prover"), rows[i][0]));
        fputs(" | ", page);
        value_print(pool, page, json_object_get(json_object_get(matrix, "validator"), rows[i][0]));
        fputs(" |\n", page);
    }
}

Text matrix_to_markdown(Pool *pool, json_t *matrix)
{
    char *text = NULL;
    size_t size = 0;
    size_t index = 0;
    json_t *row = NULL;
    FILE *page = open_memstream(&text, &size);
    ASSERT(page);
    fputs("# Proof-of-compute matrix\n\nCells: ", page);
    value_print(pool, page, json_object_get(matrix, "cells"));
    fputs(". Cross means ", page);
    value_print(pool, page, json_object_get(matrix, "cross"));
    fputs(". Parameters: ", page);
    value_print(pool, page, json_object_get(matrix, "parameters"));
    fputs(".\n", page);
    members_print(pool, page, matrix);
    fputs("\nP is the prefill scheme, D the decode scheme, and I inference.\n\n"
          "| # | Scenario | Self | Cross |\n|---|---|---|---|\n",
          page);
    json_array_foreach (json_object_get(matrix, "scenarios"), index, row) {
        fprintf(page, "| %zu | %s |", index + 1, json_string_value(json_object_get(row, "scenario")));
        cell_print(pool, page, json_object_get(row, "self"));
        cell_print(pool, page, json_object_get(row, "cross"));
        fputc('\n', page);
    }
    fputs("| | The node image boots and serves |", page);
    cell_print(pool, page, json_object_get(matrix, "image"));
    fputs(" |\n\n## Limits\n\n", page);
    json_array_foreach (json_object_get(matrix, "limits"), index, row)
        fprintf(page, "- %s\n", json_string_value(row));
    ASSERT(fclose(page) == 0);
    pool_defer(pool, free, text);
    return (Text){text, (int64_t)size};
}
