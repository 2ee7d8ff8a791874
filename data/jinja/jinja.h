/* A sandboxed Jinja interpreter for chat templates. parser/ turns a template into a syntax tree, runtime/ executes
 * that, values/ has Python's values, and builtins/ the operators, filters, tests, methods and global functions. This
 * header has the state of one parse or render, and its limits. All work is counted in steps and all memory belongs to
 * one pool, so a failure anywhere can longjmp back to jinja_try, and no function returns an error. */
#pragma once

#include <setjmp.h>
#include <time.h>

#include "core/io/file.h"
#include "data/jinja/origin.h"

enum {
    JINJA_MAX_SOURCE = 1 * MIB,
    JINJA_MAX_NESTING = 100, /* for blocks and brackets in the source */
    JINJA_MAX_DEPTH = 2000,  /* for statements, expressions, calls and values at run time */
    JINJA_MAX_STEPS = 1000 * 1000 * 1000,
    JINJA_MAX_MEMORY = 512 * MIB,
    JINJA_MAX_OUTPUT = 64 * MIB,
    JINJA_MAX_SPANS = 4000000,
    JINJA_MAX_RANGE = 100000, /* as in Jinja2's sandbox */
    BYTES_PER_STEP = 16,      /* copying, comparing or searching so many bytes counts as a step */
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

    Text output; /* not NUL-terminated; new strings are built at its end too */
    int64_t output_capacity;
    LoopControl loop_control;
    int64_t steps;
    int64_t memory;
    int64_t escapes; /* how often new memory was stored where it outlives its statement; see jinja_reclaim */
    int depth;
    bool has_generation; /* the parser has met a {% generation %} tag */

    bool tracks_origins; /* whether the remaining members are kept; see runtime/provenance.h */
    OriginSpan *spans;
    int64_t span_count, span_capacity;
    TextOrigin output_origin; /* the origin of what output_bytes writes next */
    TextOrigin position;      /* the current message, iteration and generation block */
    int32_t last_serial;      /* the last number that an iteration or a generation was given */
} Jinja;

/* Runs `work`, and returns false if that calls jinja_fail. */
MUST_CHECK bool jinja_try(Jinja *jinja, void (*work)(Jinja *jinja, void *task), void *task);

/* Sets an input error of the form "template:line: message", and jumps back to jinja_try. */
__attribute__((noreturn)) PRINTF_LIKE(2) void jinja_fail(Jinja *jinja, const char *format, ...);

/* Counts work against the limit of steps. */
void jinja_count_steps(Jinja *jinja, int64_t steps);

/* Every recursive function runs between these two. */
void jinja_enter(Jinja *jinja);
void jinja_leave(Jinja *jinja);

/* Returns zeroed memory, which counts against the limits of memory and steps. */
__attribute__((returns_nonnull)) void *jinja_alloc(Jinja *jinja, int64_t count, size_t size);

#define JINJA_NEW(jinja, Type, count) ((Type *)jinja_alloc(jinja, count, sizeof(Type)))

typedef struct {
    Pool pool;
    int64_t memory;
    int64_t escapes;
} JinjaMemoryMark;

JinjaMemoryMark jinja_mark(const Jinja *jinja);

/* Frees what was allocated since the mark, unless something escaped. This keeps long loops in constant memory. */
void jinja_reclaim(Jinja *jinja, JinjaMemoryMark mark);

void output_bytes(Jinja *jinja, const char *bytes, int64_t size);
void output_text(Jinja *jinja, const char *text);

/* This is for numbers and escapes. The result must be under 512 bytes. */
PRINTF_LIKE(2) void output_format(Jinja *jinja, const char *format, ...);
