/* SPDX-License-Identifier: MIT */
/* A span that lasts to the end of its block, however the block is left. Include <pmud.h>, not this. */
#ifndef PMUD_SCOPE_H
#define PMUD_SCOPE_H

PMUD_HELPER struct pmud_region *pmud_scope_enter(struct pmud_region *region)
{
        pmud_region_begin(region);
        return region;
}

static __inline__ __attribute__((__always_inline__, __unused__)) void
pmud_scope_leave(struct pmud_region **region)
{
        pmud_region_end(*region);
}

#define PMUD_SCOPE_NAME(number) PMUD_SCOPE_JOIN(pmud_scope_, number)
#define PMUD_SCOPE_JOIN(prefix, number) prefix##number

/* { PMUD_REGION_SCOPE(rx); handle_burst(); } */
#define PMUD_REGION_SCOPE(region)                                                                       \
        __attribute__((__cleanup__(pmud_scope_leave), __unused__)) struct pmud_region *PMUD_SCOPE_NAME( \
                __COUNTER__) = pmud_scope_enter(region)

#ifdef PMUD_DISABLE

/* Arguments are still evaluated and checked, so a build with this and one without behave alike. */
#define PMUD_NOTHING(name, ...)                                                                 \
        static __inline__ __attribute__((__always_inline__, __unused__)) void name(__VA_ARGS__) \
        {                                                                                       \
        }
#define PMUD_UNUSED __attribute__((__unused__))

PMUD_NOTHING(pmud_tag, PMUD_UNUSED uint64_t tag)
PMUD_NOTHING(pmud_scope_begin, PMUD_UNUSED struct pmud_scope *scope, PMUD_UNUSED const char *name)
PMUD_NOTHING(pmud_scope_end, PMUD_UNUSED struct pmud_scope *scope)
PMUD_NOTHING(pmud_span_begin, PMUD_UNUSED struct pmud_span *span, PMUD_UNUSED const char *name)
PMUD_NOTHING(pmud_span_pause, PMUD_UNUSED struct pmud_span *span)
PMUD_NOTHING(pmud_span_resume, PMUD_UNUSED struct pmud_span *span)
PMUD_NOTHING(pmud_span_end, PMUD_UNUSED struct pmud_span *span)
PMUD_NOTHING(pmud_span_only_ticks, PMUD_UNUSED struct pmud_span *span)
PMUD_NOTHING(pmud_span_cancel, PMUD_UNUSED struct pmud_span *span)
PMUD_NOTHING(pmud_collection_begin, void)
PMUD_NOTHING(pmud_collection_end, void)

#define PMUD_SCOPE(name) PMUD_UNUSED const char *const PMUD_SCOPE_NAME(__COUNTER__) = (name)

#else

struct pmud_open_scope {
        struct pmud_scope *scope;
        struct pmud_site site;
};

/* Only a name that is a constant can be remembered at its site. */
static __inline__ __attribute__((__always_inline__, __unused__)) struct pmud_open_scope
pmud_scope_open(struct pmud_scope *scope, struct pmud_site *site, bool is_constant, const char *name)
{
        struct pmud_open_scope result = { scope, { 0, 0 } };

#ifndef __clang_analyzer__
        if (is_constant) {
                result.site = pmud_scope_begin_at(scope, site, name);
                return result;
        }
#endif
        pmud_scope_begin_slow(scope, PMUD_NULL, name);
        PMUD_WRITTEN(scope, sizeof(*scope));
        result.site = scope->site;
        return result;
}

static __inline__ __attribute__((__always_inline__, __unused__)) void
pmud_scope_close(const struct pmud_open_scope *opened)
{
#ifndef __clang_analyzer__
        pmud_scope_end_at(opened->scope, opened->site);
#else
        pmud_scope_end(opened->scope);
#endif
}

/*
 * A goto past a scope would end one that never began. C++ refuses that, and C does so for a type of variable
 * length.
 */
#ifdef __cplusplus
#define PMUD_NO_JUMP_HERE(type)
#else
PMUD_HELPER int pmud_one(void)
{
        return 1;
}

/* clang-format off */
#define PMUD_NO_JUMP_HERE(type)                                                    \
        _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wvla\"") \
        typedef char type[pmud_one()] __attribute__((__unused__));                 \
        _Pragma("GCC diagnostic pop")
/* clang-format on */
#endif

/* A static's initialiser is judged before inlining, which could make one site's name many constants. */
#define PMUD_SCOPE_NUMBERED(name, n)                                                               \
        static struct pmud_site PMUD_SCOPE_JOIN(pmud_site_, n);                                    \
        static const bool PMUD_SCOPE_JOIN(pmud_is_constant_, n) = __builtin_constant_p(name);      \
        PMUD_NO_JUMP_HERE(PMUD_SCOPE_JOIN(pmud_no_jump_past_scope_, n))                            \
        struct pmud_scope PMUD_SCOPE_JOIN(pmud_scope_, n);                                         \
        __attribute__((__cleanup__(pmud_scope_close), __unused__)) const struct pmud_open_scope    \
        PMUD_SCOPE_JOIN(pmud_open_, n) =                                                           \
                pmud_scope_open(&PMUD_SCOPE_JOIN(pmud_scope_, n), &PMUD_SCOPE_JOIN(pmud_site_, n), \
                                PMUD_SCOPE_JOIN(pmud_is_constant_, n), (name))

/* { PMUD_SCOPE("request"); handle(request); } */
#define PMUD_SCOPE(name) PMUD_SCOPE_NUMBERED(name, __COUNTER__)

#endif

#ifdef __cplusplus
namespace pmud
{

/* { pmud::span span(rx); if (!handle_burst()) span.cancel(); } */
class span
{
      public:
        explicit span(pmud_region *region) noexcept : region_(pmud_scope_enter(region))
        {
        }
        span(const span &) = delete;
        span &operator=(const span &) = delete;
        ~span()
        {
                pmud_region_end(region_);
        }

        void cancel() noexcept
        {
                pmud_region_cancel(region_);
                region_ = nullptr;
        }

      private:
        pmud_region *region_;
};

} // namespace pmud
#endif

#endif
