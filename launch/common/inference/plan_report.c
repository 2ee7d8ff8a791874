/* The text and the JSON of an inference plan. */
#include "launch/common/inference/plan_report.h"

#include "core/number.h"
#include "launch/common/inference/layout.h"
#include "models/weights/sources/adapter.h"

static void integer_set(json_t *object, const char *key, int64_t value)
{
    json_object_set_new(object, key, json_integer(value));
}

static json_t *memory_to_json(const MemoryBreakdown *memory)
{
    json_t *json = json_object();
    integer_set(json, "budget", memory->limit);
    integer_set(json, "working_set", memory->working_set);
    integer_set(json, "resident", memory->resident);
    integer_set(json, "staging", memory->staging);
    integer_set(json, "cache", memory->cache);
    integer_set(json, "headroom", memory->headroom);
    integer_set(json, "process", memory->process);
    integer_set(json, "keys_and_values", memory->kv_cache);
    integer_set(json, "read_each_pass", memory->streamed);
    return json;
}

json_t *inference_plan_to_json(const InferencePlan *plan)
{
    const EngineConfig *config = &plan->config;
    const MemoryBreakdown *memory = &plan->memory;
    json_t *json = json_object();
    integer_set(json, "parameters", model_element_count(config->placement->model));
    json_object_set_new(json, "numerics", json_string(numerics_names[config->placement->numerics.choice]));
    json_object_set_new(json, "parallel", inference_layout_to_json(&config->placement->mesh));
    integer_set(json, "context", config->max_model_len);
    integer_set(json, "sequences", config->max_num_seqs);
    integer_set(json, "pass_tokens", config->max_num_batched_tokens);
    integer_set(json, "cache_tokens", config->kv_cache_tokens);
    json_object_set_new(json, "plan", memory_to_json(memory));
    integer_set(json, "peak_bytes", memory->working_set + memory->resident + memory->staging + memory->cache);
    integer_set(json, "floor", memory->min_budget);
    json_object_set_new(json, "fits", json_boolean(memory->fits));
    return json;
}

static void size_print(const Session *session, const char *name, int64_t bytes)
{
    session_print(session, "  %-11s%12s\n", name, number_format_size(bytes).text);
}

void inference_plan_print(const Session *session, const InferencePlan *plan)
{
    if (session->json) {
        session_print_json(session, inference_plan_to_json(plan));
        return;
    }
    const EngineConfig *config = &plan->config;
    const Placement *placement = config->placement;
    const MemoryBreakdown *memory = &plan->memory;
    session_print(session, "model        %s parameters, in %s numerics\n",
                  number_format_count(model_element_count(placement->model)).text,
                  numerics_names[placement->numerics.choice]);
    session_print(session, "layout       %s\n", inference_layout_text(session->pool, &placement->mesh));
    session_print(session, "limits       context %s, sequences %s, tokens in a pass %s, tokens in the cache %s%s\n",
                  number_format_count(config->max_model_len).text, number_format_count(config->max_num_seqs).text,
                  number_format_count(config->max_num_batched_tokens).text,
                  number_format_count(config->kv_cache_tokens).text,
                  placement->mesh.data.size > 1 ? ", on each data rank" : "");
    session_print(session, "memory       %s a rank: %s\n", number_format_size(memory->limit).text,
                  memory->fits ? "fits" : "does not fit");
    size_print(session, "working set", memory->working_set);
    size_print(session, "resident", memory->resident);
    size_print(session, "staging", memory->staging);
    size_print(session, "cache", memory->cache);
    size_print(session, "headroom", memory->headroom);
    if (memory->staging)
        session_print(session, "reads        %s in each pass, and the experts and rows of tables that it needs\n",
                      number_format_size(memory->streamed).text);
}

bool inference_plan_check_fits(const InferencePlan *plan, Error *error)
{
    const EngineConfig *config = &plan->config;
    const MemoryBreakdown *memory = &plan->memory;
    if (memory->fits)
        return true;
    if (config->memory_budget && config->memory_budget < memory->min_budget) {
        error_set(error, ERROR_INPUT, "a budget of %s is too small; the smallest that works is --memory-budget %lldMiB",
                  number_format_size(config->memory_budget).text, (long long)(memory->min_budget / MIB));
    } else {
        int64_t available = config->memory_budget ? config->world->device_memory : memory->limit;
        error_set(error, ERROR_INPUT,
                  "the model with room for %s tokens needs %s on a rank, which has %s; ask for fewer tokens or use "
                  "more hosts",
                  number_format_count(config->kv_cache_tokens).text, number_format_size(memory->min_budget).text,
                  number_format_size(available).text);
    }
    if (!source_base(config->source)->container)
        error_append(error, ". To read the weights as they are needed, use minx-convert --to container");
    else if (!config->memory_budget)
        error_append(error, ". To read the weights as they are needed, give a --memory-budget");
    return false;
}
