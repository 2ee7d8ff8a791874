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
    int64_t bytes, steps; /* read and executed so far */
    Pickled **stack, **memo;
    int depth, capacity, memo_count;
    int marks[MAX_MARKS], mark_count;
    int64_t number;   /* the current opcode's numeric operand */
    const char *text; /* and its text operand, or "" */
} Unpickler;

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

static bool unpickler_expect(const Unpickler *unpickler, bool condition)
{
    return condition ||
           FAIL_INPUT(unpickler->error, "its pickle is damaged or cut short at byte %lld", (long long)unpickler->bytes);
}

/* Counts `steps` more operations, and fails if those or `bytes` more bytes would exceed the limits. */
static bool unpickler_check_limits(Unpickler *unpickler, int64_t bytes, int64_t steps)
{
    unpickler->steps += steps;
    return (bytes >= 0 && bytes <= MAX_HEADER_BYTES - unpickler->bytes && unpickler->steps <= MAX_HEADER_VALUES) ||
           FAIL_INPUT(unpickler->error, "its pickle exceeds the limit of %d MiB or %s operations",
                      (int)(MAX_HEADER_BYTES / MIB), number_format_count(MAX_HEADER_VALUES).text);
}

static bool unpickler_read(Unpickler *unpickler, void *bytes, int64_t count)
{
    int64_t found = (int64_t)fread(bytes, 1, (size_t)count, unpickler->file);
    unpickler->bytes += found;
    return unpickler_expect(unpickler, found == count);
}

static bool stack_push(Unpickler *unpickler, Pickled *value)
{
    if (unpickler->depth == unpickler->capacity)
        unpickler->stack = pool_grow(unpickler->pool, unpickler->stack, unpickler->capacity++, sizeof(Pickled *));
    unpickler->stack[unpickler->depth++] = value;
    return true;
}

static Pickled *stack_create(Unpickler *unpickler, PickledKind kind, const char *text)
{
    Pickled *value = POOL_NEW(unpickler->pool, Pickled, 1);
    *value = (Pickled){.kind = kind, .text = text};
    stack_push(unpickler, value);
    return value;
}

static void pickled_append(Pool *pool, Pickled *list, const Pickled *item)
{
    list->items = pool_grow(pool, list->items, list->count, sizeof(Pickled *));
    list->items[list->count++] = item;
}

/* An opcode's action gets the values that were popped for it. They are valid until it pushes. */
typedef struct {
    Pickled **items;
    int count;
    PickledKind kind; /* from the opcode's row */
} Popped;

static bool do_value(Unpickler *unpickler, Popped popped)
{
    Pickled value = {.kind = popped.kind, .text = unpickler->text};
    value.integer = popped.kind == PICKLED_INTEGER ? unpickler->number : 0;
    for (int i = 0; i < popped.count; i++)
        pickled_append(unpickler->pool, &value, popped.items[i]);
    *stack_create(unpickler, popped.kind, "") = value;
    return true;
}

static bool do_true(Unpickler *unpickler, Popped popped)
{
    unpickler->number = 1;
    return do_value(unpickler, popped);
}

static bool do_signed(Unpickler *unpickler, Popped popped)
{
    unpickler->number = (int32_t)unpickler->number;
    return do_value(unpickler, popped);
}

/* LONG1 is a little-endian integer in two's complement. One too large for int64 is kept only as bytes. */
static bool do_long(Unpickler *unpickler, Popped popped)
{
    int64_t length = unpickler->number;
    if (length > 8)
        return stack_create(unpickler, PICKLED_OTHER, unpickler->text);
    bool is_negative = length && (unpickler->text[length - 1] & 0x80);
    unpickler->number = is_negative ? -1 : 0;
    memcpy(&unpickler->number, unpickler->text, (size_t)length);
    return do_value(unpickler, popped);
}

static bool do_extend(Unpickler *unpickler, Popped popped)
{
    Pickled *container = unpickler->stack[unpickler->depth - 1];
    if (!unpickler_expect(unpickler,
                          container->kind == popped.kind && (popped.kind != PICKLED_DICT || popped.count % 2 == 0)))
        return false;
    for (int i = 0; i < popped.count; i++)
        pickled_append(unpickler->pool, container, popped.items[i]);
    return true;
}

static bool do_nothing(Unpickler *unpickler, Popped popped)
{
    return true;
}

static bool do_mark(Unpickler *unpickler, Popped popped)
{
    if (unpickler->mark_count == MAX_MARKS)
        return FAIL_INPUT(unpickler->error, "its pickle nests deeper than the limit of %d", MAX_MARKS);
    unpickler->marks[unpickler->mark_count++] = unpickler->depth;
    return true;
}

static bool do_put(Unpickler *unpickler, Popped popped)
{
    if (!unpickler_expect(unpickler, unpickler->number <= unpickler->steps))
        return false;
    while (unpickler->memo_count <= unpickler->number)
        unpickler->memo = pool_grow(unpickler->pool, unpickler->memo, unpickler->memo_count++, sizeof(Pickled *));
    unpickler->memo[unpickler->number] = unpickler->stack[unpickler->depth - 1];
    return true;
}

static bool do_memoize(Unpickler *unpickler, Popped popped)
{
    unpickler->number = unpickler->memo_count;
    return do_put(unpickler, popped);
}

static bool do_get(Unpickler *unpickler, Popped popped)
{
    return unpickler_expect(unpickler,
                            unpickler->number < unpickler->memo_count && unpickler->memo[unpickler->number]) &&
           stack_push(unpickler, unpickler->memo[unpickler->number]);
}

/* The allowlist: all that a pickle may name besides dtypes, and the kind of value that calling it gives. */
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

static bool line_read(Unpickler *unpickler, char *line)
{
    for (int i = 0; i < MAX_NAME_BYTES && unpickler_read(unpickler, &line[i], 1); i++) {
        if (line[i] == '\n') {
            line[i] = '\0';
            return true;
        }
    }
    return unpickler_expect(unpickler, false);
}

/* GLOBAL has the module and the name on two lines after it, and STACK_GLOBAL pops them. */
static bool do_global(Unpickler *unpickler, Popped popped)
{
    char lines[2][MAX_NAME_BYTES];
    const char *module = lines[0];
    const char *member = lines[1];
    if (popped.count) {
        module = popped.items[0]->text;
        member = popped.items[1]->text;
    } else if (!line_read(unpickler, lines[0]) || !line_read(unpickler, lines[1])) {
        return false;
    }
    const char *name = pool_format(unpickler->pool, "%.*s.%.*s", MAX_NAME_BYTES, module, MAX_NAME_BYTES, member);
    if (!callable_find(name) && !file_dtype_by_name(name))
        return FAIL_INPUT(unpickler->error,
                          "its pickle names '%s', which is neither a dense tensor nor a plain container, so it is "
                          "refused and nothing in it ran; save only model.state_dict(), or use safetensors",
                          name);
    return stack_create(unpickler, PICKLED_GLOBAL, name);
}

/* REDUCE would call a function. This only pushes a value that stands for the result. */
static bool do_call(Unpickler *unpickler, Popped popped)
{
    const Pickled *arguments = popped.items[1];
    const Pickled *first = pickled_item(arguments, 0);
    const struct Callable *callable = callable_find(popped.items[0]->text);
    if (!callable || popped.items[0]->kind != PICKLED_GLOBAL || arguments->kind != PICKLED_LIST || !arguments->count) {
        /* The one call that needs no arguments is OrderedDict(). */
        bool empty = callable && callable->result == PICKLED_DICT;
        return unpickler_expect(unpickler, empty) && stack_create(unpickler, PICKLED_DICT, "");
    }
    if (callable->unwraps)
        return stack_push(unpickler, (Pickled *)first);
    Pickled *result = stack_create(unpickler, callable->result, callable->name);
    if (result->kind == PICKLED_TENSOR)
        *result = (Pickled){
            .kind = PICKLED_TENSOR, .count = arguments->count, .items = arguments->items, .text = callable->name};
    if (result->kind != PICKLED_DICT)
        return true;
    /* Python 2 passed an OrderedDict a list of its pairs. */
    for (int i = 0; i < first->count; i++) {
        pickled_append(unpickler->pool, result, pickled_item(first->items[i], 0));
        pickled_append(unpickler->pool, result, pickled_item(first->items[i], 1));
    }
    return unpickler_check_limits(unpickler, 0, result->count);
}

static bool do_storage(Unpickler *unpickler, Popped popped)
{
    Pickled id = *popped.items[0];
    Pickled *storage = stack_create(unpickler, PICKLED_STORAGE, "");
    *storage = (Pickled){.kind = PICKLED_STORAGE, .count = id.count, .items = id.items, .text = ""};
    pickled_append(unpickler->pool, &unpickler->pickle->storages, storage);
    return true;
}

static bool do_stop(Unpickler *unpickler, Popped popped)
{
    unpickler->pickle->root = popped.items[0];
    return true;
}

enum { TO_MARK = -1 };

typedef struct {
    bool (*action)(Unpickler *unpickler, Popped popped);
    PickledKind kind;
    int number_bytes; /* the size of a number that follows the opcode */
    bool has_text;    /* that number is the length of a text that follows it */
    int pops;         /* how many values it pops, or TO_MARK */
    bool peeks;       /* it also uses the value below those, and leaves it there */
} Opcode;

static const Opcode opcodes[256] = {
    [0x80] = {.action = do_nothing, .number_bytes = 1},                                         /* PROTO */
    [0x95] = {.action = do_nothing, .number_bytes = 8},                                         /* FRAME */
    ['.'] = {.action = do_stop, .pops = 1},                                                     /* STOP */
    ['('] = {.action = do_mark},                                                                /* MARK */
    ['N'] = {.action = do_value, .kind = PICKLED_OTHER},                                        /* NONE */
    ['G'] = {.action = do_value, .kind = PICKLED_OTHER, .number_bytes = 8},                     /* BINFLOAT */
    ['C'] = {.action = do_value, .kind = PICKLED_OTHER, .number_bytes = 1, .has_text = true},   /* SHORT_BINBYTES */
    ['B'] = {.action = do_value, .kind = PICKLED_OTHER, .number_bytes = 4, .has_text = true},   /* BINBYTES */
    [0x88] = {.action = do_true, .kind = PICKLED_INTEGER},                                      /* NEWTRUE */
    [0x89] = {.action = do_value, .kind = PICKLED_INTEGER},                                     /* NEWFALSE */
    ['K'] = {.action = do_value, .kind = PICKLED_INTEGER, .number_bytes = 1},                   /* BININT1 */
    ['M'] = {.action = do_value, .kind = PICKLED_INTEGER, .number_bytes = 2},                   /* BININT2 */
    ['J'] = {.action = do_signed, .kind = PICKLED_INTEGER, .number_bytes = 4},                  /* BININT */
    [0x8a] = {.action = do_long, .kind = PICKLED_INTEGER, .number_bytes = 1, .has_text = true}, /* LONG1 */
    ['U'] = {.action = do_value, .kind = PICKLED_TEXT, .number_bytes = 1, .has_text = true},    /* SHORT_BINSTRING */
    ['T'] = {.action = do_value, .kind = PICKLED_TEXT, .number_bytes = 4, .has_text = true},    /* BINSTRING */
    [0x8c] = {.action = do_value, .kind = PICKLED_TEXT, .number_bytes = 1, .has_text = true},   /* SHORT_BINUNICODE */
    ['X'] = {.action = do_value, .kind = PICKLED_TEXT, .number_bytes = 4, .has_text = true},    /* BINUNICODE */
    [')'] = {.action = do_value, .kind = PICKLED_LIST},                                         /* EMPTY_TUPLE */
    [0x85] = {.action = do_value, .kind = PICKLED_LIST, .pops = 1},                             /* TUPLE1 */
    [0x86] = {.action = do_value, .kind = PICKLED_LIST, .pops = 2},                             /* TUPLE2 */
    [0x87] = {.action = do_value, .kind = PICKLED_LIST, .pops = 3},                             /* TUPLE3 */
    ['t'] = {.action = do_value, .kind = PICKLED_LIST, .pops = TO_MARK},                        /* TUPLE */
    [']'] = {.action = do_value, .kind = PICKLED_LIST},                                         /* EMPTY_LIST */
    [0x8f] = {.action = do_value, .kind = PICKLED_LIST},                                        /* EMPTY_SET */
    ['}'] = {.action = do_value, .kind = PICKLED_DICT},                                         /* EMPTY_DICT */
    ['a'] = {.action = do_extend, .kind = PICKLED_LIST, .pops = 1, .peeks = true},              /* APPEND */
    ['e'] = {.action = do_extend, .kind = PICKLED_LIST, .pops = TO_MARK, .peeks = true},        /* APPENDS */
    [0x90] = {.action = do_extend, .kind = PICKLED_LIST, .pops = TO_MARK, .peeks = true},       /* ADDITEMS */
    ['s'] = {.action = do_extend, .kind = PICKLED_DICT, .pops = 2, .peeks = true},              /* SETITEM */
    ['u'] = {.action = do_extend, .kind = PICKLED_DICT, .pops = TO_MARK, .peeks = true},        /* SETITEMS */
    ['q'] = {.action = do_put, .number_bytes = 1, .peeks = true},                               /* BINPUT */
    ['r'] = {.action = do_put, .number_bytes = 4, .peeks = true},                               /* LONG_BINPUT */
    [0x94] = {.action = do_memoize, .peeks = true},                                             /* MEMOIZE */
    ['h'] = {.action = do_get, .number_bytes = 1},                                              /* BINGET */
    ['j'] = {.action = do_get, .number_bytes = 4},                                              /* LONG_BINGET */
    ['c'] = {.action = do_global},                                                              /* GLOBAL */
    [0x93] = {.action = do_global, .pops = 2},                                                  /* STACK_GLOBAL */
    ['R'] = {.action = do_call, .pops = 2},                                                     /* REDUCE */
    ['b'] = {.action = do_nothing, .pops = 1, .peeks = true},                                   /* BUILD (attributes) */
    ['Q'] = {.action = do_storage, .pops = 1},                                                  /* BINPERSID */
};

static bool operand_read(Unpickler *unpickler, const Opcode *opcode)
{
    unpickler->number = 0;
    unpickler->text = "";
    if (!unpickler_read(unpickler, &unpickler->number, opcode->number_bytes) ||
        !unpickler_check_limits(unpickler, opcode->has_text ? unpickler->number : 0, 1))
        return false;
    if (!opcode->has_text)
        return true;
    char *text = POOL_NEW(unpickler->pool, char, unpickler->number + 1);
    unpickler->text = text;
    return unpickler_read(unpickler, text, unpickler->number);
}

static bool unpickler_step(Unpickler *unpickler)
{
    uint8_t code = 0;
    if (!unpickler_read(unpickler, &code, 1))
        return false;
    const Opcode *opcode = &opcodes[code];
    if (!opcode->action)
        return FAIL_INPUT(unpickler->error, "its pickle has opcode 0x%02x at byte %lld, which no state dict needs",
                          code, (long long)unpickler->bytes - 1);
    if (!operand_read(unpickler, opcode) ||
        !unpickler_expect(unpickler, opcode->pops != TO_MARK || unpickler->mark_count))
        return false;
    int first = opcode->pops == TO_MARK ? unpickler->marks[--unpickler->mark_count] : unpickler->depth - opcode->pops;
    int floor = unpickler->mark_count ? unpickler->marks[unpickler->mark_count - 1] : 0;
    int lowest_used = opcode->peeks ? first - 1 : first;
    if (!unpickler_expect(unpickler, lowest_used >= floor))
        return false;
    Popped popped = {unpickler->stack + first, unpickler->depth - first, opcode->kind};
    unpickler->depth = first;
    return opcode->action(unpickler, popped);
}

bool pickle_read(Pool *pool, FILE *file, Pickle *pickle, Error *error)
{
    *pickle = (Pickle){.storages = {.kind = PICKLED_LIST, .text = ""}};
    Unpickler unpickler = {
        .pool = pool, .file = file, .error = error, .pickle = pickle, .stack = POOL_NEW(pool, Pickled *, 1)};
    while (!pickle->root)
        if (!unpickler_step(&unpickler))
            return false;
    return true;
}
