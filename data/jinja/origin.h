/* Provenance: where each byte of a rendered chat comes from. The loss mask follows from this, so no text has to be
 * searched for. */
#pragma once

#include "core/base.h"

typedef enum {
    ORIGIN_TEMPLATE, /* the template's own text, the special tokens and the roles */
    ORIGIN_CONTENT,
    ORIGIN_REASONING,
    ORIGIN_TOOL_CALL_NAME,
    ORIGIN_TOOL_CALL_ARGUMENTS,
    ORIGIN_OTHER, /* any other input, such as the tools or a tool call's id */
} TextOriginKind;

/* All numbers count from 1, and 0 means none. */
typedef struct {
    TextOriginKind kind;
    int32_t message;    /* for the template's own text, the message that its loop had reached */
    int32_t tool_call;  /* which of the message's tool calls */
    int32_t iteration;  /* the iteration of the loop over the messages that wrote the bytes */
    int32_t generation; /* the {% generation %} block that wrote them */
} TextOrigin;

/* The bytes [first, end), which have one origin. */
typedef struct {
    int64_t first, end;
    TextOrigin origin;
} OriginSpan;
