/* Collects faults and notes. */
#include "launch/audit/verify/verifier.h"

#include <stdarg.h>
#include <stdio.h>

/* Sets `text` from the arguments after `format`. */
#define MESSAGE_FORMAT(text)                          \
    va_list arguments;                                \
    va_start(arguments, format);                      \
    vsnprintf(text, sizeof(text), format, arguments); \
    va_end(arguments)

enum { MAX_MESSAGE_BYTES = 4096 };

void verifier_add_fault(Verifier *verifier, VerifyFault fault, const char *format, ...)
{
    verifier->fault_count++;
    if (verifier->fault_count > MAX_LISTED_FAULTS)
        return;
    char text[MAX_MESSAGE_BYTES];
    MESSAGE_FORMAT(text);
    fault.message = pool_format(verifier->pool, "%s", text);
    fault.file = pool_format(verifier->pool, "%s", fault.file);
    fault.key = fault.key ? pool_format(verifier->pool, "%s", fault.key) : NULL;
    fault.last_step = max_i64(fault.step, fault.last_step);
    POOL_APPEND(verifier->pool, verifier->faults, verifier->listed_faults, fault);
}

void verifier_add_note(Verifier *verifier, const char *format, ...)
{
    char text[MAX_MESSAGE_BYTES];
    MESSAGE_FORMAT(text);
    const char *note = pool_format(verifier->pool, "%s", text);
    POOL_APPEND(verifier->pool, verifier->notes.items, verifier->notes.count, note);
}

void verifier_add_manifest_fault(Verifier *verifier, const RunCheckpoint *checkpoint, const char *key,
                                 const char *format, ...)
{
    char text[MAX_MESSAGE_BYTES];
    MESSAGE_FORMAT(text);
    Pool pool = {0};
    const char *path = path_join(&pool, checkpoint->folder, CHECKPOINT_MANIFEST);
    verifier_add_fault(verifier, (VerifyFault){path, key, checkpoint->step}, "%s%s",
                       key ? pool_format(&pool, "%s: %s ", path, key) : "", text);
    pool_free(&pool);
}
