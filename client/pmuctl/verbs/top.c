/* pmuctl top: the view on a full screen, or as plain text where there is none. */
#include <curses.h>
#include <string.h>
#include <sys/param.h>
#include <sys/ttydefaults.h>

#include "client/pmuctl/interval.h"
#include "client/pmuctl/output/losses.h"
#include "client/pmuctl/output/screen.h"
#include "client/pmuctl/verb.h"

#define MAX_KEYS 64

/* Between the headline and the keys, the grids scroll as one page. */
struct screen {
        struct view *view;
        int scroll;
        bool quit;
};

static void put_line(int y, const char *text, attr_t style)
{
        move(y, 0);
        attron(style);
        addstr(text);
        attroff(style);
}

/* Draws a line that ncurses must not fold. Items, which two blanks part, are dropped whole if need be. */
static void put_bar(int y, const char *text, attr_t style)
{
        static const struct grid_column column[] = { { "", true } };
        CLEANUP(grid_clear) struct grid grid = GRID(column);
        char line[GRID_LINE_SIZE];
        int length = (int)strlen(text);

        if (length > COLS)
                for (int i = 1; i <= COLS; i++)
                        if (text[i] == ' ' && text[i + 1] == ' ')
                                length = i;
        grid_add(&grid, "%.*s", length, text);
        grid_fit(&grid, (unsigned)COLS);
        if (grid_lines(&grid) > 0)
                put_line(y, grid_line(&grid, 1, line), style);
}

static int page_lines(const struct view *view)
{
        size_t n = 0;

        for (size_t i = 0; i < N_GRIDS; i++)
                n += grid_lines(&view->grids[i]) + (grid_lines(&view->grids[i]) > 0);
        return (int)n;
}

static void draw(struct screen *screen)
{
        struct view *view = screen->view;
        int room = LINES - 2, hidden = MAX(page_lines(view) - room, 0), y;
        char line[GRID_LINE_SIZE];

        screen->scroll = MAX(MIN(screen->scroll, hidden), 0);
        y = 1 - screen->scroll;
        erase();
        put_bar(0, view->headline, A_BOLD);
        for (struct grid *grid = view->grids; grid < view->grids + N_GRIDS; grid++) {
                grid_fit(grid, (unsigned)COLS);
                y += grid_lines(grid) > 0;
                for (size_t i = 0; i < grid_lines(grid); i++, y++) {
                        bool titles = i == 0 || y == 1; /* they stay while their rows scroll */

                        if (y < 1 || y > room)
                                continue;
                        put_line(y, grid_line(grid, titles ? 0 : i, line), A_NORMAL);
                        if (titles)
                                mvchgat(y, 0, -1, A_REVERSE, 0, NULL);
                }
        }
        snprintf(line, sizeof(line), "q quit  m %s  a %s%s", view->merge ? "by thread" : "merge",
                 view->so_far ? "recent spans" : "all spans", hidden > 0 ? "  arrows scroll" : "");
        if (LINES > 1)
                put_bar(LINES - 1, line, A_DIM);
        refresh();
}

static void obey(struct screen *screen, int key)
{
        struct view *view = screen->view;

        switch (key) {
        case 'q':
                screen->quit = true;
                break;
        case 'm':
        case 'a':
                view->merge ^= key == 'm';
                view->so_far ^= key == 'a';
                view_refresh(view);
                break;
        case CTRL('l'):
                clearok(curscr, true);
                break;
        case KEY_UP:
        case 'k':
                screen->scroll--;
                break;
        case KEY_DOWN:
        case 'j':
                screen->scroll++;
                break;
        case KEY_PPAGE:
                screen->scroll -= MAX(LINES - 3, 1);
                break;
        case KEY_NPAGE:
        case ' ':
                screen->scroll += MAX(LINES - 3, 1);
                break;
        case KEY_HOME:
                screen->scroll = 0;
                break;
        case KEY_END:
                screen->scroll = page_lines(view);
                break;
        default:
                break;
        }
}

/* Handles the waiting keys and returns their number. ncurses reports a resize as a key too. */
static unsigned obey_keys(struct screen *screen)
{
        unsigned n = 0;

        for (int key; n < MAX_KEYS && (key = getch()) != ERR; n++)
                obey(screen, key);
        if (n > 0)
                draw(screen);
        return n;
}

static void show_on_screen(struct view *view, struct interval *interval)
{
        struct screen screen = { .view = view };
        int keyboard = STDIN_FILENO;

        cbreak();
        noecho();
        nodelay(stdscr, true);
        keypad(stdscr, true);
        curs_set(0);

        for (draw(&screen); interval_next(interval); draw(&screen)) {
                while (clock_ns(CLOCK_MONOTONIC) < interval->next_ns) {
                        bool typed = view_wait(view, keyboard, interval->next_ns);

                        if (obey_keys(&screen) == 0 && typed)
                                keyboard = -1;                     /* the end of the input */
                        if (screen.quit || !isatty(STDOUT_FILENO)) /* or the terminal has hung up */
                                return;
                }
                view_refresh(view);
        }
}

/* Returns whether regions are missing from it. */
static bool print_text(struct view *view, FILE *out)
{
        char line[GRID_LINE_SIZE];

        fprintf(out, "%s\n", view->headline);
        for (struct grid *grid = view->grids; grid < view->grids + N_GRIDS; grid++) {
                grid_fit(grid, GRID_MAX_WIDTH);
                for (size_t i = 0; i < grid_lines(grid); i++)
                        fprintf(out, "%s%s\n", i == 0 ? "\n" : "", grid_line(grid, i, line));
        }
        losses_say(&view->lost, NULL);
        return losses_of_regions(&view->lost);
}

/* Returns the exit code. */
static int show_as_text(struct view *view, struct interval *interval, FILE *out)
{
        bool lost = print_text(view, out);

        while (fflush(out) == 0 && interval_next(interval)) {
                while (clock_ns(CLOCK_MONOTONIC) < interval->next_ns)
                        view_wait(view, -1, interval->next_ns);
                view_refresh(view);
                fputc('\n', out);
                lost |= print_text(view, out);
        }
        return lost ? EXIT_FAILURE : 0;
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(view_clear) struct view view = { 0 };
        struct interval interval = interval_start(options);
        SCREEN *terminal = NULL;
        int r = view_start(&view, options, error);

        if (r < 0)
                return r;
        interval.done = 1; /* the first report needs no wait */
        if (isatty(STDOUT_FILENO))
                terminal = newterm(NULL, stdout, stdin);
        if (terminal) {
                show_on_screen(&view, &interval);
                endwin();
                delscreen(terminal);
                return 0;
        }
        if (!options->count && !options->interval_ms)
                interval.count = 1;
        return show_as_text(&view, &interval, options->out);
}

const struct verb verb_top = {
        .name = "top",
        .summary = "free counters, bandwidth, regions, leases and feeds, full screen",
        .help = "Shows the counters free on each CPU, memory bandwidth (or the feed of -e), each region's\n"
                "spans since the last refresh, and who holds leases and feeds.\n\n"
                "Keys: q quits, m merges threads, a shows all spans so far, the arrows scroll.\n"
                "Without a terminal it prints text: once, unless -i or -n says otherwise.\n",
        .options = OPTION_INTERVAL | OPTION_COUNT | OPTION_PID | OPTION_MERGE | OPTION_EVENTS | OPTION_CPUS,
        .run = run,
};
