#include "launch/audit/poc_matrix/markdown.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"

/* Escapes Markdown, so that a server's messages and a model's name stay text. */
static void text_print(FILE *page, const char *text)
{
    for (const char *at = text; *at; at++) {
        if (strchr("\\`*_[]<>|&~#!", *at))
            fputc('\\', page);
        fputc(iscntrl((unsigned char)*at) ? ' ' : *at, page);
    }
}

/* Prints a scalar, or an object as "key value, key value". A null prints nothing. */
static void value_print(Pool *pool, FILE *page, json_t *value)
{
    const char *key = NULL;
    const char *separator = "";
    json_t *member = NULL;
    json_object_foreach (value, key, member) {
        if (json_is_null(member))
            continue;
        text_print(page, pool_format(pool, "%s%s ", separator, key));
        value_print(pool, page, member);
        separator = ", ";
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

static void nodes_print(Pool *pool, FILE *page, const json_t *matrix)
{
    static const struct {
        const char *key, *title;
    } rows[] = {
        {"model", "Model"},     {"hardware", "Hardware"},  {"device", "Device"},
        {"kernels", "Kernels"}, {"layout", "Layout"},      {"numerics", "Numerics"},
        {"source", "Source"},   {"build_sha256", "Build"}, {"codebook_sha256", "Codebook"},
    };
    fputs("\n| | Prover | Validator |\n|---|---|---|\n", page);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        fprintf(page, "| %s | ", rows[i].title);
        value_print(pool, page, json_object_get(json_object_get(matrix, "prover"), rows[i].key));
        fputs(" | ", page);
        value_print(pool, page, json_object_get(json_object_get(matrix, "validator"), rows[i].key));
        fputs(" |\n", page);
    }
}

static void summary_print(Pool *pool, FILE *page, const json_t *matrix)
{
    fputs("# Proof-of-compute matrix\n\nCells: ", page);
    value_print(pool, page, json_object_get(matrix, "cells"));
    fputs(". Cross means ", page);
    value_print(pool, page, json_object_get(matrix, "cross"));
    fputs(". Parameters: ", page);
    value_print(pool, page, json_object_get(matrix, "parameters"));
    fputs(".\n", page);
}

static void scenarios_print(Pool *pool, FILE *page, const json_t *matrix)
{
    size_t index = 0;
    json_t *row = NULL;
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
    fputs(" |\n", page);
}

static void limits_print(FILE *page, const json_t *limits)
{
    fputs("\n## Limits\n\n", page);
    for (size_t i = 0; i < json_array_size(limits); i++)
        fprintf(page, "- %s\n", json_string_value(json_array_get(limits, i)));
}

Text matrix_to_markdown(Pool *pool, json_t *matrix)
{
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);
    ASSERT(page);
    summary_print(pool, page, matrix);
    nodes_print(pool, page, matrix);
    scenarios_print(pool, page, matrix);
    limits_print(page, json_object_get(matrix, "limits"));
    ASSERT(fclose(page) == 0);
    pool_defer(pool, free, text);
    return (Text){text, (int64_t)size};
}
