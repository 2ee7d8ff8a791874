#include "models/training/planner/hardware.h"

#include <string.h>

#include "core/fields.h"
#include "core/text.h"
#include "core/yaml.h"
#include "models/training/planner/profiles.h"

#define AT(member) offsetof(Hardware, member)
#define IN_COMPUTE(member) offsetof(ComputeRates, member)
#define IN_LINKS(member) offsetof(LinkRates, member)
#define RATE .least = 1e3, .most = 1e20
#define SHARE .fallback = "1", .least = 1e-3, .most = 1

enum { PROFILE_CPU, PROFILE_OTHER_GPU };

static const char *const profile_names[] = {"cpu", "a100", "h100", "h200"};
static const char *const profile_texts[] = {cpu_profile, a100_profile, h100_profile, h200_profile};
static const char *const devices[] = {"cpu", "cuda", NULL};

static const Field compute_fields[] = {
    {"exact", FIELD_REAL, IN_COMPUTE(exact), .required = true, RATE},
    {"fast", FIELD_REAL, IN_COMPUTE(fast), RATE},
    {"share", FIELD_REAL, IN_COMPUTE(share), SHARE},
    {"launch_seconds", FIELD_REAL, IN_COMPUTE(launch_seconds), .fallback = "4e-6", .most = 1},
    {0},
};

static const Field wire_fields[] = {
    {"bandwidth", FIELD_REAL, offsetof(Wire, bandwidth), .required = true, RATE},
    {"latency", FIELD_REAL, offsetof(Wire, latency), .fallback = "2e-5", .most = 10},
    {0},
};

static const Field link_fields[] = {
    {"node", FIELD_MAP, IN_LINKS(node), .required = true, .fields = wire_fields},
    {"network", FIELD_MAP, IN_LINKS(network), .required = true, .fields = wire_fields},
    {"share", FIELD_REAL, IN_LINKS(share), SHARE},
    {"overlap", FIELD_REAL, IN_LINKS(overlap), .most = 1},
    {0},
};

static const Field hardware_fields[] = {
    {"name", FIELD_TEXT, AT(name), .required = true},
    {"device", FIELD_CHOICE, AT(device), .required = true, .choices = devices},
    {"ranks_per_node", FIELD_INTEGER, AT(ranks_per_node), .required = true, .least = 1, .most = 4096},
    {"threads", FIELD_INTEGER, AT(threads), .fallback = "1", .least = 1, .most = MOST_THREADS},
    {"memory", FIELD_SIZE, AT(memory), .required = true},
    {"compute", FIELD_MAP, AT(compute), .required = true, .fields = compute_fields},
    {"memory_bandwidth", FIELD_REAL, AT(memory_bandwidth), .required = true, RATE},
    {"links", FIELD_MAP, AT(links), .required = true, .fields = link_fields},
    {0},
};

static bool hardware_read(const Node *root, Hardware *hardware, Error *error)
{
    *hardware = (Hardware){0};
    return fields_read(root, hardware_fields, hardware, error) &&
           (hardware->device == HARDWARE_CPU || hardware->compute.fast > 0.0 ||
            FAIL_NODE(node_get(root, "compute"), error, "needs the key 'fast' for a GPU"));
}

static Hardware built_in(Pool *pool, int index)
{
    Node *root = NULL;
    Hardware hardware;
    Error error;
    ASSERT(yaml_parse_argument(pool, profile_texts[index], profile_names[index], &root, &error) &&
           hardware_read(root, &hardware, &error));
    return hardware;
}

bool hardware_load(Pool *pool, const char *folder, const char **name, Hardware *hardware, Error *error)
{
    for (int i = 0; i < COUNT_OF(profile_names); i++) {
        if (strcasecmp(*name, profile_names[i]) == 0) {
            *hardware = built_in(pool, i);
            return true;
        }
    }
    const char *path = path_from_user(pool, folder, *name);
    if (path_is_absent(path))
        return FAIL_INPUT(error, "there is no hardware profile '%s'; use %s, or a profile's file", *name,
                          text_list(pool, (Names){(const char **)profile_names, COUNT_OF(profile_names)}));
    Node *root = NULL;
    *name = path_resolve(pool, path);
    return yaml_read(pool, path, &root, error) && hardware_read(root, hardware, error);
}

Hardware hardware_like(Pool *pool, const char *gpu_model, int threads)
{
    int index = gpu_model ? PROFILE_OTHER_GPU : PROFILE_CPU;
    for (int i = PROFILE_OTHER_GPU; gpu_model && i < COUNT_OF(profile_names); i++)
        if (strcasestr(gpu_model, profile_names[i]))
            index = i;
    Hardware hardware = built_in(pool, index);
    if (!gpu_model) {
        hardware.compute.exact *= (double)threads / (double)hardware.threads;
        hardware.memory_bandwidth *= (double)threads / (double)hardware.threads;
        hardware.threads = threads;
    }
    return hardware;
}
