#include "launch/audit/poc_matrix/report.h"

#include <string.h>

#include "core/config/json.h"

json_int_t matrix_count_cells(const json_t *rows, const char *result)
{
    static const char *const columns[] = {"self", "cross"};
    json_int_t count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        for (int column = 0; column < COUNT_OF(columns); column++) {
            const json_t *cell = json_object_get(json_array_get(rows, i), columns[column]);
            if (strcmp(json_string_value(json_object_get(cell, "result")), result) == 0)
                count++;
        }
    }
    return count;
}

/* Says how the validator differs from the prover, which is what the cross column tests. */
static const char *cross_description(const MatrixSetup *setup)
{
    if (!setup->validator)
        return "nothing, as there is no validator";
    if (nodes_differ(setup->prover, setup->validator, "hardware"))
        return "another device";
    bool other_kernels = nodes_differ(setup->prover, setup->validator, "kernels");
    bool other_layout = nodes_differ(setup->prover, setup->validator, "layout");
    if (other_kernels && other_layout)
        return "other kernels and another layout, on the same kind of device";
    if (other_kernels)
        return "other kernels, on the same kind of device";
    if (other_layout)
        return "another layout, on the same kind of device";
    return "a second server alone, on the same kind of device";
}

static json_t *limits_json(const MatrixSetup *setup, bool has_memory_budget)
{
    bool has_network_codebook = json_is_true(json_object_get(setup->prover->info, "codebook_is_the_networks"));
    bool has_same_hardware = setup->validator && !nodes_differ(setup->prover, setup->validator, "hardware");
    const struct {
        bool applies;
        const char *text;
    } limits[] = {
        {true, "Both sides are MINX. Interoperation with Gonka's live network has not been tested."},
        {true, "A sample of each phase's artifacts is validated, and must be equal to the bit."},
        {!has_network_codebook, "The codebook is not the file that the network has frozen."},
        {has_same_hardware, "No second kind of device took part."},
        {!has_memory_budget, "Memory is judged only on a server that has a --memory-budget."},
        {true, "Of a server with several ranks, only the first one's memory is seen."},
    };
    json_t *list = json_array();
    for (int i = 0; i < COUNT_OF(limits); i++)
        if (limits[i].applies)
            json_array_append_new(list, json_string(limits[i].text));
    return list;
}

/* A server that names a container image has booted from it, and has by now responded. */
static json_t *image_cell(const MatrixSetup *setup)
{
    if (json_is_string(json_object_get(setup->prover->info, "image")))
        return json_pack("{s:s}", "result", "pass");
    return json_pack("{s:s,s:s}", "result", "skipped", "reason", "the prover does not run from the node image");
}

json_t *matrix_report(Pool *pool, const MatrixSetup *setup, json_t *rows, bool has_memory_budget)
{
    json_t *cells = json_pack("{s:I,s:I,s:I}", "passed", matrix_count_cells(rows, "pass"), "failed",
                              matrix_count_cells(rows, "fail"), "skipped", matrix_count_cells(rows, "skipped"));
    json_t *parameters = json_pack("{s:I,s:I,s:I}", "seq_len", (json_int_t)setup->seq_len, "max_tokens",
                                   (json_int_t)setup->max_tokens, "nonces", (json_int_t)setup->nonces);
    json_t *matrix = json_own(pool, json_object());
    json_object_set_new(matrix, "cells", cells);
    json_object_set_new(matrix, "cross", json_string(cross_description(setup)));
    json_object_set(matrix, "prover", setup->prover->info);
    json_object_set(matrix, "validator", setup->validator ? setup->validator->info : json_null());
    json_object_set_new(matrix, "parameters", parameters);
    json_object_set_new(matrix, "scenarios", rows);
    json_object_set_new(matrix, "image", image_cell(setup));
    json_object_set_new(matrix, "limits", limits_json(setup, has_memory_budget));
    return matrix;
}
