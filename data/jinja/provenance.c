#include "data/jinja/provenance.h"

#include <stdlib.h>

#include "core/number.h"

static bool origin_equal(const Origin *a, const Origin *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

static Origin origin_stamp(const Jinja *jinja, Origin origin)
{
    if (jinja->place.iteration)
        origin.iteration = jinja->place.iteration;
    if (origin.kind == ORIGIN_TEMPLATE && jinja->place.message)
        origin.message = jinja->place.message;
    return origin;
}

static const Run *run_append(Jinja *jinja, const Run *last, const char *start, Origin origin)
{
    if (last && origin_equal(&last->origin, &origin))
        return last;
    Run *run = JINJA_NEW(jinja, Run, 1);
    *run = (Run){last ? start : NULL, origin, last};
    return run;
}

const Run *runs_of_origin(Jinja *jinja, Origin origin)
{
    return jinja->traces ? run_append(jinja, NULL, NULL, origin) : NULL;
}

static const Run *run_at(Jinja *jinja, const Run *run, const char *byte)
{
    for (; run && run->start && run->start > byte; run = run->previous)
        jinja_spend(jinja, 1);
    return run;
}

/* The spans of a string that is not empty, in order. Most have just one, which `single` then holds. */
static Span *string_spans(Jinja *jinja, Value string, Span *single, int64_t *count)
{
    const Run *last = run_at(jinja, string.runs, string.bytes + string.size - 1);
    *count = 1;
    for (const Run *run = last; run && run->start && run->start > string.bytes; run = run->previous)
        ++*count;
    Span *spans = *count == 1 ? single : JINJA_NEW(jinja, Span, *count);
    for (int64_t i = *count - 1, end = string.size; i >= 0; end = spans[i--].first) {
        spans[i] = (Span){i && last ? last->start - string.bytes : 0, end, last ? last->origin : (Origin){0}};
        last = last ? last->previous : NULL;
    }
    return spans;
}

const Run *runs_append(Jinja *jinja, const Run *last, Value string, const char *copy, bool stamps)
{
    if (!jinja->traces || string.kind != VALUE_STRING || !string.size)
        return last;
    Span single;
    int64_t count = 0;
    const Span *spans = string_spans(jinja, string, &single, &count);
    for (const Span *span = spans; span < spans + count; span++)
        last = run_append(jinja, last, copy + span->first, stamps ? origin_stamp(jinja, span->origin) : span->origin);
    return last;
}

const Run *runs_capture(Jinja *jinja, int64_t start, const char *copy)
{
    int64_t first = jinja->span_count;
    while (first > 0 && jinja->spans[first - 1].end > start)
        first--;
    const Run *last = NULL;
    for (int64_t i = first; i < jinja->span_count; i++)
        last = run_append(jinja, last, copy + max_i64(0, jinja->spans[i].first - start), jinja->spans[i].origin);
    if (first < jinja->span_count && jinja->spans[first].first < start)
        jinja->spans[first++].end = start;
    jinja->span_count = first;
    return last;
}

void spans_extend(Jinja *jinja, Origin origin, int64_t size)
{
    if (!jinja->traces || !size)
        return;
    origin = origin_stamp(jinja, origin);
    origin.generation = jinja->place.generation ? jinja->place.generation : origin.generation;
    if (jinja->span_count && origin_equal(&jinja->spans[jinja->span_count - 1].origin, &origin)) {
        jinja->spans[jinja->span_count - 1].end += size;
        return;
    }
    if (jinja->span_count == JINJA_MOST_SPANS)
        jinja_fail(jinja, "the template writes more than %s pieces of messages; shorten the conversation",
                   number_as_count(JINJA_MOST_SPANS).text);
    if (jinja->span_count == jinja->span_room) {
        jinja->span_room = 2 * jinja->span_room + 64;
        Span *larger = realloc(jinja->spans, (size_t)jinja->span_room * sizeof *larger);
        if (!larger)
            jinja_fail(jinja, "no memory is left for the template's output");
        jinja->spans = larger;
    }
    int64_t first = jinja->span_count ? jinja->spans[jinja->span_count - 1].end : 0;
    jinja->spans[jinja->span_count++] = (Span){first, first + size, origin};
}

void output_string(Jinja *jinja, Value string)
{
    Span single = {0, string.size};
    int64_t count = 1;
    const Span *spans = jinja->traces && string.size ? string_spans(jinja, string, &single, &count) : &single;
    Origin pen = jinja->pen;
    for (const Span *span = spans; span < spans + count; span++) {
        jinja->pen = span->origin;
        output_bytes(jinja, string.bytes + span->first, span->end - span->first);
    }
    jinja->pen = pen;
}

void pen_follow(Jinja *jinja, Value value, int64_t at)
{
    const Run *run = value.kind == VALUE_STRING ? run_at(jinja, value.runs, value.bytes + at) : value.runs;
    if (run)
        jinja->pen = run->origin;
}
