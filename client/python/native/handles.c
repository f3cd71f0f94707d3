/*
 * Leases and feeds, as handles that outlive their close: each call on a closed one raises ValueError. Other
 * Python threads run while a call waits for the daemon.
 */
#include "native.h"

struct handle {
        PyObject base;
        struct pmud_lease *lease;
        struct pmud_feed *feed;
        bool closed;
        unsigned waiting; /* calls that use the feed without the interpreter's lock; the last one frees it */
};

static PyTypeObject *handle_type;

static PyObject *raise_error(const struct pmud_error *error)
{
        PyObject *fail = import_from("pmud._errors", "fail");

        if (fail)
                Py_XDECREF(PyObject_CallFunction(fail, "iyy", -error->code, error->reason, error->message));
        Py_XDECREF(fail);
        /* The program may have replaced that function. */
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_OSError, "%s", error->message);
}

/* For calls that give only a number. _errors.py has the words. */
static PyObject *raise_code(int code)
{
        return raise_error(&(struct pmud_error){ .code = code });
}

static void release(struct handle *handle)
{
        struct pmud_lease *lease = handle->lease;
        struct pmud_feed *feed = handle->feed;

        if (handle->waiting || (!lease && !feed))
                return;
        handle->lease = NULL;
        handle->feed = NULL;

        PyThreadState *thread = PyEval_SaveThread();
        pmud_lease_close(lease);
        pmud_feed_close(feed);
        PyEval_RestoreThread(thread);
}

static PyObject *handle_close(PyObject *self, PyObject *unused)
{
        ((struct handle *)self)->closed = true;
        release((struct handle *)self);
        Py_RETURN_NONE;
}

static void handle_free(PyObject *self)
{
        release((struct handle *)self);
        free_object(self);
}

static void *unless_closed(struct handle *handle, void *pointer, const char *kind)
{
        if (pointer && !handle->closed)
                return pointer;
        return PyErr_Format(PyExc_ValueError, "the %s is closed; open another", kind);
}

static struct pmud_lease *lease_of(PyObject *self)
{
        return unless_closed((struct handle *)self, ((struct handle *)self)->lease, "lease");
}

static struct pmud_feed *feed_of(PyObject *self)
{
        return unless_closed((struct handle *)self, ((struct handle *)self)->feed, "feed");
}

/* Takes the item's reference. If anything fails, the list becomes NULL. */
static void append(PyObject **list, PyObject *item)
{
        if (!item || PyList_Append(*list, item) < 0)
                Py_CLEAR(*list);
        Py_XDECREF(item);
}

static PyObject *tuple_of(const uint64_t *values, size_t count)
{
        PyObject *tuple = PyTuple_New(count);

        for (size_t i = 0; tuple && i < count; i++) {
                PyObject *value = PyLong_FromUnsignedLongLong(values[i]);

                if (!value || PyTuple_SetItem(tuple, i, value) < 0)
                        Py_CLEAR(tuple);
        }
        return tuple;
}

static PyObject *describe_counters(const struct handle *handle)
{
        unsigned count =
                handle->lease ? pmud_lease_counters(handle->lease) : pmud_feed_counters(handle->feed);
        PyObject *list = PyList_New(0);

        for (unsigned i = 0; list && i < count; i++) {
                struct pmud_counter c = { .size = sizeof(c) };
                int r = handle->lease ? pmud_lease_describe(handle->lease, i, &c)
                                      : pmud_feed_describe(handle->feed, i, &c);

                append(&list,
                       r < 0 ? raise_code(r)
                             : Py_BuildValue("ssssdKINNN", c.name, c.pmu, c.method, c.unit, c.scale,
                                             (unsigned long long)c.config, c.type, PyBool_FromLong(c.user),
                                             PyBool_FromLong(c.kernel), PyBool_FromLong(c.snapshot)));
        }
        return list;
}

/* For each domain, its number and a mask of the counters that count there. */
static PyObject *describe_domains(const struct pmud_feed *feed)
{
        PyObject *list = PyList_New(0);

        for (unsigned domain = 0; list && domain < pmud_feed_domains(feed); domain++) {
                unsigned mask = 0;

                for (unsigned i = 0; i < pmud_feed_counters(feed); i++)
                        mask |= (unsigned)pmud_feed_domain_counts(feed, domain, i) << i;
                append(&list, Py_BuildValue("iI", pmud_feed_domain_id(feed, domain), mask));
        }
        return list;
}

static struct handle *open_handle(PyObject *arguments, bool is_feed)
{
        struct pmud_options options = { .size = sizeof(options) };
        struct pmud_error error;
        const char *events;

        if (!PyArg_ParseTuple(arguments, "sIzzI|Iz", &events, &options.flags, &options.label, &options.socket,
                              &options.timeout_ms, &options.interval_ms, &options.cpus))
                return NULL;

        struct handle *handle = (struct handle *)PyType_GenericAlloc(handle_type, 0);
        if (!handle)
                return NULL;

        PyThreadState *thread = PyEval_SaveThread();
        int r = is_feed ? pmud_feed_open(&handle->feed, events, &options, &error)
                        : pmud_lease_open(&handle->lease, events, &options, &error);
        PyEval_RestoreThread(thread);
        if (r == 0)
                return handle;
        Py_DECREF(&handle->base);
        raise_error(&error);
        return NULL;
}

/* An open describes its handle at once, while no Python code can reach that to close it. */
static PyObject *open_lease(PyObject *module, PyObject *arguments)
{
        struct handle *handle = open_handle(arguments, false);

        if (!handle)
                return NULL;
        return Py_BuildValue("NKNN", handle, (unsigned long long)pmud_lease_id(handle->lease),
                             PyBool_FromLong(pmud_lease_is_inline(handle->lease)), describe_counters(handle));
}

static PyObject *open_feed(PyObject *module, PyObject *arguments)
{
        struct handle *handle = open_handle(arguments, true);

        if (!handle)
                return NULL;

        PyObject *counters = describe_counters(handle);
        PyObject *domains = counters ? describe_domains(handle->feed) : NULL;
        return Py_BuildValue("NKNsN", handle, (unsigned long long)pmud_feed_id(handle->feed), counters,
                             pmud_feed_domain_kind(handle->feed), domains);
}

static PyObject *lease_read(PyObject *self, PyObject *unused)
{
        struct pmud_lease *lease = lease_of(self);
        uint64_t values[PMUD_MAX_EVENTS];

        if (!lease)
                return NULL;

        int r = pmud_read(lease, values);
        if (r < 0)
                return raise_code(r);

        unsigned long long epoch = pmud_lease_epoch(lease);
        return Py_BuildValue("NK", tuple_of(values, pmud_lease_counters(lease)), epoch);
}

static PyObject *lease_write(PyObject *self, PyObject *arguments)
{
        struct pmud_lease *lease;
        uint64_t value;
        int counter;

        if (!PyArg_ParseTuple(arguments, "iO&", &counter, to_uint64, &value) || !(lease = lease_of(self)))
                return NULL;

        int r = pmud_write(lease, counter, value);
        return r < 0 ? raise_code(r) : Py_NewRef(Py_None);
}

static PyObject *lease_call(PyObject *self, int (*function)(struct pmud_lease *))
{
        struct pmud_lease *lease = lease_of(self);

        if (!lease)
                return NULL;

        int r = function(lease);
        return r < 0 ? raise_code(r) : Py_NewRef(Py_None);
}

static PyObject *lease_stop(PyObject *self, PyObject *unused)
{
        return lease_call(self, pmud_stop);
}

static PyObject *lease_start(PyObject *self, PyObject *unused)
{
        return lease_call(self, pmud_start);
}

static PyObject *lease_recover(PyObject *self, PyObject *unused)
{
        return lease_call(self, pmud_lease_recover);
}

/* The sample's time, and for each domain its values and epoch, or None where they mean nothing. */
static PyObject *feed_read(PyObject *self, PyObject *unused)
{
        struct pmud_feed *feed = feed_of(self);

        if (!feed)
                return NULL;

        size_t n_counters = pmud_feed_counters(feed), n_domains = pmud_feed_domains(feed);
        uint64_t time_ns = 0, *values = PyMem_Calloc(n_domains, (n_counters + 2) * sizeof(*values));
        if (!values)
                return PyErr_NoMemory();

        uint64_t *epochs = values + n_domains * n_counters;
        int *statuses = (int *)(epochs + n_domains);
        int r = pmud_feed_read_each(feed, values, &time_ns, statuses, epochs);
        PyObject *list = r < 0 ? raise_code(r) : PyList_New(0);

        for (size_t i = 0; list && i < n_domains; i++)
                append(&list, statuses[i] < 0
                                      ? Py_NewRef(Py_None)
                                      : Py_BuildValue("NK", tuple_of(values + i * n_counters, n_counters),
                                                      (unsigned long long)epochs[i]));
        PyMem_Free(values);
        return Py_BuildValue("KN", (unsigned long long)time_ns, list);
}

static PyObject *feed_refresh(PyObject *self, PyObject *unused)
{
        struct handle *handle = (struct handle *)self;
        struct pmud_feed *feed = feed_of(self);
        struct pmud_error error;

        if (!feed)
                return NULL;
        handle->waiting++;

        PyThreadState *thread = PyEval_SaveThread();
        int r = pmud_feed_refresh(feed, &error);
        PyEval_RestoreThread(thread);
        handle->waiting--;
        if (handle->closed)
                release(handle);
        return r < 0 ? raise_error(&error) : Py_NewRef(Py_None);
}

int add_handles(PyObject *module)
{
        static PyMethodDef methods[] = {
                { "close", handle_close, METH_NOARGS },
                { "read_lease", lease_read, METH_NOARGS },
                { "write", lease_write, METH_VARARGS },
                { "stop", lease_stop, METH_NOARGS },
                { "start", lease_start, METH_NOARGS },
                { "recover", lease_recover, METH_NOARGS },
                { "read_feed", feed_read, METH_NOARGS },
                { "refresh", feed_refresh, METH_NOARGS },
                { NULL },
        };
        static PyType_Slot slots[] = { { Py_tp_methods, methods }, { Py_tp_dealloc, handle_free }, { 0 } };
        static PyType_Spec spec = { "pmud._native.Handle", sizeof(struct handle), 0, SEALED_TYPE, slots };
        static PyMethodDef functions[] = {
                { "open_lease", open_lease, METH_VARARGS },
                { "open_feed", open_feed, METH_VARARGS },
                { NULL },
        };

        return add_type(module, &spec, &handle_type) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
