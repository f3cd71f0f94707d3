/* Turns one object of an event file into a list of terms, as perf's build does. */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/events/files.h"

struct pair {
        const char *key, *value;
};

/* Members that are a field's value. */
static const struct pair fields[] = {
        { "AnyThread", "any" },
        { "CounterMask", "cmask" },
        { "EdgeDetect", "edge" },
        { "EnAllCores", "enallcores" },
        { "EnAllSlices", "enallslices" },
        { "FCMask", "fc_mask" },
        { "Invert", "inv" },
        { "NodeType", "type" },
        { "PortMask", "ch_mask" },
        { "RdWrMask", "rdwrmask" },
        { "SliceId", "sliceid" },
        { "ThreadMask", "threadmask" },
};

static const struct {
        uint64_t index;
        const char *field;
} extra_registers[] = {
        { 0x1a6, "offcore_rsp" },
        { 0x1a7, "offcore_rsp" },
        { 0x3f6, "ldlat" },
        { 0x3f7, "frontend" },
};

/* Intel gives the events of fixed counters made-up codes, which older kernels do not take. */
static const struct pair fixed_events[] = {
        { "inst_retired.any|inst_retired.prec_dist", "event=0xc0" },
        { "cpu_clk_unhalted.thread|cpu_clk_unhalted.core", "event=0x3c" },
        { "cpu_clk_unhalted.thread_any", "event=0x3c,any=1" },
        { "cpu_clk_unhalted.ref", "event=0,umask=0x03" },
        { "topdown_bad_speculation.all", "event=0x73" },
        { "topdown_fe_bound.all", "event=0x9c,umask=0x01" },
        { "topdown_retiring.all", "event=0xc2,umask=0x02" },
};

/* Units that are not simply a PMU's name or what follows its "uncore_". */
static const struct pair units[] = {
        { "CBO", "uncore_cbox" },   { "SBO", "uncore_sbox" },   { "QPI LL", "uncore_qpi" },
        { "UPI LL", "uncore_upi" }, { "iMPH-U", "uncore_arb" }, { "L3PMC", "amd_l3" },
        { "DFPMC", "amd_df" },      { "UMCPMC", "amd_umc" },    { "CPU-M-CF", "cpum_cf" },
};

struct reader {
        json_object *object, *standard;
        char terms[ALIAS_TEXT_MAX];
        char *problem; /* the first thing found wrong; reading goes on regardless */
        size_t size;
};

static const char *look_up(const struct pair *table, size_t count, const char *name)
{
        for (size_t i = 0; i < count; i++)
                if (name_matches(table[i].key, name))
                        return table[i].value;
        return NULL;
}

const char *json_text(json_object *object, const char *key)
{
        return json_object_get_string(json_object_object_get(object, key));
}

static void complain(struct reader *reader, const char *key, const char *text, const char *wanted)
{
        if (!reader->problem[0])
                snprintf(reader->problem, reader->size, "%s is \"%.40s\", not %s", key, text, wanted);
}

static json_object *member(const struct reader *reader, const char *key)
{
        return json_object_object_get(reader->object, key) ?: json_object_object_get(reader->standard, key);
}

/* A member's text; NULL if it is absent or empty. */
static const char *text_of(const struct reader *reader, const char *key)
{
        const char *text = json_object_get_string(member(reader, key));

        return text && text[strspn(text, BLANKS)] ? text : NULL;
}

/* "0xB7, 0xBB" offers two codes, and the first is taken. 0 if it is absent. */
static uint64_t number_of(struct reader *reader, const char *key)
{
        const char *text = text_of(reader, key);
        uint64_t value = 0;
        char first[40];

        if (json_object_is_type(member(reader, key), json_type_boolean))
                return json_object_get_boolean(member(reader, key));
        if (!text)
                return 0;
        if (snprintf(first, sizeof(first), "%.*s", (int)strcspn(text, ","), text) >= (int)sizeof(first) ||
            word_to_number(word_trim(first), &value) < 0)
                complain(reader, key, text, "a number in decimal, or in hex after 0x");
        return value;
}

static double factor_of(struct reader *reader, const char *key, const char **rest)
{
        const char *text = text_of(reader, key);
        double value = 0;

        if (text && (word_to_scale(text, &value, rest) < 0 || (rest && **rest == ',')))
                complain(reader, key, text, "a positive number with a decimal point");
        return value;
}

PRINTF(2, 3) static void add_text(struct reader *reader, const char *format, ...)
{
        size_t used = strlen(reader->terms), room = sizeof(reader->terms) - used;
        va_list arguments;

        va_start(arguments, format);
        if (vsnprintf(reader->terms + used, room, format, arguments) >= (int)room)
                complain(reader, "the list of terms", reader->terms, "within the limit of 511 bytes");
        va_end(arguments);
}

static void add_field(struct reader *reader, const char *field, uint64_t value)
{
        if (value)
                add_text(reader, ",%s=0x%" PRIx64, field, value);
}

static void read_extra_register(struct reader *reader)
{
        uint64_t index = number_of(reader, "MSRIndex");

        for (size_t i = 0; i < ARRAY_SIZE(extra_registers); i++)
                if (extra_registers[i].index == index) {
                        add_field(reader, extra_registers[i].field, number_of(reader, "MSRValue"));
                        return;
                }
        if (index)
                complain(reader, "MSRIndex", text_of(reader, "MSRIndex"),
                         "a register that the kernel has a field for");
}

static void read_event(struct reader *reader, struct file_entry *entry, const char *name)
{
        const char *fixed = look_up(fixed_events, ARRAY_SIZE(fixed_events), name),
                   *filter = text_of(reader, "Filter");
        const char *key = "EventCode", *field = "event";

        if (text_of(reader, "ConfigCode"))
                key = "ConfigCode", field = "config";
        else if (text_of(reader, "EventidCode"))
                key = "EventidCode", field = "eventid";
        entry->code = number_of(reader, key) | number_of(reader, "ExtSel") << 8;
        if (fixed && entry->code == 0) {
                add_text(reader, "%s", fixed);
                return;
        }
        /* perf's files leave out a code of 0, but then they name a unit or a mask. */
        if (!text_of(reader, key) && !text_of(reader, "UMask") && !text_of(reader, "Unit"))
                complain(reader, key, "", "a number");

        add_text(reader, "%s=0x%" PRIx64, field, entry->code);
        add_field(reader, "umask", number_of(reader, "UMask") | number_of(reader, "UMaskExt") << 8);
        for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
                add_field(reader, fields[i].value, number_of(reader, fields[i].key));
        read_extra_register(reader);
        if (filter && strchr(filter, '='))
                add_text(reader, ",%s", filter);
}

static void read_recipe(struct reader *reader, struct file_entry *entry)
{
        json_object *sum = member(reader, "Sum");
        size_t count = json_object_is_type(sum, json_type_array) ? json_object_array_length(sum) : 0;

        entry->recipe = true;
        entry->bytes_per_count = factor_of(reader, "BytesPerCount", NULL);
        entry->bytes_per_unit = factor_of(reader, "BytesPerUnit", NULL);
        if (!text_of(reader, "Unit"))
                complain(reader, "Unit", "", "the name of the PMUs to add up");
        if (count == 0 || count > RECIPE_SUM_MAX)
                complain(reader, "Sum", json_object_get_string(sum), "a list of 1 to 8 events");
        for (size_t i = 0; i < count && i < RECIPE_SUM_MAX; i++)
                add_text(reader, "%s%s", i ? ";" : "",
                         json_object_get_string(json_object_array_get_idx(sum, i)) ?: "");
}

/* Patterns for the PMUs of a unit; "hisi_sccl,ddrc" stands for hisi_sccl1_ddrc0 and its kin. */
static char *pmus_of(const char *unit)
{
        const char *known = look_up(units, ARRAY_SIZE(units), unit), *comma = strchr(unit, ',');
        char *patterns;

        if (known)
                return strdup(known);
        if (comma)
                return asprintf(&patterns, "%.*s*_%s*", (int)(comma - unit), unit, comma + 1) < 0 ? NULL
                                                                                                  : patterns;
        return asprintf(&patterns, "%s|uncore_%s", unit, unit) < 0 ? NULL : patterns;
}

static bool is_typeable(const char *name)
{
        for (const unsigned char *at = (const unsigned char *)name; *at; at++)
                if (*at <= ' ' || *at > '~' || strchr(",/{}", *at))
                        return false;
        return strlen(name) <= EVENT_NAME_MAX;
}

static int copy_strings(const struct reader *reader, struct file_entry *entry, const struct pmu_alias *alias)
{
        const char *unit = text_of(reader, "Unit"), *compat = text_of(reader, "Compat");
        const char *class = text_of(reader, "Class");

        if (unit && name_matches("cpu|core", unit))
                unit = NULL;
        entry->pmus = unit ? pmus_of(unit) : NULL;
        entry->compat = compat ? strdup(compat) : NULL;
        entry->class = class ? strdup(class) : NULL;
        if (!unit == !entry->pmus && !compat == !entry->compat && !class == !entry->class &&
            pmu_alias_copy(&entry->alias, alias) == 0)
                return 1;
        file_entry_clear(entry);
        return -ENOMEM;
}

int file_entry_read(struct file_entry *entry, json_object *object, json_object *standard, char *problem,
                    size_t size)
{
        const char *reference = json_text(object, "ArchStdEvent"), *unit = NULL;
        struct reader reader = { object, NULL, "", problem, size };
        char name[EVENT_NAME_MAX + 2];

        *entry = (struct file_entry){ 0 };
        problem[0] = '\0';
        if (reference) {
                name_fold_copy(name, sizeof(name), reference, strlen(reference));
                reader.standard = json_object_object_get(standard, name);
        }
        /* Without its definition, a standard event is still known by the kernel's alias. */
        if (!text_of(&reader, "EventName") &&
            (reference || member(&reader, "MetricExpr") || member(&reader, "MetricName") ||
             member(&reader, "CountersNumGeneric")))
                return 0;
        snprintf(name, sizeof(name), "%s", text_of(&reader, "EventName") ?: "");

        struct pmu_alias alias = { .name = word_trim(name), .terms = reader.terms };
        if (!*alias.name || !is_typeable(alias.name))
                complain(&reader, "EventName", alias.name, "a name without blanks, commas or slashes");
        if (member(&reader, "Sum"))
                read_recipe(&reader, entry);
        else
                read_event(&reader, entry, alias.name);
        alias.scale = factor_of(&reader, "ScaleUnit", &unit) ?: 1;
        alias.unit = (char *)(unit ? unit + strspn(unit, BLANKS) : NULL);
        alias.description =
                (char *)(text_of(&reader, "BriefDescription") ?: text_of(&reader, "PublicDescription"));
        alias.per_package = number_of(&reader, "PerPkg");
        return problem[0] ? -EINVAL : copy_strings(&reader, entry, &alias);
}

void file_entry_clear(struct file_entry *entry)
{
        pmu_alias_clear(&entry->alias);
        free(entry->pmus);
        free(entry->compat);
        free(entry->class);
}
