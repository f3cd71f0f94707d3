/* Every call of the one-line interface. It ends with 0 if each argument was evaluated once. */
#include <pmud.h>

static unsigned evaluated;

static const char *name(void)
{
        evaluated++;
        return "named";
}

int main(void)
{
        struct pmud_scope scope;
        struct pmud_span span;

        pmud_tag(++evaluated);
        PMUD_SCOPE("outer");
        {
                PMUD_SCOPE(name());
                PMUD_SCOPE("inner");
        }
        pmud_scope_begin(&scope, name());
        pmud_scope_end(&scope);
        pmud_span_begin(&span, name());
        pmud_span_pause(&span);
        pmud_span_resume(&span);
        pmud_span_only_ticks(&span);
        pmud_span_end(&span);
        pmud_span_cancel(&span);
        return evaluated != 4;
}
