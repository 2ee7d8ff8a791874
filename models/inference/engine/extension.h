/* An engine extension lets a request bring its own inputs in place of token ids, and get hidden states back in place of
 * sampled tokens. Such requests share batches with ordinary ones.
 *
 * For each batch, the extension fills a few tables of 32-bit words on the driver. The engine sends them to every rank
 * and uploads them without knowing what they mean. The extension's forward hook then reads them on the device. */
#pragma once

#include "models/nn/hook.h"

/* What one request brings. An extension embeds this at the start of a struct of its own. */
typedef struct CustomInput CustomInput;

struct CustomInput {
    /* The first position whose hidden state is wanted. It lies within the prompt. */
    int64_t first_output_position;

    /* Receives the [hidden_size] output of the final norm, once for each position from that one on. The calls for a
     * prompt's positions may come on several threads at once. Returning false fails the request. */
    bool (*on_hidden_state)(CustomInput *input, int64_t position, const float *hidden_state);
};

enum { EXTENSION_TABLES = 3 };

typedef struct {
    bool has_row_per_token; /* otherwise it has at most one row for each sequence */
    int64_t columns;        /* in 32-bit words */
} ExtensionTableShape;

/* The tables of one batch, on the host. */
typedef struct {
    void *data[EXTENSION_TABLES];
    int32_t *rows; /* for each table, how many rows are filled */
} ExtensionTables;

/* The same tables on the device. The model's ForwardHook pointer can be cast to this. */
typedef struct {
    ForwardHook hook;
    Tensor tables[EXTENSION_TABLES];
} ExtensionHook;

typedef struct EngineExtension EngineExtension;

struct EngineExtension {
    ExtensionTableShape tables[EXTENSION_TABLES];

    /* The plan sets aside this much host memory for the tables of each batch. */
    int64_t host_bytes_per_token, host_bytes_per_sequence;

    /* Appends the rows for some positions of one request, which take the batch's rows from `first_row` on. A position
     * after the prompt is added only once the hidden state before it has been delivered. After a preemption, earlier
     * positions are added again. */
    void (*add_chunk)(const EngineExtension *extension, ExtensionTables tables, const CustomInput *input,
                      Range positions, int32_t first_row);

    /* The model calls it in every batch that has such a request. It must leave all other requests' rows alone. */
    ForwardHook hook;
};
