#include "launch/audit/verify/verifier.h"

#include <stdarg.h>
#include <stdio.h>

/* Sets `text` from the arguments after `format`. */
#define MESSAGE_FORMAT(text)                          \
    va_list arguments;                                \
    va_start(arguments, format);                      \
    vsnprintf(text, sizeof(text), format, arguments); \
    va_end(arguments)

enum { LONGEST_MESSAGE = 4096 };

void verifier_add_fault(Verifier *inspection, VerifyFault fault, const char *format, ...)
{
    if (inspection->fault_count++ >= MAX_LISTED_FAULTS)
        return;
    char text[LONGEST_MESSAGE];
    MESSAGE_FORMAT(text);
    fault.message = pool_format(inspection->pool, "%s", text);
    fault.file = pool_format(inspection->pool, "%s", fault.file);
    fault.key = fault.key ? pool_format(inspection->pool, "%s", fault.key) : NULL;
    fault.last_step = max_i64(fault.step, fault.last_step);
    POOL_APPEND(inspection->pool, inspection->faults, inspection->listed_faults, fault);
}

void verifier_add_note(Verifier *inspection, const char *format, ...)
{
    char text[LONGEST_MESSAGE];
    MESSAGE_FORMAT(text);
    const char *note = pool_format(inspection->pool, "%s", text);
    POOL_APPEND(inspection->pool, inspection->notes.items, inspection->notes.count, note);
}

void verifier_add_manifest_fault(Verifier *inspection, const RunCheckpoint *saved, const char *key, const char *format,
                                 ...)
{
    char text[LONGEST_MESSAGE];
    MESSAGE_FORMAT(text);
    Pool pool = {0};
    const char *path = path_join(&pool, saved->folder, CHECKPOINT_MANIFEST);
    verifier_add_fault(inspection, (VerifyFault){path, key, saved->step}, "%s%s",
                       key ? pool_format(&pool, "%s: %s ", path, key) : "", text);
    pool_free(&pool);
}
