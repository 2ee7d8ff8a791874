/* The state of one compiling or rendering, and its limits. All work is counted in steps and all memory belongs to one
 * pool, so a failure anywhere can jump straight back to jinja_try, and no function here returns an error. */
#pragma once

#include <setjmp.h>
#include <time.h>

#include "core/io/file.h"
#include "data/jinja/origin.h"

enum {
    JINJA_MAX_SOURCE = 1 * MIB,
    JINJA_MAX_NESTING = 100, /* of blocks and brackets, as written */
    JINJA_MAX_DEPTH = 2000,  /* of statements, expressions, calls and values, as run */
    JINJA_MAX_STEPS = 1000 * 1000 * 1000,
    JINJA_MAX_MEMORY = 512 * MIB,
    JINJA_MAX_OUTPUT = 64 * MIB,
    JINJA_MAX_SPANS = 4000000,
    JINJA_MAX_RANGE = 100000, /* as in Jinja2's sandbox */
    BYTES_PER_STEP = 16,      /* when copied, compared or searched */
};

typedef enum {
    LOOP_PROCEED,
    LOOP_CONTINUE,
    LOOP_BREAK,
} LoopControl;

typedef struct {
    Pool *pool;
    Error *error;
    time_t now;
    int64_t max_steps;

    const char *template_name; /* these three say where a failure arose */
    int line;
    const char *operation;
    jmp_buf failure;

    Text output; /* not terminated; strings are built at its end too */
    int64_t output_capacity;
    LoopControl loop_control;
    int64_t steps;
    int64_t memory;
    int64_t escapes; /* how often new memory was stored where it outlives its statement */
    int depth;
    bool has_generation; /* the parser met that tag */

    bool tracks_origins; /* the origins of the output, for which the rest is */
    OriginSpan *spans;
    int64_t span_count, span_capacity;
    TextOrigin output_origin; /* of what output_bytes writes */
    TextOrigin position;      /* the message, iteration and generation under way */
    int32_t last_serial;      /* the last number that an iteration or a generation was given */
} Jinja;

MUST_CHECK bool jinja_try(Jinja *jinja, void (*work)(Jinja *jinja, void *task), void *task);

/* Bad input, as "origin:line: message". */
__attribute__((noreturn)) PRINTF_LIKE(2) void jinja_fail(Jinja *jinja, const char *format, ...);

void jinja_count_steps(Jinja *jinja, int64_t steps);

/* Every recursive function runs between these two. */
void jinja_enter(Jinja *jinja);
void jinja_leave(Jinja *jinja);

__attribute__((returns_nonnull)) void *jinja_alloc(Jinja *jinja, int64_t count, size_t size);

#define JINJA_NEW(jinja, Type, count) ((Type *)jinja_alloc(jinja, count, sizeof(Type)))

typedef struct {
    Pool pool;
    int64_t memory;
    int64_t escapes;
} JinjaMemoryMark;

JinjaMemoryMark jinja_mark(const Jinja *jinja);

/* Frees what was taken since the mark, unless something escaped. This keeps long loops in constant memory. */
void jinja_reclaim(Jinja *jinja, JinjaMemoryMark mark);

void output_bytes(Jinja *jinja, const char *bytes, int64_t size);
void output_text(Jinja *jinja, const char *text);

/* For numbers and escapes, of less than 512 bytes. */
PRINTF_LIKE(2) void output_format(Jinja *jinja, const char *format, ...);
