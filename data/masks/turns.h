/* Where the assistant's turns lie in a rendering. That follows from the origins of its bytes, and only the template's
 * own text is ever looked at, so nothing that a message spells can move a turn. */
#pragma once

#include "data/messages.h"

/* Offsets in the rendering. A template may write a turn in several such stretches, around the results of its calls. */
typedef struct {
    int64_t message;
    int64_t first;
    int64_t written; /* the end of what the message holds; the template's closing follows */
    int64_t end;
    bool has_end_token; /* it ends with a special token */
} Turn;

typedef struct {
    Turn *items; /* in the order of the text */
    int64_t count;
} Turns;

/* From where a model would begin to write to the token with which it would stop. `traced` is the chat's rendering. */
Turns turns_find(Pool *pool, const ChatDialect *dialect, const Chat *chat, const TracedText *traced);

/* The template's {% generation %} blocks instead. */
Turns turns_of_generation(Pool *pool, const Chat *chat, const TracedText *traced);
