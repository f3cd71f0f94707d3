/* Modifiers. Only the choice of user and kernel mode is served; for the rest, the reason is kept here. */
#include <string.h>

#include "events/names/internal.h"

/* Until event_check_modes(), the modes that "u=0" or "k=0" left out are kept above those asked for. */
#define BOTH_MODES (EVENT_USER | EVENT_KERNEL)
#define LEFT_OUT_SHIFT 2

static const struct refusal {
        const char *letters; /* perf's */
        const char *words;   /* perf's terms and libpfm4's modifiers */
        const char *reason;
} refusals[] = {
        { "pP", "precise|precise_ip|pebs", "asks for precise sampling, and pmud only counts" },
        { "SR",
          "period|freq|time|call-graph|stack-size|max-stack|branch_type|nr|overwrite|no-overwrite|aux-*|hw_smpl|smpl",
          "asks for sampling, and pmud only counts" },
        { "hGHI", "h|g|mg|mh",
          "filters by hypervisor, guest, host or idle state, and pmud filters only by :u and :k" },
        { "DeWb", "pinned|excl|cpu|inherit|no-inherit|percore",
          "chooses how the event is scheduled, which pmud decides" },
};

bool modifier_to_modes(const char *text, unsigned *modes)
{
        unsigned asked = 0;
        size_t length = strspn(text, "ukUK");

        for (size_t i = 0; i < length; i++)
                asked |= name_fold(text[i]) == 'u' ? EVENT_USER : EVENT_KERNEL;
        /* libpfm4's "k=0" leaves a mode out, and with it asks for the other. */
        if (length == 1 && strcmp(text + 1, "=0") == 0)
                asked = (asked ^ BOTH_MODES) | asked << LEFT_OUT_SHIFT;
        else if (length == 0 || (text[length] && (length > 1 || strcmp(text + 1, "=1") != 0)))
                return false;
        *modes |= asked;
        return true;
}

const char *modifier_word_refusal(const char *text)
{
        char word[32];

        snprintf(word, sizeof(word), "%.*s", (int)strcspn(text, "="), text);
        for (size_t i = 0; i < ARRAY_SIZE(refusals); i++)
                if (name_matches(refusals[i].words, word))
                        return refusals[i].reason;
        return NULL;
}

const char *modifier_refusal(const char *text)
{
        if (text[strspn(text, "ukpPSRhGHIDeWb")])
                return modifier_word_refusal(text);
        for (size_t i = 0; i < ARRAY_SIZE(refusals); i++)
                if (strpbrk(text, refusals[i].letters))
                        return refusals[i].reason;
        return NULL;
}

int modifier_fail(const char *text, struct pmud_error *error)
{
        const char *reason = modifier_refusal(text);

        if (reason)
                return fail_syntax(error, "\"%s\" %s; leave it out", text, reason);
        return fail_syntax(error, "\"%s\" is not a modifier; use :u for user mode, :k for the kernel or :uk",
                           text);
}

int event_check_modes(struct event *event, struct pmud_error *error)
{
        if (event->modes & event->modes >> LEFT_OUT_SHIFT)
                return fail_syntax(error, "the modifiers of %s contradict each other; use :u, :k or :uk",
                                   event->name);
        event->modes &= BOTH_MODES;
        if (event->kernel_only && event->modes == EVENT_USER)
                return fail_syntax(
                        error,
                        "%s happens only in the kernel, so user mode would always read 0; leave out the :u",
                        event->name);
        if (event->kind != EVENT_TICKS && event->kind != EVENT_UNCORE)
                return 0;
        if (event->modes == EVENT_USER || event->modes == EVENT_KERNEL)
                return fail_syntax(error, "%s cannot tell user mode from the kernel; leave out the modifier",
                                   event->name);
        event->modes = 0;
        return 0;
}
