#include "models/weights/checkpoint/metrics_lines.h"

#include <math.h>
#include <stdlib.h>

double metrics_line_number(const json_t *line, const char *key)
{
    const json_t *value = json_object_get(line, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

int64_t metrics_line_step(const json_t *line)
{
    return json_integer_value(json_object_get(line, "step"));
}

bool metrics_line_next(FILE *file, int64_t last_step, json_t **line)
{
    char *text = NULL;
    size_t capacity = 0;
    do {
        json_decref(*line);
        *line = NULL;
        ssize_t size = getline(&text, &capacity, file);
        if (size <= 0 || text[size - 1] != '\n')
            break;
        *line = json_loads(text, 0, NULL);
    } while (metrics_line_step(*line) < 1);
    free(text);
    if (metrics_line_step(*line) > last_step) {
        json_decref(*line);
        *line = NULL;
    }
    return *line != NULL;
}
