/* SPDX-License-Identifier: MIT */
/*
 * Owning types for C++17: a lease and a feed that close themselves, and can be moved but not copied.
 *
 * A constructor throws pmud::error, or with a `pmud_error &` leaves the object empty instead. Reads are as
 * cheap as in C, never throw, and return what <pmud.h> says, or -EBADF if the object is empty. get() is for
 * the other calls of <pmud.h>, whose rules for threads hold here too.
 */
#ifndef PMUD_HPP
#define PMUD_HPP

#include <array>
#include <cerrno>
#include <memory>
#include <pmud.h>
#include <stdexcept>

namespace pmud
{

/* Room for the values of any lease or feed. */
using values = std::array<uint64_t, PMUD_MAX_EVENTS>;

/* what() is pmud's message. */
class error : public std::runtime_error
{
      public:
        explicit error(const pmud_error &cause) : std::runtime_error(cause.message), cause_(cause)
        {
        }

        /* A negative errno. */
        int code() const noexcept
        {
                return cause_.code;
        }
        const char *reason() const noexcept
        {
                return cause_.reason;
        }

      private:
        pmud_error cause_;
};

namespace detail
{

struct closer {
        void operator()(pmud_lease *handle) const noexcept
        {
                pmud_lease_close(handle);
        }
        void operator()(pmud_feed *handle) const noexcept
        {
                pmud_feed_close(handle);
        }
};

template <typename Handle, int (*open)(Handle **, const char *, const pmud_options *, pmud_error *)>
class owner
{
      public:
        owner() noexcept = default;
        /* Takes over a handle from C. */
        explicit owner(Handle *handle) noexcept : handle_(handle)
        {
        }
        /* `options.size` need not be set. */
        owner(const char *events, pmud_options options, pmud_error &failure) noexcept
        {
                Handle *handle = nullptr;

                options.size = sizeof(options);
                open(&handle, events, &options, &failure);
                handle_.reset(handle);
        }
        owner(const char *events, pmud_error &failure) noexcept : owner(events, {}, failure)
        {
        }
#ifdef __cpp_exceptions
        explicit owner(const char *events, const pmud_options &options = {})
        {
                pmud_error failure;

                if (!(*this = owner(events, options, failure)))
                        throw error(failure);
        }
#endif

        explicit operator bool() const noexcept
        {
                return handle_ != nullptr;
        }
        Handle *get() const noexcept
        {
                return handle_.get();
        }
        /* Hands the handle to the caller, who closes it. */
        [[nodiscard]] Handle *release() noexcept
        {
                return handle_.release();
        }
        void close() noexcept
        {
                handle_.reset();
        }

      private:
        std::unique_ptr<Handle, closer> handle_;
};

} // namespace detail

/* pmud::lease lease("cycles,instructions"); */
class lease : public detail::owner<pmud_lease, pmud_lease_open>
{
      public:
        using owner::owner;

        [[nodiscard]] int read(values &ret) noexcept
        {
                return get() ? pmud_read(get(), ret.data()) : -EBADF;
        }
        [[nodiscard]] int read(unsigned counter, uint64_t &ret) noexcept
        {
                return get() ? pmud_read_one(get(), counter, &ret) : -EBADF;
        }
        int write(unsigned counter, uint64_t value) noexcept
        {
                return get() ? pmud_write(get(), counter, value) : -EBADF;
        }
        int stop() noexcept
        {
                return get() ? pmud_stop(get()) : -EBADF;
        }
        int start() noexcept
        {
                return get() ? pmud_start(get()) : -EBADF;
        }
        int recover() noexcept
        {
                return get() ? pmud_lease_recover(get()) : -EBADF;
        }
        int describe(unsigned counter, pmud_counter &ret) const noexcept
        {
                ret.size = sizeof(ret);
                return get() ? pmud_lease_describe(get(), counter, &ret) : -EBADF;
        }

        uint64_t epoch() const noexcept
        {
                return get() ? pmud_lease_epoch(get()) : 0;
        }
        uint64_t id() const noexcept
        {
                return pmud_lease_id(get());
        }
        unsigned counters() const noexcept
        {
                return pmud_lease_counters(get());
        }
        bool is_inline() const noexcept
        {
                return pmud_lease_is_inline(get());
        }

        /* A region for pmud::span, which the lease owns. That of an empty lease is null, and does nothing. */
        pmud_region *region(const char *name, pmud_error &failure) noexcept
        {
                pmud_region *found = nullptr;

                pmud_region_open(&found, get(), name, &failure);
                return found;
        }
#ifdef __cpp_exceptions
        pmud_region *region(const char *name)
        {
                pmud_error failure;
                pmud_region *found = nullptr;

                if (pmud_region_open(&found, get(), name, &failure) < 0)
                        throw error(failure);
                return found;
        }
#endif
};

/* pmud::feed feed("mem-read,mem-write"); */
class feed : public detail::owner<pmud_feed, pmud_feed_open>
{
      public:
        using owner::owner;

        [[nodiscard]] int read(values &ret, uint64_t *time_ns = nullptr) const noexcept
        {
                return get() ? pmud_feed_read(get(), ret.data(), time_ns) : -EBADF;
        }
        int refresh(pmud_error *failure = nullptr) noexcept
        {
                if (get())
                        return pmud_feed_refresh(get(), failure);
                if (failure)
                        *failure = { -EBADF, "closed", "the feed is closed; open another" };
                return -EBADF;
        }
        int describe(unsigned counter, pmud_counter &ret) const noexcept
        {
                ret.size = sizeof(ret);
                return get() ? pmud_feed_describe(get(), counter, &ret) : -EBADF;
        }

        uint64_t id() const noexcept
        {
                return get() ? pmud_feed_id(get()) : 0;
        }
        unsigned counters() const noexcept
        {
                return get() ? pmud_feed_counters(get()) : 0;
        }
        unsigned domains() const noexcept
        {
                return get() ? pmud_feed_domains(get()) : 0;
        }
};

} // namespace pmud

#endif
