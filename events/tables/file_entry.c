/*
 * Turns one object of an event file into a list of terms, as perf's build does. It also reads the files that
 * Intel publishes, from which perf's are made. A member that might change the encoding is never passed over:
 * it becomes a term, or the event is left out.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "events/tables/files.h"
#include "events/tables/models.h"

struct pair {
        const char *key, *value;
};

/* Members that are a field's value. */
static const struct pair fields[] = {
        { "AnyThread", "any" },           { "CounterMask", "cmask" },
        { "EdgeDetect", "edge" },         { "EnAllCores", "enallcores" },
        { "EnAllSlices", "enallslices" }, { "Equal", "eq" },
        { "FCMask", "fc_mask" },          { "Invert", "inv" },
        { "NodeType", "type" },           { "PortMask", "ch_mask" },
        { "RdWrMask", "rdwrmask" },       { "SliceId", "sliceid" },
        { "ThreadMask", "threadmask" },
};

/* Members whose numbers are about sampling, scheduling or the manual, and not about what is counted. */
#define PASSED_OVER                                                                                    \
        "SampleAfterValue|Experimental|Deprecated|PEBS*|Data_LA|Counter|CounterHTOff|Precise*|Errata|" \
        "CollectPEBSRecord|TakenAlone|L1_Hit_Indication|PDI[SR]*Counter|Speculative|ELLC|Offcore|"     \
        "RetirementLatency*|Metric*|*Description|*Comment*"

static const struct {
        uint64_t index;
        const char *field;
} extra_registers[] = {
        { 0x1a6, "offcore_rsp" },
        { 0x1a7, "offcore_rsp" },
        { 0x3f6, "ldlat" },
        { 0x3f7, "frontend" },
};

/* Intel gives the events of fixed counters placeholders, which the kernel would take for other events. */
static const struct pair fixed_events[] = {
        { "inst_retired.any|inst_retired.prec_dist", "event=0xc0" },
        { "cpu_clk_unhalted.thread|cpu_clk_unhalted.core", "event=0x3c" },
        { "cpu_clk_unhalted.thread_any", "event=0x3c,any=1" },
        { "cpu_clk_unhalted.ref|cpu_clk_unhalted.ref_tsc", "event=0,umask=0x03" },
        { "topdown.slots", "event=0,umask=0x04" },
        { "topdown_bad_speculation.all", "event=0x73" },
        { "topdown_fe_bound.all", "event=0x9c,umask=0x01" },
        { "topdown_retiring.all", "event=0xc2,umask=0x02" },
};

/* Nehalem's tables give it a unit mask, with which it could not use the fixed counter; perf drops that too.
 */
#define ARCHITECTURAL_EVENT "inst_retired.any_p"
/* The kernel's code for the fixed counter of one of Intel's boxes. */
#define FIXED_BOX_EVENT "event=0xff"
/* Events that count nothing until the user says which requests and responses. */
#define OFFCORE_EVENTS "offcore_response|offcore_response_[01]"

/* Texts of Intel's `Filter` that say "none", or name bits which other members give. */
#define NO_FILTER "na|null|0|chnl|fc, chnl|ctrctrl*"
/* Skylake's two filter registers are the halves of config1. */
static const struct {
        const char *name;
        unsigned shift;
} filter_registers[] = { { "Filter0", 0 }, { "Filter1", 32 } };

/* Where an IIO event's extended unit mask repeats its PortMask and its FCMask. */
#define PORT_MASK_SHIFT 12
#define FC_MASK_SHIFT 24

/* Units that are not simply a PMU's name or what follows its "uncore_". */
static const struct pair units[] = {
        { "CBO", "uncore_cbox" },
        { "SBO", "uncore_sbox" },
        { "QPI LL", "uncore_qpi" },
        { "UPI LL", "uncore_upi" },
        { "iMPH-U", "uncore_arb" },
        { "iMC_DCLK", "uncore_imc" },
        { "HAC_CBO", "uncore_hac_cbox" },
        { "NCU", "uncore_clock|uncore_cncu" },
        { "CLOCK", "uncore_clock|uncore_cncu" },
        { "L3PMC", "amd_l3" },
        { "DFPMC", "amd_df" },
        { "UMCPMC", "amd_umc" },
        { "CPU-M-CF", "cpum_cf" },
        { "PAI-CRYPTO", "pai_crypto" },
        { "PAI-EXT", "pai_ext" },
};

struct reader {
        struct members *members;
        const struct entry_context *context;
        const char *name, *unit; /* the unit is NULL for the core */
        const char *compat, *class;
        char terms[ALIAS_TEXT_MAX];
        char problem[200]; /* the first thing found wrong; reading goes on regardless */
};

const char *json_text(json_object *object, const char *key)
{
        return json_object_get_string(json_object_object_get(object, key));
}

PRINTF(2, 3) static void refuse(struct reader *reader, const char *format, ...)
{
        va_list arguments;

        va_start(arguments, format);
        if (!reader->problem[0])
                vsnprintf(reader->problem, sizeof(reader->problem), format, arguments);
        va_end(arguments);
}

static void complain(struct reader *reader, const char *key, const char *text, const char *wanted)
{
        refuse(reader, "%s is \"%.40s\", not %s", key, text, wanted);
}

static const char *text_of(const struct reader *reader, const char *key)
{
        return members_text(reader->members, key);
}

/* "0xB7, 0xBB" offers two codes, and the first is taken. */
static int first_number(const char *text, uint64_t *value)
{
        size_t length = strcspn(text, ",");
        char first[40];

        if (length >= sizeof(first))
                return -EINVAL;
        memcpy(first, text, length);
        first[length] = '\0';
        return word_to_number(word_trim(first), value);
}

/* 0 if it is absent. */
static uint64_t number_of(struct reader *reader, const char *key)
{
        const char *text = text_of(reader, key);
        uint64_t value = 0;

        if (text && first_number(text, &value) < 0)
                complain(reader, key, text, "a number in decimal, or in hex after 0x");
        return value;
}

/* A member's number, moved up to its place in a field. */
static uint64_t shifted(struct reader *reader, const char *key, unsigned shift)
{
        uint64_t value = number_of(reader, key);

        if (value << shift >> shift != value)
                complain(reader, key, text_of(reader, key), "small enough for its field");
        return value << shift;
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
        uint64_t index = number_of(reader, "MSRIndex"), value = number_of(reader, "MSRValue");

        if (!value && !reader->unit && !text_of(reader, "Filter") &&
            name_matches(OFFCORE_EVENTS, reader->name))
                add_text(reader, ",offcore_rsp=?");
        for (size_t i = 0; i < ARRAY_SIZE(extra_registers); i++)
                if (extra_registers[i].index == index) {
                        add_field(reader, extra_registers[i].field, value);
                        return;
                }
        if (index || value)
                complain(reader, "MSRIndex", text_of(reader, "MSRIndex") ?: "",
                         "a register that the kernel has a field for");
}

/* perf's `Filter` is more terms. Intel's names a register, and FILTER_VALUE is what to put there. */
static void read_filter(struct reader *reader)
{
        const char *filter = text_of(reader, "Filter") ?: "na";
        uint64_t value = number_of(reader, "FILTER_VALUE");

        for (size_t i = 0; value && i < ARRAY_SIZE(filter_registers); i++)
                if (name_is(filter, filter_registers[i].name)) {
                        if (value > UINT32_MAX)
                                complain(reader, "FILTER_VALUE", text_of(reader, "FILTER_VALUE"), "32 bits");
                        add_field(reader, "config1", value << filter_registers[i].shift);
                        return;
                }
        if (value)
                complain(reader, "Filter", filter, "Filter0 or Filter1, where FILTER_VALUE could go");
        else if (strchr(filter, '='))
                add_text(reader, ",%s", filter);
        else if (!name_matches(NO_FILTER, filter))
                refuse(reader, "it needs the filter \"%.60s\", and the file gives no value for that", filter);
}

static uint64_t unit_mask_of(struct reader *reader)
{
        uint64_t repeated =
                shifted(reader, "PortMask", PORT_MASK_SHIFT) | shifted(reader, "FCMask", FC_MASK_SHIFT);

        return (number_of(reader, "UMask") | shifted(reader, "UMaskExt", 8)) & ~repeated;
}

/* The terms that replace the event's code and unit mask if a special counter counts it; else NULL. */
static const char *special_code(struct reader *reader, uint64_t code, uint64_t mask)
{
        const char *counter = text_of(reader, "Counter") ?: "", *type = text_of(reader, "CounterType") ?: "";
        bool fixed = name_after(counter, "fixed") || name_is(type, "fixed");

        if (reader->unit && !name_after(reader->unit, "cpu")) {
                if ((name_is(type, "freerun") || strstr(reader->name, "FREERUN")) &&
                    !strstr(reader->unit, "free_running"))
                        refuse(reader,
                               "its counter runs freely, and the file has only a placeholder for its code");
                return fixed ? FIXED_BOX_EVENT : NULL;
        }
        if (code == 0xc0 && name_is(reader->name, ARCHITECTURAL_EVENT))
                return "event=0xc0";
        if (code && !fixed)
                return NULL;
        for (size_t i = 0; i < ARRAY_SIZE(fixed_events); i++)
                if (name_matches(fixed_events[i].key, reader->name))
                        return fixed_events[i].value;
        for (const struct fixed_code *row = fixed_codes; !fixed && row->names; row++)
                if (row->config == mask << 8)
                        return NULL;
        if (fixed || reader->context->intel)
                refuse(reader, "its code is a placeholder for a fixed counter that pmud does not know");
        return NULL;
}

static void read_event(struct reader *reader, struct file_entry *entry)
{
        static const struct pair codes[] = {
                { "EventCode", "event" },
                { "EventidCode", "eventid" },
                { "ConfigCode", "config" },
        };
        const struct pair *code = codes;

        for (size_t i = 0; i < ARRAY_SIZE(codes); i++)
                if (text_of(reader, codes[i].key))
                        code = &codes[i];
        entry->code = number_of(reader, code->key) | shifted(reader, "ExtSel", 8);

        uint64_t mask = unit_mask_of(reader);
        /* perf's files leave out a code of 0, but then they name a unit, a mask or a counter. */
        if (!text_of(reader, code->key) && !text_of(reader, "UMask") && !text_of(reader, "Unit") &&
            !text_of(reader, "Counter") && !name_matches("inst_retired.*|cpu_clk_unhalted.*", reader->name))
                complain(reader, code->key, "", "a number");

        const char *special = code == codes ? special_code(reader, entry->code, mask) : NULL;
        if (special) {
                add_text(reader, "%s", special);
        } else {
                add_text(reader, "%s=0x%" PRIx64, code->value, entry->code);
                add_field(reader, "umask", mask);
        }
        for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
                add_field(reader, fields[i].value, number_of(reader, fields[i].key));
        read_extra_register(reader);
        read_filter(reader);
}

static void read_recipe(struct reader *reader, struct file_entry *entry)
{
        json_object *sum = json_tokener_parse(text_of(reader, "Sum"));
        size_t count = json_object_is_type(sum, json_type_array) ? json_object_array_length(sum) : 0;

        entry->recipe = true;
        entry->bytes_per_count = factor_of(reader, "BytesPerCount", NULL);
        entry->bytes_per_unit = factor_of(reader, "BytesPerUnit", NULL);
        if (!text_of(reader, "Unit"))
                complain(reader, "Unit", "", "the name of the PMUs to add up");
        if (count == 0 || count > RECIPE_SUM_MAX)
                complain(reader, "Sum", text_of(reader, "Sum"), "a list of 1 to 8 events");
        for (size_t i = 0; i < count && i < RECIPE_SUM_MAX; i++)
                add_text(reader, "%s%s", i ? ";" : "",
                         json_object_get_string(json_object_array_get_idx(sum, i)) ?: "");
        json_object_put(sum);
}

/* A number that nothing has read may be a new field of the encoding, or a known one misspelt. */
static void check_unread(struct reader *reader)
{
        const struct members *members = reader->members;

        if (members->overflow)
                refuse(reader, "it has over %d members", MEMBERS_MAX);
        for (const struct member *member = members->items; member < members->items + members->count;
             member++) {
                uint64_t value = 0;

                if (!member->read && *member->text <= '9' &&
                    (first_number(member->text, &value) == -ERANGE || value) &&
                    !name_matches(PASSED_OVER, member->key))
                        refuse(reader, "pmud does not know how the member %.40s (%.40s) changes the encoding",
                               member->key, member->text);
        }
}

/* Patterns for the PMUs of a unit; "hisi_sccl,ddrc" stands for hisi_sccl1_ddrc0 and its kin. */
static char *pmus_of(const char *unit)
{
        const char *comma = strchr(unit, ',');
        char patterns[2 * NAME_MAX];

        for (size_t i = 0; i < ARRAY_SIZE(units); i++)
                if (name_is(units[i].key, unit))
                        return strdup(units[i].value);
        if (comma)
                snprintf(patterns, sizeof(patterns), "%.*s*_%s*", (int)(comma - unit), unit, comma + 1);
        else
                snprintf(patterns, sizeof(patterns), "%s|uncore_%s", unit, unit);
        return strdup(patterns);
}

static bool is_typeable(const char *name)
{
        for (const unsigned char *at = (const unsigned char *)name; *at; at++)
                if (*at <= ' ' || *at > '~')
                        return false;
        return *name && !strpbrk(name, ",/{}") && strlen(name) <= EVENT_NAME_MAX;
}

static int copy_strings(const struct reader *reader, struct file_entry *entry, const struct pmu_alias *alias)
{
        const char *compat = reader->compat, *class = reader->class;

        entry->pmus = reader->unit ? pmus_of(reader->unit) : NULL;
        entry->compat = compat ? strdup(compat) : NULL;
        entry->class = class ? strdup(class) : NULL;
        entry->problem = reader->problem[0] ? strdup(reader->problem) : NULL;
        if (!reader->unit == !entry->pmus && !compat == !entry->compat && !class == !entry->class &&
            !reader->problem[0] == !entry->problem && pmu_alias_copy(&entry->alias, alias) == 0)
                return 1;
        file_entry_clear(entry);
        return -ENOMEM;
}

int file_entry_read(struct file_entry *entry, struct members *members, const struct entry_context *context,
                    char *problem, size_t size)
{
        struct reader reader = { members, context };
        const char *reference = text_of(&reader, "ArchStdEvent"), *unit = NULL;
        char name[EVENT_NAME_MAX + 2];

        *entry = (struct file_entry){ 0 };
        problem[0] = '\0';
        if (!text_of(&reader, "EventName")) {
                if (text_of(&reader, "MetricExpr") || text_of(&reader, "MetricName") ||
                    text_of(&reader, "CountersNumGeneric"))
                        return 0;
                if (reference)
                        complain(&reader, "ArchStdEvent", reference,
                                 "defined by a file beside a mapfile.csv");
        }
        snprintf(name, sizeof(name), "%s", text_of(&reader, "EventName") ?: "");

        struct pmu_alias alias = { .name = word_trim(name), .terms = reader.terms };
        if (!is_typeable(alias.name)) {
                complain(&reader, "EventName", alias.name, "a name without blanks, commas or slashes");
                snprintf(problem, size, "%s", reader.problem);
                return -EINVAL;
        }
        reader.name = alias.name;
        reader.unit = text_of(&reader, "Unit");
        if (reader.unit && name_matches("cpu|core", reader.unit))
                reader.unit = NULL;

        if (text_of(&reader, "Sum"))
                read_recipe(&reader, entry);
        else
                read_event(&reader, entry);
        alias.scale = factor_of(&reader, "ScaleUnit", &unit) ?: 1;
        alias.unit = (char *)(unit ? unit + strspn(unit, BLANKS) : NULL);
        if (!context->no_description)
                alias.description = (char *)(text_of(&reader, "BriefDescription")
                                                     ?: text_of(&reader, "PublicDescription"));
        alias.per_package = number_of(&reader, "PerPkg");
        reader.compat = text_of(&reader, "Compat");
        reader.class = text_of(&reader, "Class");
        if (!reader.compat && context->system)
                refuse(&reader, "it is in a folder named sys, and has no Compat to say which chip it is for");
        check_unread(&reader);

        snprintf(problem, size, "%s", reader.problem);
        return copy_strings(&reader, entry, &alias);
}

void file_entry_clear(struct file_entry *entry)
{
        pmu_alias_clear(&entry->alias);
        free(entry->pmus);
        free(entry->compat);
        free(entry->class);
        free(entry->problem);
}
