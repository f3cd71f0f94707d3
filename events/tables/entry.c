/*
 * Converts one object of an event file into an entry or a metric's definition. An event becomes a list of
 * terms, as in perf's build. The files that Intel publishes, from which perf's are made, are understood too.
 * A member that might change the encoding is never ignored: it becomes a term, or the event is refused.
 */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>

#include "events/tables/internal.h"

#define RECIPE_SUM_MAX 8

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
#define IGNORED_MEMBERS                                                                                \
        "SampleAfterValue|Experimental|Deprecated|PEBS*|Data_LA|Counter|CounterHTOff|Precise*|Errata|" \
        "CollectPEBSRecord|TakenAlone|L1_Hit_Indication|PDI[SR]*Counter|Speculative|ELLC|Offcore|"     \
        "RetirementLatency*|Metric*|*Description|*Comment*"

static const struct {
        uint64_t index;
        const char *field;
} extra_registers[] = {
        { 0x1a6, "offcore_rsp" },   { 0x1a7, "offcore_rsp" },   { 0x3e0, "offmodule_rsp" },
        { 0x3e1, "offmodule_rsp" }, { 0x3e2, "offmodule_rsp" }, { 0x3e3, "offmodule_rsp" },
        { 0x3f6, "ldlat" },         { 0x3f7, "frontend" },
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

/* Nehalem's tables give this event a unit mask that keeps it off the fixed counter. Like perf, drop it. */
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
        struct loader *loader;
        const struct origin *origin;
        struct members *members;
        char *problem; /* the first thing found wrong; reading goes on regardless */
        bool out_of_memory;
        const char *name, *unit; /* the unit is NULL for the core */
        char terms[ALIAS_TEXT_MAX];
};

static uint64_t key_bit(const char *key)
{
        return UINT64_C(1) << (key[0] ? (unsigned)(key[0] + 7 * key[1]) + 3 * strlen(key) : 0) % 64;
}

void members_add(struct members *members, struct member member)
{
        if (members->count == MEMBERS_MAX) {
                members->overflow = true;
                return;
        }
        members->items[members->count++] = member;
        members->key_bits |= key_bit(member.key);
}

const char *members_text(struct members *members, const char *key)
{
        const char *text = NULL;

        if (!(members->key_bits & key_bit(key)))
                return NULL;
        for (struct member *member = members->items; member < members->items + members->count; member++)
                if (strcmp(member->key, key) == 0) {
                        member->read = true;
                        text = text ?: member->text;
                }
        return text && (*text > ' ' || text[strspn(text, BLANKS)]) ? text : NULL;
}

const char *fixed_counter_names(uint64_t config)
{
        static const struct {
                uint64_t config;
                const char *names;
        } codes[] = {
                { 0x0300, "unhalted_reference_cycles|cpu_clk_unhalted.ref_tsc" },
                { 0x0400, "topdown.slots|topdown_m.slots" },
        };

        for (size_t i = 0; i < ARRAY_SIZE(codes); i++)
                if (codes[i].config == config)
                        return codes[i].names;
        return NULL;
}

/* A copy of `text`, which may be NULL, that lives as long as the event files. */
static char *keep(struct reader *reader, const char *text)
{
        struct event_files *files = reader->loader->files;
        char *copy = text ? strdup(text) : NULL;
        char **slot = copy ? APPEND(files->strings, files->n_strings) : NULL;

        if (slot)
                return *slot = copy;
        free(copy);
        reader->out_of_memory |= text != NULL;
        return NULL;
}

PRINTF(2, 3) static void refuse(struct reader *reader, const char *format, ...)
{
        va_list arguments;

        va_start(arguments, format);
        if (!reader->problem[0])
                vsnprintf(reader->problem, PROBLEM_SIZE, format, arguments);
        va_end(arguments);
}

static void refuse_member(struct reader *reader, const char *key, const char *text, const char *wanted)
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

/* A member's number; 0 if the member is absent. */
static uint64_t number_of(struct reader *reader, const char *key)
{
        const char *text = text_of(reader, key);
        uint64_t value = 0;

        if (text && first_number(text, &value) < 0)
                refuse_member(reader, key, text, "a number in decimal, or in hex after 0x");
        return value;
}

/* A member's number, moved up to its place in a field. */
static uint64_t shifted(struct reader *reader, const char *key, unsigned shift)
{
        uint64_t value = number_of(reader, key);

        if (value << shift >> shift != value)
                refuse_member(reader, key, text_of(reader, key), "small enough for its field");
        return value << shift;
}

static double factor_of(struct reader *reader, const char *key, const char **rest)
{
        const char *text = text_of(reader, key);
        double value = 0;

        if (text && (word_to_scale(text, &value, rest) < 0 || (rest && **rest == ',')))
                refuse_member(reader, key, text, "a positive number with a decimal point");
        return value;
}

PRINTF(2, 3) static void add_text(struct reader *reader, const char *format, ...)
{
        size_t used = strlen(reader->terms), room = sizeof(reader->terms) - used;
        va_list arguments;

        va_start(arguments, format);
        if (vsnprintf(reader->terms + used, room, format, arguments) >= (int)room)
                refuse_member(reader, "the list of terms", reader->terms, "within the limit of 511 bytes");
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
                refuse_member(reader, "MSRIndex", text_of(reader, "MSRIndex") ?: "",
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
                                refuse_member(reader, "FILTER_VALUE", text_of(reader, "FILTER_VALUE"),
                                              "32 bits");
                        add_field(reader, "config1", value << filter_registers[i].shift);
                        return;
                }
        if (value)
                refuse_member(reader, "Filter", filter, "Filter0 or Filter1, where FILTER_VALUE could go");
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
        if (!fixed && fixed_counter_names(mask << 8))
                return NULL;
        if (fixed || name_after(reader->loader->ids[0], "GenuineIntel"))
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
                refuse_member(reader, code->key, "", "a number");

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
                refuse_member(reader, "Unit", "", "the name of the PMUs to add up");
        if (count == 0 || count > RECIPE_SUM_MAX)
                refuse_member(reader, "Sum", text_of(reader, "Sum"), "a list of 1 to 8 events");
        for (size_t i = 0; i < count && i < RECIPE_SUM_MAX; i++)
                add_text(reader, "%s%s", i ? ";" : "",
                         json_object_get_string(json_object_array_get_idx(sum, i)) ?: "");
        json_object_put(sum);
}

/* Refuses an event with a non-zero member that was not read: that may be a new field, or a misspelt one. */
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
                    !name_matches(IGNORED_MEMBERS, member->key))
                        refuse(reader, "pmud does not know how the member %.40s (%.40s) changes the encoding",
                               member->key, member->text);
        }
}

/* Patterns for the PMUs of a unit; "hisi_sccl,ddrc" stands for hisi_sccl1_ddrc0 and the like. */
static const char *pmus_of(struct reader *reader)
{
        const char *unit = reader->unit, *comma = strchr(unit, ',');
        char patterns[2 * NAME_MAX];

        for (size_t i = 0; i < ARRAY_SIZE(units); i++)
                if (name_is(units[i].key, unit))
                        return units[i].value;
        if (comma)
                snprintf(patterns, sizeof(patterns), "%.*s*_%s*", (int)(comma - unit), unit, comma + 1);
        else
                snprintf(patterns, sizeof(patterns), "%s|uncore_%s", unit, unit);
        return keep(reader, patterns);
}

static bool is_valid_name(const char *name)
{
        for (const unsigned char *at = (const unsigned char *)name; *at; at++)
                if (*at <= ' ' || *at > '~')
                        return false;
        return *name && !strpbrk(name, ",/{}") && strlen(name) <= EVENT_NAME_MAX;
}

static const char *description_of(const struct reader *reader, const char *key)
{
        return reader->loader->files->no_descriptions ? NULL : text_of(reader, key);
}

/* It does not change what is counted, so a bad one costs only the metrics that use it. */
static double mean_latency_of(const struct reader *reader)
{
        const char *text = text_of(reader, "RetirementLatencyMean");
        double mean;
        char *end;

        return text && word_to_double(text, &mean, &end) == 0 && !*end && mean >= 0 ? mean : NAN;
}

/* A bad event is added too, with its `problem`, as long as it has a name. */
static void add_event(struct reader *reader)
{
        struct event_files *files = reader->loader->files;
        const struct origin *origin = reader->origin;
        const char *reference = text_of(reader, "ArchStdEvent"), *unit = NULL;
        struct file_entry entry = { .cores = origin->cores,
                                    .order = files->count,
                                    .from_perf = origin->from_perf };
        char name[EVENT_NAME_MAX + 2];

        if (!text_of(reader, "EventName")) {
                if (text_of(reader, "MetricExpr") || text_of(reader, "MetricName") ||
                    text_of(reader, "CountersNumGeneric"))
                        return;
                if (reference)
                        refuse_member(reader, "ArchStdEvent", reference,
                                      "defined by a file beside a mapfile.csv");
        }
        snprintf(name, sizeof(name), "%s", text_of(reader, "EventName") ?: "");
        reader->name = word_trim(name);
        if (!is_valid_name(reader->name)) {
                refuse_member(reader, "EventName", reader->name, "a name without blanks, commas or slashes");
                return;
        }
        reader->unit = text_of(reader, "Unit");
        if (reader->unit && name_matches("cpu|core", reader->unit))
                reader->unit = NULL;

        if (text_of(reader, "Sum"))
                read_recipe(reader, &entry);
        else
                read_event(reader, &entry);
        entry.alias.name = keep(reader, reader->name);
        entry.alias.terms = keep(reader, reader->terms);
        entry.alias.scale = factor_of(reader, "ScaleUnit", &unit) ?: 1;
        entry.alias.unit = unit ? keep(reader, unit + strspn(unit, BLANKS)) : NULL;
        entry.alias.description = keep(reader, description_of(reader, "BriefDescription")
                                                       ?: description_of(reader, "PublicDescription"));
        entry.alias.per_package = number_of(reader, "PerPkg");
        entry.mean_latency = mean_latency_of(reader);
        entry.pmus = reader->unit ? pmus_of(reader) : NULL;
        entry.compat = keep(reader, text_of(reader, "Compat"));
        entry.class = keep(reader, text_of(reader, "Class"));
        if (!entry.compat && origin->system)
                refuse(reader, "it is in a folder named sys, and has no Compat to say which chip it is for");
        check_unread(reader);
        entry.problem = reader->problem[0] ? keep(reader, reader->problem) : NULL;

        if (!reader->out_of_memory && APPEND(files->entries, files->count))
                files->entries[files->count - 1] = entry;
        else
                reader->out_of_memory = true;
}

/* A bit for each kind of core that a metric is for; none if the machine lacks its PMU. */
static uint64_t cores_of_metric(const struct reader *reader)
{
        const struct event_files *files = reader->loader->files;
        const char *unit = text_of(reader, "Unit") ?: "", *compat = text_of(reader, "Compat");
        bool compatible = !compat;
        uint64_t cores = 0;

        for (size_t i = 0; i < files->machine->n_pmus && !compatible; i++)
                compatible = files->machine->pmus[i]->identifier[0] &&
                             regex_matches(compat, files->machine->pmus[i]->identifier);
        /* With its E cores switched off, a hybrid chip has a PMU named cpu. */
        for (size_t i = 0; i < files->n_cores && i < 64 && compatible; i++)
                if (!name_after(unit, "cpu_") || name_is(unit, files->cores[i]->name) ||
                    (name_is(unit, "cpu_core") && name_is(files->cores[i]->name, "cpu")))
                        cores |= UINT64_C(1) << i;
        return cores & reader->origin->cores;
}

static void add_metric(struct reader *reader)
{
        struct event_files *files = reader->loader->files;
        const char *name = text_of(reader, "MetricName"), *scale = text_of(reader, "ScaleUnit"), *unit = "";
        struct metric_definition definition = { .scale = 1, .from_perf = reader->origin->from_perf };
        uint64_t cores = cores_of_metric(reader);

        if (!name || strlen(name) > EVENT_NAME_MAX / 2)
                refuse(reader, "a metric needs a MetricName of at most %d bytes", EVENT_NAME_MAX / 2);
        if (scale && word_to_scale(scale, &definition.scale, &unit) < 0)
                refuse_member(reader, "ScaleUnit", scale, "a positive number and a unit");
        if (reader->problem[0] || !cores)
                return;

        definition.name = keep(reader, name);
        definition.text = keep(reader, text_of(reader, "MetricExpr"));
        definition.unavailable = definition.text ? NULL : keep(reader, text_of(reader, "MetricUnavailable"));
        definition.unit = keep(reader, unit + strspn(unit, BLANKS));
        definition.groups = keep(reader, text_of(reader, "MetricGroup"));
        definition.description = keep(reader, description_of(reader, "BriefDescription"));
        if (files->n_cores > 1 && __builtin_popcountll(cores) == 1)
                definition.core = files->cores[__builtin_ctzll(cores)];

        if (!reader->out_of_memory && APPEND(files->metrics, files->n_metrics))
                files->metrics[files->n_metrics - 1] = definition;
        else
                reader->out_of_memory = true;
}

void loader_add_object(struct loader *loader, const struct origin *origin, struct members *members,
                       char problem[PROBLEM_SIZE])
{
        struct reader reader = { loader, origin, members, problem };

        problem[0] = '\0';
        if (text_of(&reader, "MetricExpr") || text_of(&reader, "MetricUnavailable"))
                add_metric(&reader);
        /* One object may define both a metric and an event. */
        if (!problem[0])
                add_event(&reader);
        if (reader.out_of_memory)
                snprintf(problem, PROBLEM_SIZE, "%s", strerror(ENOMEM));
}
