/* A pickle is a program for a stack machine, whose opcodes Python's pickletools module documents. */
#include "models/weights/formats/pickle.h"

#include <string.h>

#include "core/number.h"

enum { MAX_MARKS = 1000, MAX_NAME_BYTES = 256 };

typedef struct {
    Pool *pool;
    FILE *file;
    Error *error;
    Pickle *pickle;
    int64_t bytes, steps; /* so far */
    Pickled **stack, **memo;
    int depth, capacity, memo_count;
    int marks[MAX_MARKS], mark_count;
    int64_t number; /* the operand of the current opcode */
    const char *text;
} Machine;

static const Pickled nothing = {.text = ""};

const Pickled *pickled_item(const Pickled *list, int index)
{
    return index < list->count ? list->items[index] : &nothing;
}

const Pickled *pickled_find(const Pickled *dict, const char *key)
{
    for (int i = 0; dict->kind == PICKLED_DICT && i + 1 < dict->count; i += 2)
        if (dict->items[i]->kind == PICKLED_TEXT && strcmp(dict->items[i]->text, key) == 0)
            return dict->items[i + 1];
    return &nothing;
}

static bool machine_expect(const Machine *machine, bool condition)
{
    return condition ||
           FAIL_INPUT(machine->error, "its pickle is damaged or cut short at byte %lld", (long long)machine->bytes);
}

static bool machine_afford(Machine *machine, int64_t bytes, int64_t steps)
{
    machine->steps += steps;
    return (bytes >= 0 && bytes <= MAX_HEADER_BYTES - machine->bytes && machine->steps <= MAX_HEADER_VALUES) ||
           FAIL_INPUT(machine->error, "its pickle exceeds the limit of %d MiB or %s operations",
                      (int)(MAX_HEADER_BYTES / MIB), number_format_count(MAX_HEADER_VALUES).text);
}

static bool machine_read(Machine *machine, void *bytes, int64_t count)
{
    int64_t found = (int64_t)fread(bytes, 1, (size_t)count, machine->file);
    machine->bytes += found;
    return machine_expect(machine, found == count);
}

static bool stack_push(Machine *machine, Pickled *value)
{
    if (machine->depth == machine->capacity)
        machine->stack = pool_grow(machine->pool, machine->stack, machine->capacity++, sizeof(Pickled *));
    machine->stack[machine->depth++] = value;
    return true;
}

static Pickled *stack_create(Machine *machine, PickledKind kind, const char *text)
{
    Pickled *value = POOL_NEW(machine->pool, Pickled, 1);
    *value = (Pickled){.kind = kind, .text = text};
    stack_push(machine, value);
    return value;
}

static void pickled_append(Pool *pool, Pickled *list, const Pickled *item)
{
    list->items = pool_grow(pool, list->items, list->count, sizeof(Pickled *));
    list->items[list->count++] = item;
}

/* An opcode's action gets the values that it took off the stack, which last until it pushes. */
typedef struct {
    Pickled **items;
    int count;
    PickledKind kind; /* from the opcode's row */
} Taken;

static bool do_value(Machine *machine, Taken taken)
{
    Pickled value = {.kind = taken.kind, .text = machine->text};
    value.integer = taken.kind == PICKLED_INTEGER ? machine->number : 0;
    for (int i = 0; i < taken.count; i++)
        pickled_append(machine->pool, &value, taken.items[i]);
    *stack_create(machine, taken.kind, "") = value;
    return true;
}

static bool do_true(Machine *machine, Taken taken)
{
    machine->number = 1;
    return do_value(machine, taken);
}

static bool do_signed(Machine *machine, Taken taken)
{
    machine->number = (int32_t)machine->number;
    return do_value(machine, taken);
}

static bool do_long(Machine *machine, Taken taken)
{
    int64_t length = machine->number;
    if (length > 8)
        return stack_create(machine, PICKLED_OTHER, machine->text);
    machine->number = length && machine->text[length - 1] & 0x80 ? -1 : 0;
    memcpy(&machine->number, machine->text, (size_t)length);
    return do_value(machine, taken);
}

static bool do_extend(Machine *machine, Taken taken)
{
    Pickled *container = machine->stack[machine->depth - 1];
    if (!machine_expect(machine, container->kind == taken.kind && (taken.kind != PICKLED_DICT || taken.count % 2 == 0)))
        return false;
    for (int i = 0; i < taken.count; i++)
        pickled_append(machine->pool, container, taken.items[i]);
    return true;
}

static bool do_nothing(Machine *machine, Taken taken)
{
    return true;
}

static bool do_mark(Machine *machine, Taken taken)
{
    if (machine->mark_count == MAX_MARKS)
        return FAIL_INPUT(machine->error, "its pickle nests deeper than the limit of %d", MAX_MARKS);
    machine->marks[machine->mark_count++] = machine->depth;
    return true;
}

static bool do_put(Machine *machine, Taken taken)
{
    if (!machine_expect(machine, machine->number <= machine->steps))
        return false;
    while (machine->memo_count <= machine->number)
        machine->memo = pool_grow(machine->pool, machine->memo, machine->memo_count++, sizeof(Pickled *));
    machine->memo[machine->number] = machine->stack[machine->depth - 1];
    return true;
}

static bool do_memoize(Machine *machine, Taken taken)
{
    machine->number = machine->memo_count;
    return do_put(machine, taken);
}

static bool do_get(Machine *machine, Taken taken)
{
    return machine_expect(machine, machine->number < machine->memo_count && machine->memo[machine->number]) &&
           stack_push(machine, machine->memo[machine->number]);
}

/* All that a pickle may name besides types of elements, and what stands for the result of calling it. */
static const struct Callable {
    const char *name;
    PickledKind result;
    bool unwraps; /* the result is its first argument */
} callables[] = {
    {"torch._utils._rebuild_tensor", PICKLED_TENSOR},
    {"torch._utils._rebuild_tensor_v2", PICKLED_TENSOR},
    {"torch._utils._rebuild_tensor_v3", PICKLED_TENSOR},
    {.name = "torch._utils._rebuild_parameter", .unwraps = true},
    {.name = "torch._utils._rebuild_parameter_with_state", .unwraps = true},
    {.name = "torch.Size", .unwraps = true},
    {"torch.device", PICKLED_OTHER},
    {"collections.OrderedDict", PICKLED_DICT},
    {"collections.Counter", PICKLED_OTHER},
    {"builtins.set", PICKLED_OTHER},
    {"__builtin__.set", PICKLED_OTHER},
    {"_codecs.encode", PICKLED_OTHER}, /* how protocol 2 spells bytes */
};

static const struct Callable *callable_find(const char *name)
{
    for (int i = 0; i < COUNT_OF(callables); i++)
        if (strcmp(name, callables[i].name) == 0)
            return &callables[i];
    return NULL;
}

static bool line_read(Machine *machine, char *line)
{
    for (int i = 0; i < MAX_NAME_BYTES && machine_read(machine, &line[i], 1); i++) {
        if (line[i] == '\n') {
            line[i] = '\0';
            return true;
        }
    }
    return machine_expect(machine, false);
}

static bool do_global(Machine *machine, Taken taken)
{
    char module[MAX_NAME_BYTES], member[MAX_NAME_BYTES];
    if (!taken.count && !(line_read(machine, module) && line_read(machine, member)))
        return false;
    const char *name =
        pool_format(machine->pool, "%.*s.%.*s", MAX_NAME_BYTES, taken.count ? taken.items[0]->text : module,
                    MAX_NAME_BYTES, taken.count ? taken.items[1]->text : member);
    if (!callable_find(name) && !file_dtype_by_name(name))
        return FAIL_INPUT(machine->error,
                          "its pickle names '%s', which is neither a dense tensor nor a plain container, so it is "
                          "refused and nothing in it ran; save only model.state_dict(), or use safetensors",
                          name);
    return stack_create(machine, PICKLED_GLOBAL, name);
}

static bool do_call(Machine *machine, Taken taken)
{
    const Pickled *arguments = taken.items[1];
    const Pickled *first = pickled_item(arguments, 0);
    const struct Callable *callable = callable_find(taken.items[0]->text);
    if (!callable || taken.items[0]->kind != PICKLED_GLOBAL || arguments->kind != PICKLED_LIST || !arguments->count) {
        bool empty = callable && callable->result == PICKLED_DICT;
        return machine_expect(machine, empty) && stack_create(machine, PICKLED_DICT, "");
    }
    if (callable->unwraps)
        return stack_push(machine, (Pickled *)first);
    Pickled *result = stack_create(machine, callable->result, callable->name);
    if (result->kind == PICKLED_TENSOR)
        *result = (Pickled){
            .kind = PICKLED_TENSOR, .count = arguments->count, .items = arguments->items, .text = callable->name};
    /* Python 2 passed an OrderedDict its pairs. */
    for (int i = 0; result->kind == PICKLED_DICT && i < 2 * first->count; i++)
        pickled_append(machine->pool, result, pickled_item(first->items[i / 2], i % 2));
    return machine_afford(machine, 0, result->kind == PICKLED_DICT ? result->count : 0);
}

static bool do_storage(Machine *machine, Taken taken)
{
    Pickled id = *taken.items[0];
    Pickled *storage = stack_create(machine, PICKLED_STORAGE, "");
    *storage = (Pickled){.kind = PICKLED_STORAGE, .count = id.count, .items = id.items, .text = ""};
    pickled_append(machine->pool, &machine->pickle->storages, storage);
    return true;
}

static bool do_stop(Machine *machine, Taken taken)
{
    machine->pickle->root = taken.items[0];
    return true;
}

enum { TO_MARK = -1 };

typedef struct {
    bool (*act)(Machine *machine, Taken taken);
    PickledKind kind;
    int operand;  /* the bytes of a number after the opcode */
    bool counted; /* that number is the length of a text after it */
    int takes;    /* values off the stack */
    bool peeks;   /* at the value below those */
} Opcode;

static const Opcode opcodes[256] = {
    [0x80] = {.act = do_nothing, .operand = 1},                                         /* PROTO */
    [0x95] = {.act = do_nothing, .operand = 8},                                         /* FRAME */
    ['.'] = {.act = do_stop, .takes = 1},                                               /* STOP */
    ['('] = {do_mark},                                                                  /* MARK */
    ['N'] = {do_value, PICKLED_OTHER},                                                  /* NONE */
    ['G'] = {do_value, PICKLED_OTHER, 8},                                               /* BINFLOAT */
    ['C'] = {.act = do_value, .kind = PICKLED_OTHER, .operand = 1, .counted = true},    /* SHORT_BINBYTES */
    ['B'] = {.act = do_value, .kind = PICKLED_OTHER, .operand = 4, .counted = true},    /* BINBYTES */
    [0x88] = {do_true, PICKLED_INTEGER},                                                /* NEWTRUE */
    [0x89] = {do_value, PICKLED_INTEGER},                                               /* NEWFALSE */
    ['K'] = {do_value, PICKLED_INTEGER, 1},                                             /* BININT1 */
    ['M'] = {do_value, PICKLED_INTEGER, 2},                                             /* BININT2 */
    ['J'] = {do_signed, PICKLED_INTEGER, 4},                                            /* BININT */
    [0x8a] = {.act = do_long, .kind = PICKLED_INTEGER, .operand = 1, .counted = true},  /* LONG1 */
    ['U'] = {.act = do_value, .kind = PICKLED_TEXT, .operand = 1, .counted = true},     /* SHORT_BINSTRING */
    ['T'] = {.act = do_value, .kind = PICKLED_TEXT, .operand = 4, .counted = true},     /* BINSTRING */
    [0x8c] = {.act = do_value, .kind = PICKLED_TEXT, .operand = 1, .counted = true},    /* SHORT_BINUNICODE */
    ['X'] = {.act = do_value, .kind = PICKLED_TEXT, .operand = 4, .counted = true},     /* BINUNICODE */
    [')'] = {do_value, PICKLED_LIST},                                                   /* EMPTY_TUPLE */
    [0x85] = {.act = do_value, .kind = PICKLED_LIST, .takes = 1},                       /* TUPLE1 */
    [0x86] = {.act = do_value, .kind = PICKLED_LIST, .takes = 2},                       /* TUPLE2 */
    [0x87] = {.act = do_value, .kind = PICKLED_LIST, .takes = 3},                       /* TUPLE3 */
    ['t'] = {.act = do_value, .kind = PICKLED_LIST, .takes = TO_MARK},                  /* TUPLE */
    [']'] = {do_value, PICKLED_LIST},                                                   /* EMPTY_LIST */
    [0x8f] = {do_value, PICKLED_LIST},                                                  /* EMPTY_SET */
    ['}'] = {do_value, PICKLED_DICT},                                                   /* EMPTY_DICT */
    ['a'] = {.act = do_extend, .kind = PICKLED_LIST, .takes = 1, .peeks = true},        /* APPEND */
    ['e'] = {.act = do_extend, .kind = PICKLED_LIST, .takes = TO_MARK, .peeks = true},  /* APPENDS */
    [0x90] = {.act = do_extend, .kind = PICKLED_LIST, .takes = TO_MARK, .peeks = true}, /* ADDITEMS */
    ['s'] = {.act = do_extend, .kind = PICKLED_DICT, .takes = 2, .peeks = true},        /* SETITEM */
    ['u'] = {.act = do_extend, .kind = PICKLED_DICT, .takes = TO_MARK, .peeks = true},  /* SETITEMS */
    ['q'] = {.act = do_put, .operand = 1, .peeks = true},                               /* BINPUT */
    ['r'] = {.act = do_put, .operand = 4, .peeks = true},                               /* LONG_BINPUT */
    [0x94] = {.act = do_memoize, .peeks = true},                                        /* MEMOIZE */
    ['h'] = {.act = do_get, .operand = 1},                                              /* BINGET */
    ['j'] = {.act = do_get, .operand = 4},                                              /* LONG_BINGET */
    ['c'] = {do_global},                                                                /* GLOBAL */
    [0x93] = {.act = do_global, .takes = 2},                                            /* STACK_GLOBAL */
    ['R'] = {.act = do_call, .takes = 2},                                               /* REDUCE */
    ['b'] = {.act = do_nothing, .takes = 1, .peeks = true}, /* BUILD, which sets attributes */
    ['Q'] = {.act = do_storage, .takes = 1},                /* BINPERSID */
};

static bool operand_read(Machine *machine, const Opcode *opcode)
{
    machine->number = 0;
    machine->text = "";
    if (!machine_read(machine, &machine->number, opcode->operand) ||
        !machine_afford(machine, opcode->counted ? machine->number : 0, 1))
        return false;
    if (!opcode->counted)
        return true;
    char *text = POOL_NEW(machine->pool, char, machine->number + 1);
    machine->text = text;
    return machine_read(machine, text, machine->number);
}

static bool machine_step(Machine *machine)
{
    uint8_t code = 0;
    if (!machine_read(machine, &code, 1))
        return false;
    const Opcode *opcode = &opcodes[code];
    if (!opcode->act)
        return FAIL_INPUT(machine->error, "its pickle has opcode 0x%02x at byte %lld, which no state dict needs", code,
                          (long long)machine->bytes - 1);
    if (!operand_read(machine, opcode) || !machine_expect(machine, opcode->takes != TO_MARK || machine->mark_count))
        return false;
    int first = opcode->takes == TO_MARK ? machine->marks[--machine->mark_count] : machine->depth - opcode->takes;
    int floor = machine->mark_count ? machine->marks[machine->mark_count - 1] : 0;
    if (!machine_expect(machine, first - opcode->peeks >= floor))
        return false;
    Taken taken = {machine->stack + first, machine->depth - first, opcode->kind};
    machine->depth = first;
    return opcode->act(machine, taken);
}

bool pickle_read(Pool *pool, FILE *file, Pickle *pickle, Error *error)
{
    *pickle = (Pickle){.storages = {.kind = PICKLED_LIST, .text = ""}};
    Machine machine = {
        .pool = pool, .file = file, .error = error, .pickle = pickle, .stack = POOL_NEW(pool, Pickled *, 1)};
    while (!pickle->root)
        if (!machine_step(&machine))
            return false;
    return true;
}
