#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "models/families/schemas/schema.h"
#include "tests/support/suite.h"

SUITE(schemas);

static Schema schema_of(const char *text)
{
    Model model = {.pool = test_pool(), .schema = text};
    model_add_unit(&model, (Unit){0});
    model_add_parameter(&model, (ParameterSpec){{{"layers.0.up.weight", 3}}, 2});
    return schema_bind(test_pool(), &model);
}

Test(schemas, only_the_tensors_need_be_given)
{
    Schema schema = schema_of("tensors: {h.*.fc.*: {ours: [layers.*.up.*]}}");
    cr_expect_eq(schema_find(&schema, "h.0.fc.weight"), 0);
    cr_expect_str_eq(schema_canonical_name(test_pool(), &schema, "h.0.fc.bias"), "h.0.fc.bias");
    cr_expect_not(schema_ignores(&schema, "h.0.fc.bias"));
}

Test(schemas, a_mistake_is_named_to_the_author)
{
    static const char *const mistakes[][2] = {
        {"tensors: {layers.*.down.weight: }", "has no rule for layers.0.up.weight"},
        {"tensors: {layers.*.up.weight: {transpose: true}}", "did you mean 'transposed'?"},
        {"{tensors: {layers.*.up.weight: }, ignore: []}", "did you mean 'ignored'?"},
    };
    for (int i = 0; i < COUNT_OF(mistakes); i++) {
        int status = 0;
        pid_t child = fork();
        if (!child) {
            setrlimit(RLIMIT_CORE, &(struct rlimit){0});
            if (freopen("stderr.txt", "w", stderr) && setvbuf(stderr, NULL, _IONBF, 0) == 0)
                schema_of(mistakes[i][0]);
            _exit(0);
        }
        cr_assert_eq(waitpid(child, &status, 0), child);
        cr_expect(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
        EXPECT_CONTAINS(text_get("stderr.txt").bytes, mistakes[i][1]);
    }
}
