/* Writes adapters as PEFT does, each beside the model that merging it would give. */
#pragma once

#include "tests/launch/support/test_server.h"

/* Enters a folder with lora.yaml, which trains an adapter of "base" into "run", and saves it at steps 2 and 4. That
 * base is a copy of the stored Llama. */
void adapter_suite_enter(void);
#define ADAPTER_SUITE(name) TestSuite(name, .init = adapter_suite_enter, .fini = suite_leave, .timeout = 600)

typedef struct {
    const char *base;    /* a folder with one model.safetensors */
    const char *folder;  /* the merged model is FOLDER-merged */
    const char *modules; /* the last words of their names, between spaces */
    const char *config;  /* more keys for adapter_config.json, with ' for ", or NULL */
    bool is_transposed;  /* the base stores its matrices as GPT-2 does */
    bool stacks_experts; /* "w2" becomes one adapter of the stack down_proj */
    bool saves_head;     /* the base ties its head, and the adapter has one of its own */
    bool is_old;         /* a pickle, whose names keep the adapter's own */
} TestAdapter;

/* It has rank 3 and alpha 5, and random values. */
void adapter_write(TestAdapter adapter);

/* Sets a key of a JSON file to a value that is written with ' for ". */
void json_file_set(const char *path, const char *key, const char *value);
