/*
 * Between the headline and the keys, the tables scroll as one page. One region is "selected", and Enter puts
 * its detail in that page's place.
 */
#include <curses.h>
#include <string.h>
#include <sys/param.h>
#include <sys/ttydefaults.h>

#include "base/text.h"
#include "client/pmuctl/top/top.h"

#define MAX_KEYS 64
/* Only the regions near the screen are formatted, in blocks of so many lines, so that columns seldom move. */
#define BLOCK_LINES 1000
#define ESCAPE 27
#define ESCAPE_MS 50 /* to tell that key from the start of an arrow's sequence */

struct screen {
        struct view *view;
        int scroll, detail_scroll;
        struct target selected; /* it stays selected when the order changes */
        bool seek_selected;     /* the next drawing scrolls to it */
        struct region_detail detail;
        bool typing; /* keys go into the filter */
        bool quit;
};

static void put_line(int y, const char *text, attr_t style)
{
        move(y, 0);
        attron(style);
        addstr(text);
        attroff(style);
}

/* Draws a line that ncurses must not fold, of any length and bytes. */
static void put_cut(int y, const char *text, int length, attr_t style)
{
        static const struct column columns[] = { NAME_COLUMN("", 0) };
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_FITTED, columns);
        char line[TABLE_LINE_SIZE];

        table_format(table, "%.*s", length, text);
        table_fit(table, (unsigned)COLS);
        if (table_lines(table) > 0)
                put_line(y, table_line(table, 1, line), style);
}

/* Draws items that are separated by two blanks. Those that do not fit are dropped whole. */
static void put_bar(int y, const char *text, attr_t style)
{
        int length = (int)strlen(text);

        if (length > COLS)
                for (int i = 1; i <= COLS; i++)
                        if (text[i] == ' ' && text[i + 1] == ' ')
                                length = i;
        put_cut(y, text, length, style);
}

static int lines_of(const struct view *view, size_t table)
{
        return (int)(table == TOP_REGIONS ? view->list.n_lines : table_lines(view->tables[table]));
}

/* The lines of the page that the first so many tables take, each with a blank one above it. */
static int page_lines(const struct view *view, size_t n_tables)
{
        int n = 0;

        for (size_t i = 0; i < n_tables; i++)
                n += lines_of(view, i) + (lines_of(view, i) > 0);
        return n;
}

static int page_line_of(const struct view *view, size_t entry)
{
        return page_lines(view, TOP_REGIONS) + 1 + (int)view->list.entries[entry].line;
}

/* The selected region's index in the list, or 0 if it has gone. */
static size_t find_selected(const struct screen *screen)
{
        const struct region_list *list = &screen->view->list;

        for (size_t i = 0; screen->selected.region[0] && i < list->n_entries; i++) {
                struct target target = region_list_target(list, i);

                if (region_targets_compare(&target, &screen->selected) == 0)
                        return i;
        }
        return 0;
}

/* Scrolls to the selected region, or else selects one that is in sight. Returns its line of the page. */
static int update_selection(struct screen *screen, int room)
{
        const struct view *view = screen->view;
        size_t at = find_selected(screen), n = view->list.n_entries;

        if (n == 0)
                return -1;
        if (screen->seek_selected) {
                int line = page_line_of(view, at);

                /* The screen's first line is taken by the titles. */
                screen->scroll = MAX(MIN(MAX(screen->scroll, line - room + 1), line - 1), 0);
                screen->seek_selected = false;
        }
        while (at + 1 < n && page_line_of(view, at) <= screen->scroll)
                at++;
        while (at > 0 && page_line_of(view, at) >= screen->scroll + room)
                at--;
        screen->selected = region_list_target(&view->list, at);
        return page_line_of(view, at);
}

static void draw_keys(const struct screen *screen, bool scrolls)
{
        const struct view *view = screen->view;
        const struct region_choices *choices = &view->choices;
        const struct region_report *regions = &view->overview.regions.regions;
        char line[TABLE_LINE_SIZE];

        if (screen->typing)
                snprintf(line, sizeof(line), "filter: %s_  Enter keeps it  Esc clears it", choices->filter);
        else
                snprintf(line, sizeof(line), "q quit%s  Enter why  s by %s  / %s%s  m %s  a %s  e %s  c %s",
                         scrolls ? "  arrows scroll" : "", region_order_name(choices->order),
                         choices->filter[0] ? "only " : "filter", choices->filter,
                         regions->merge ? "threads" : "merge", regions->only_new ? "all spans" : "recent",
                         choices->first_event_only ? "all events" : "one event",
                         view->overview.sources[OVERVIEW_CGROUPS].is_off ? "services" : "no services");
        put_bar(LINES - 1, line, screen->typing ? A_BOLD : A_DIM);
}

static void draw_tables(struct screen *screen, int room)
{
        struct view *view = screen->view;
        int hidden = MAX(page_lines(view, N_TABLES) - room, 0);
        char line[TABLE_LINE_SIZE];

        screen->scroll = MAX(MIN(screen->scroll, hidden), 0);

        int selected = update_selection(screen, room), y = 1 - screen->scroll;
        int above =
                MAX(MIN(screen->scroll - page_lines(view, TOP_REGIONS), lines_of(view, TOP_REGIONS)) - 2, 0);
        int skipped = above / BLOCK_LINES * BLOCK_LINES;

        view_show_regions(view, 1 + skipped, 2 + skipped + BLOCK_LINES + MAX(room, BLOCK_LINES));
        for (size_t at = 0; at < N_TABLES; at++) {
                struct table *table = view->tables[at];

                table_fit(table, (unsigned)COLS);
                y += lines_of(view, at) > 0;
                for (int i = 0; i < lines_of(view, at); i++, y++) {
                        bool titles = i == 0 || y == 1; /* they stay while their rows scroll */
                        size_t row = titles ? 0 : i - (at == TOP_REGIONS ? skipped : 0);

                        /* A table is short of lines only for lack of memory. */
                        if (y < 1 || y > room || row >= table_lines(table))
                                continue;
                        put_line(y, table_line(table, row, line), A_NORMAL);
                        if (titles || y - 1 + screen->scroll == selected)
                                mvchgat(y, 0, -1, titles ? A_REVERSE : A_BOLD | A_UNDERLINE, 0, NULL);
                }
        }
        if (LINES > 1)
                draw_keys(screen, hidden > 0);
}

static void draw_detail(struct screen *screen, int room)
{
        const char *text = screen->detail.text ?: "";
        char keys[128];
        int n_lines = 0;

        for (const char *c = text; *c; c++)
                n_lines += *c == '\n';
        screen->detail_scroll = MAX(MIN(screen->detail_scroll, n_lines - room), 0);

        for (int y = 1 - screen->detail_scroll; *text && y <= room; y++) {
                int length = (int)strcspn(text, "\n");

                if (y >= 1)
                        put_cut(y, text, length, strncmp(text, "== ", 3) == 0 ? A_REVERSE : A_NORMAL);
                text += length + (text[length] != '\0');
        }
        snprintf(keys, sizeof(keys), "Enter back  q quit%s  %s", n_lines > room ? "  arrows scroll" : "",
                 screen->detail.has_ended ? "(as last seen)" : "(all spans so far)");
        if (LINES > 1)
                put_bar(LINES - 1, keys, A_DIM);
}

static void draw(struct screen *screen)
{
        erase();
        put_bar(0, screen->view->headline, A_BOLD);
        if (screen->detail.is_open)
                draw_detail(screen, LINES - 2);
        else
                draw_tables(screen, LINES - 2);
        refresh();
}

static void refresh_detail(struct screen *screen)
{
        screen->detail.width = (unsigned)COLS;
        if (screen->detail.is_open)
                region_detail_refresh(&screen->detail, screen->view);
}

static bool is_enter(int key)
{
        return key == '\n' || key == '\r' || key == KEY_ENTER;
}

static bool is_backspace(int key)
{
        return key == KEY_BACKSPACE || key == CERASE || key == '\b';
}

static void type_filter(struct screen *screen, int key)
{
        struct region_choices *choices = &screen->view->choices;
        size_t length = strlen(choices->filter);

        screen->typing = key != ESCAPE && !is_enter(key);
        if (key == ESCAPE || key == CTRL('u'))
                length = 0;
        else if (is_backspace(key))
                while (length > 0 && (choices->filter[--length] & 0xc0) == 0x80)
                        continue; /* to the first byte of a character */
        else if (key >= ' ' && key <= UINT8_MAX && length + 1 < sizeof(choices->filter))
                choices->filter[length++] = (char)key;
        choices->filter[length] = '\0';
        view_arrange(screen->view);
        screen->seek_selected = true;
}

/* Up and down go from region to region, and scroll beyond the first and the last. */
static void step(struct screen *screen, int by)
{
        const struct view *view = screen->view;
        size_t next = find_selected(screen) + (size_t)by;

        if (screen->detail.is_open)
                screen->detail_scroll += by;
        else if (next < view->list.n_entries) {
                screen->selected = region_list_target(&view->list, next);
                screen->seek_selected = true;
        } else
                screen->scroll += by;
}

static void handle_key_in_tables(struct screen *screen, int key)
{
        struct view *view = screen->view;

        if (is_enter(key) && view->list.n_entries > 0) {
                size_t first = view->list.entries[find_selected(screen)].first;
                struct row_buffer buffer;

                region_detail_open(&screen->detail, view, report_row(view->list.report, first, &buffer),
                                   (unsigned)COLS);
                screen->detail_scroll = 0;
                refresh_detail(screen);
        } else if (key == 'm' || key == 'a') {
                struct region_report *regions = &view->overview.regions.regions;

                view_toggle_regions(view, key == 'm' ? &regions->merge : &regions->only_new);
        } else if (key == 's') {
                view->choices.order = (view->choices.order + 1) % N_REGION_ORDERS;
                view_arrange(view);
                screen->selected = (struct target){ 0 };
                screen->seek_selected = true;
        } else if (key == 'e') {
                view->choices.first_event_only ^= true;
                view_arrange(view);
                screen->seek_selected = true;
        } else if (key == 'c')
                view_toggle_services(view);
        else if (key == ESCAPE)
                type_filter(screen, key);
        else if (key == '/')
                screen->typing = true;
}

static void handle_key(struct screen *screen, int key)
{
        int *scroll = screen->detail.is_open ? &screen->detail_scroll : &screen->scroll;

        switch (key) {
        case 'q':
                screen->quit = true;
                break;
        case CTRL('l'):
                clearok(curscr, true);
                break;
        case KEY_RESIZE:
                refresh_detail(screen);
                break;
        case KEY_UP:
        case 'k':
                step(screen, -1);
                break;
        case KEY_DOWN:
        case 'j':
                step(screen, 1);
                break;
        case KEY_PPAGE:
                *scroll -= MAX(LINES - 3, 1);
                break;
        case KEY_NPAGE:
        case ' ':
                *scroll += MAX(LINES - 3, 1);
                break;
        case KEY_HOME:
                *scroll = 0;
                break;
        case KEY_END:
                *scroll = INT32_MAX / 2;
                break;
        default:
                if (!screen->detail.is_open)
                        handle_key_in_tables(screen, key);
                else if (is_enter(key) || is_backspace(key) || key == ESCAPE || key == KEY_LEFT)
                        region_detail_close(&screen->detail);
                break;
        }
}

/* ncurses reports a resize as a key too, so this looks for keys even if the input is not readable. */
static bool handle_keys(struct loop *loop, bool is_readable)
{
        struct screen *screen = loop->context;
        unsigned n = 0;

        for (int key; n < MAX_KEYS && (key = getch()) != ERR; n++)
                (screen->typing ? type_filter : handle_key)(screen, key);
        if (n > 0)
                draw(screen);
        else if (is_readable)
                loop->fd = -1; /* the input has ended */
        /* A terminal that has hung up is no longer a tty. */
        return !screen->quit && isatty(STDOUT_FILENO);
}

static int draw_sample(struct loop *loop, struct pmud_error *error)
{
        struct screen *screen = loop->context;

        view_update(screen->view);
        refresh_detail(screen);
        draw(screen);
        return 0;
}

bool terminal_show(struct view *view, int *result, struct pmud_error *error)
{
        SCREEN *terminal = isatty(STDOUT_FILENO) ? newterm(NULL, stdout, stdin) : NULL;
        struct loop *loop = &view->overview.loop;
        struct screen screen = { .view = view };

        if (!terminal)
                return false;
        cbreak();
        noecho();
        nodelay(stdscr, true);
        keypad(stdscr, true);
        set_escdelay(ESCAPE_MS);
        curs_set(0);

        draw(&screen);
        loop->report = draw_sample;
        loop->serve = handle_keys;
        loop->fd = STDIN_FILENO;
        loop->context = &screen;
        *result = loop_run_to_end(loop, error);

        region_detail_close(&screen.detail);
        endwin();
        delscreen(terminal);
        return true;
}
