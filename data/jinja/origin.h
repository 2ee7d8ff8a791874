/* Where the bytes of a rendering come from. A loss mask follows from this, so no text has to be searched for. */
#pragma once

#include "core/base.h"

typedef enum {
    ORIGIN_TEMPLATE, /* its own text, the special tokens and the roles */
    ORIGIN_CONTENT,
    ORIGIN_REASONING,
    ORIGIN_TOOL_CALL_NAME,
    ORIGIN_TOOL_CALL_ARGUMENTS,
    ORIGIN_OTHER, /* any other input, such as the tools or a call's id */
} TextOriginKind;

/* All numbers count from 1, and 0 is none. */
typedef struct {
    TextOriginKind kind;
    int32_t message;    /* for the template's own text, the one that its loop had reached */
    int32_t tool_call;  /* among those of the message */
    int32_t iteration;  /* of the loop over the messages, in which the bytes were written */
    int32_t generation; /* the {% generation %} block that they were written in */
} TextOrigin;

/* Bytes of one origin. */
typedef struct {
    int64_t first, end;
    TextOrigin origin;
} OriginSpan;
