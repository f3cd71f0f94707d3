/*
 * Where names and lines come from. Each case builds its own programs and libraries, in an empty folder.
 * stacks-subject is on PATH, and $STACKS_SOURCES is this folder.
 */
#include <netinet/in.h>
#include <sys/socket.h>

#include "client/report/symbols.h"
#include "tests/stacks/traced.h"

#define WITH_LINES "kill < inner:1001* < middle:1101* < outer:1201 < main:2001 < "
#define WITHOUT_LINES "kill < outer < main < "
#define STRIPPED "kill < ? < ? < "
#define BUILD "-O2 -g -D_GNU_SOURCE -pthread \"$STACKS_SOURCES/subject.c\" -ldl -o subject"
#define SPLIT "objcopy --only-keep-debug --compress-debug-sections subject subject.debug && strip subject"
#define LINK "objcopy --add-gnu-debuglink=subject.debug subject"

static char folder[] = "/tmp/pmud-modules-XXXXXX";
static struct traced traced;

static void set_up(void)
{
        check(mkdtemp(folder));
        check_call(chdir(folder));
}

static void tear_down(void)
{
        traced_end(&traced);
        output_of("rm -r %s", folder);
}

static const struct stack_frame *run(const char *command)
{
        traced_end(&traced);
        traced_start(&traced, command);
        return traced_stack(&traced);
}

/* Builds a library whose run() calls back through a function of that name. */
static void build_library(const char *file, const char *function)
{
        output_of("echo 'int n; __attribute__((noinline)) void %s(void (*f)(void)) { f(); n++; }"
                  "void run(void (*f)(void)) { %s(f); n++; }' | cc -O2 -g -shared -fPIC -xc - -o %s",
                  function, function, file);
}

static const struct stack_frame *next_stack(void)
{
        traced_continue(&traced);
        return traced_stack(&traced);
}

static void other_ways_to_build_give_the_same_frames(void)
{
        static const char *const ways[] = { "clang", "cc -no-pie",
                                            "cc -gdwarf-4 -fno-asynchronous-unwind-tables", "cc -flto" };

        for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
                output_of("%s " BUILD, ways[i]);
                check_whole(run("./subject plain"), WITH_LINES);
        }
}

static void a_stripped_program_gives_offsets_that_addr2line_takes(void)
{
        output_of("cc -rdynamic " BUILD " && " SPLIT);

        const struct stack_frame *stack = run("./subject plain");
        check_whole(stack, "kill < ? < main < ");
        check_text(stack->caller->module, text("%s/subject", output_of("pwd -P")));
        check_contains(
                output_of("addr2line -e subject.debug %#llx", (unsigned long long)stack->caller->offset),
                "subject.c:1001");
}

static void code_without_unwind_tables_cuts_the_stack(void)
{
        output_of("cc " BUILD " -g0 -fno-asynchronous-unwind-tables -fno-unwind-tables");
        check_text(stack_text(run("./subject plain")), "kill < outer < cut");
}

/* Each copy is a new module, for which the debug file is looked up again. */
static const struct stack_frame *run_copy(void)
{
        output_of("cp subject copy && mv copy subject");
        return run("./subject plain");
}

static void a_linked_debug_file_is_used_if_it_is_of_the_same_build(void)
{
        static const char *const ids[] = { "sha1", "none" };

        for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
                output_of("rm -rf .debug && mkdir .debug && cc -Wl,--build-id=%s " BUILD " && " SPLIT
                          " && " LINK,
                          ids[i]);
                check_whole(run_copy(), WITH_LINES);
                output_of("mv subject.debug .debug && mkfifo subject.debug");
                check_whole(run_copy(), WITH_LINES);
                output_of("rm subject.debug && cp \"$(command -v stacks-subject)\" .debug/subject.debug");
                check_whole(run_copy(), STRIPPED);
        }
}

static void the_common_file_of_dwz_is_used(void)
{
        output_of("cc " BUILD
                  " && cp subject twin && mkdir lib && dwz -m lib/common -M lib/common subject twin");
        check_whole(run_copy(), WITH_LINES);
        output_of("rm lib/common && mkfifo lib/common");
        check_whole(run_copy(), WITHOUT_LINES);
}

static void debug_strings_that_do_not_end_are_not_read(void)
{
        output_of("cc " BUILD " && objcopy --dump-section .debug_str=strings subject && printf x >>strings &&"
                  "objcopy --update-section .debug_str=strings subject");
        check_whole(run("./subject plain"), WITHOUT_LINES);
}

static void a_containers_own_files_serve_after_its_end(void)
{
        const char *output;

        if (status_of(&output, "unshare -rm mount -t tmpfs none /usr/lib") != 0)
                skip("this user may not make a mount namespace");
        output_of("cc -Wl,--build-id=0x12345678 " BUILD " && " SPLIT " && mkdir inside");
        traced_start(&traced,
                     "unshare -rm sh -ec 'mount -t tmpfs none inside; mount -t tmpfs none /usr/lib/debug;"
                     "install -D subject.debug /usr/lib/debug/.build-id/12/345678.debug;"
                     "mv subject inside; exec inside/subject plain'");
        address_space_refresh(&traced.space);
        traced_kill(&traced);
        check_whole(traced_stack(&traced), WITH_LINES);
}

static void no_server_is_asked_for_debug_files(void)
{
        struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
        CLEANUP(closep) int server = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        socklen_t size = sizeof(address);

        check_call(bind(server, (struct sockaddr *)&address, size));
        check_call(getsockname(server, (struct sockaddr *)&address, &size));
        check_call(listen(server, 8));
        setenv("DEBUGINFOD_URLS", text("http://127.0.0.1:%u", ntohs(address.sin_port)), true);
        setenv("DEBUGINFOD_CACHE_PATH", text("%s/cache", folder), true);
        setenv("DEBUGINFOD_TIMEOUT", "1", true);
        output_of("cc -Wl,--build-id -s " BUILD);
        check_whole(run("./subject plain"), STRIPPED);
        check(accept(server, NULL, NULL) < 0 && errno == EAGAIN);
}

static void libraries_that_take_each_others_place_keep_their_names(void)
{
        build_library("a.so", "first");
        build_library("b.so", "other");
        build_library("new.so", "third");
        run("stacks-subject load ./a.so ./b.so ./b.so");
        check_whole(next_stack(), "outer:1201 < first < run < load < ");
        next_stack();
        check_whole(next_stack(), "outer:1201 < other < run < load < ");
        next_stack();
        output_of("mv new.so b.so");
        check_whole(next_stack(), "outer:1201 < third < run < load < ");
}

static void a_capture_may_be_older_than_dlclose(void)
{
        static struct traced earlier;

        build_library("a.so", "first");
        run("stacks-subject load ./a.so");
        traced_continue(&traced);
        address_space_refresh(&traced.space);
        earlier = traced;
        traced_continue(&traced);
        address_space_refresh(&traced.space);
        check_whole(address_space_unwind(&traced.space, &earlier.capture), " < first < run < load < ");
}

static void deleted_and_replaced_files_keep_their_names(void)
{
        build_library("a.so", "first");
        build_library("new.so", "other");
        output_of("cp \"$(command -v stacks-subject)\" subject");
        traced_start(&traced, "./subject load ./a.so");
        output_of("rm subject");
        traced_continue(&traced);
        address_space_refresh(&traced.space);
        output_of("mv new.so a.so");
        check_whole(traced_stack(&traced), "outer:1201 < first < run < load < ");
        check_text(strrchr(traced_stack(&traced)->caller->module, '/'), "/subject");
}

static void a_file_that_is_overwritten_gives_no_names(void)
{
        output_of("cp \"$(command -v stacks-subject)\" subject");
        traced_start(&traced, "./subject plain");
        address_space_refresh(&traced.space);
        traced_kill(&traced);
        output_of("cat /bin/sh >subject");
        check_text(stack_text(traced_stack(&traced)), "kill < ? < cut");
}

static void a_file_that_is_touched_keeps_its_names(void)
{
        build_library("a.so", "first");
        output_of("cp \"$(command -v stacks-subject)\" subject");
        run("./subject load ./a.so");
        output_of("touch -d yesterday subject");
        next_stack();
        output_of("touch subject");
        check_whole(next_stack(), "outer:1201 < load < ");
}

static long count_fds(void)
{
        CLEANUP(closedirp) DIR *fds = opendir("/proc/self/fd");
        long count = 0;

        check(fds);
        while (readdir(fds))
                count++;
        return count;
}

static void processes_share_their_files(void)
{
        static struct traced others[8];
        const struct stack_frame *stack = run("stacks-subject plain");
        long n_fds = count_fds();

        for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
                traced_start(&others[i], "stacks-subject plain");
                check(traced_stack(&others[i]) == stack);
        }
        check_equal(count_fds(), n_fds);
        for (size_t i = 0; i < ARRAY_SIZE(others); i++)
                traced_end(&others[i]);
}

static void files_that_nothing_maps_are_closed_in_time(void)
{
        long n_fds = 0;

        output_of("cp \"$(command -v stacks-subject)\" subject");
        for (unsigned i = 0; i < 30; i++) {
                check_whole(run_copy(), WITH_LINES);
                if (i == 20)
                        n_fds = count_fds();
        }
        check_equal(count_fds(), n_fds);
}

static void cpp_names_have_classes_and_no_parameters(void)
{
        output_of("echo 'int n; namespace shop { template <class T> struct cart {"
                  " __attribute__((always_inline)) void add(T f) { f(); n++; }"
                  " __attribute__((noinline)) void pay(T f, int) { add(f); n++; } }; }"
                  "extern \"C\" void run(void (*f)()) { shop::cart<void (*)()>().pay(f, n); n++; }' |"
                  "c++ -O2 -g -shared -fPIC -xc++ - -o a.so");
        run("stacks-subject load ./a.so");
        check_whole(next_stack(),
                    " < shop::cart<void (*)()>::add* < shop::cart<void (*)()>::pay < run < load < ");
}

static void rust_names_have_modules_and_no_hash(void)
{
        const char *output;

        if (status_of(&output, "rustc --version") != 0)
                skip("there is no rustc");
        output_of("echo 'mod cart { #[inline(always)] fn add(f: extern \"C\" fn()) { f(); f() }"
                  " #[inline(never)] pub fn pay(f: extern \"C\" fn()) { add(f); f() } }"
                  "#[no_mangle] pub extern \"C\" fn run(f: extern \"C\" fn()) { cart::pay(f); f() }' |"
                  "rustc -O -g --crate-type cdylib --crate-name shop - -o a.so");
        run("stacks-subject load ./a.so");
        check_whole(next_stack(), " < shop::cart::add* < shop::cart::pay < run < load < ");
}

static void symbols_are_shown_as_their_authors_wrote_them(void)
{
        static const char *const names[][2] = {
                { "parse.cold", "parse" },
                { "parse.part.0.isra.0.cold", "parse" },
                { "parse.constprop.12", "parse" },
                { "pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait" },
                { "main.partition", "main.partition" },
                { "_ZN4shop3payEi.cold", "shop::pay" },
                { "_RNvNtCs1234_4shop4cart3pay", "shop::cart::pay" },
                { "_ZN4shop4cart3pay17h0123456789abcdefE.llvm.123", "shop::cart::pay" },
                { "_ZNSt8_Rb_treeIiSt4pairIKiiESt10_Select1stIS2_ESt4lessIiESaIS2_EE8_M_eraseEPSt13_Rb_tree_nodeIS2_E",
                  "std::_Rb_tree<>::_M_erase" },
        };

        for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
                CLEANUP(freep) char *name = symbol_readable(names[i][0]);

                check_text(name, names[i][1]);
        }
}

static void the_public_alias_is_shown(void)
{
        output_of(
                "echo 'int n; static void a(void (*f)(void)) { f(); n++; }"
                "void __r(void (*)(void)) __attribute__((alias(\"a\")));"
                "void run64(void (*)(void)) __attribute__((alias(\"a\")));"
                "void run(void (*)(void)) __attribute__((weak, alias(\"a\")));' | cc -O2 -g -shared -fPIC -xc - -o a.so");
        run("stacks-subject load ./a.so");
        check_whole(next_stack(), "outer:1201 < run < load < ");
}

#define MODULE_CASE(function) UNIT_CASE_WITH(function, set_up, tear_down)

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                MODULE_CASE(other_ways_to_build_give_the_same_frames),
                MODULE_CASE(a_stripped_program_gives_offsets_that_addr2line_takes),
                MODULE_CASE(code_without_unwind_tables_cuts_the_stack),
                MODULE_CASE(a_linked_debug_file_is_used_if_it_is_of_the_same_build),
                MODULE_CASE(the_common_file_of_dwz_is_used),
                MODULE_CASE(debug_strings_that_do_not_end_are_not_read),
                MODULE_CASE(a_containers_own_files_serve_after_its_end),
                MODULE_CASE(no_server_is_asked_for_debug_files),
                MODULE_CASE(libraries_that_take_each_others_place_keep_their_names),
                MODULE_CASE(a_capture_may_be_older_than_dlclose),
                MODULE_CASE(deleted_and_replaced_files_keep_their_names),
                MODULE_CASE(a_file_that_is_overwritten_gives_no_names),
                MODULE_CASE(a_file_that_is_touched_keeps_its_names),
                MODULE_CASE(processes_share_their_files),
                MODULE_CASE(files_that_nothing_maps_are_closed_in_time),
                MODULE_CASE(cpp_names_have_classes_and_no_parameters),
                MODULE_CASE(rust_names_have_modules_and_no_hash),
                UNIT_CASE(symbols_are_shown_as_their_authors_wrote_them),
                MODULE_CASE(the_public_alias_is_shown),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
