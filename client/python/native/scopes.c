/*
 * Scopes and tags. A scope that nothing can suspend is a pmud_scope, which costs least. Any other is a
 * pmud_span, which a follower pauses; where no follower can, it is recorded with its ticks alone.
 */
#include "scopes.h"

#define N_SITES 1024
#define WHOLE_CODE (-1)

/* What can suspend a scope's block. pmud._blocks has the same numbers. */
enum block {
        BLOCK_PLAIN,  /* nothing */
        BLOCK_AWAITS, /* only the awaits in it */
        BLOCK_OTHER,  /* the callers' frames must be looked at */
};

/* What pmud._blocks.kind_of_block() has said about an instruction, or about all of a function. */
static struct site {
        PyObject *code; /* a reference, so that no other code gets its address */
        long offset;
        enum block block;
} sites[N_SITES];

static PyTypeObject *scope_type;
static struct scope *spare; /* the last that was freed, with its name: most often the next is the same */
static PyObject *modules, *lasti_name;
static PyObject *manager_type;      /* of what the decorators of contextlib make */
static PyObject *get_tag, *put_tag; /* methods of a ContextVar, so each task and greenlet has its own tag */
static bool has_tags;
static __thread uint64_t thread_tag;
static __thread bool traces_greenlets;
static bool has_greenlet;    /* among the modules */
static Py_ssize_t n_modules; /* when it was last looked for */

uint64_t context_tag(void)
{
        PyObject *type, *value, *traceback;

        if (!has_tags)
                return 0;

        bool has_error = PyErr_Occurred();
        if (has_error)
                PyErr_Fetch(&type, &value, &traceback);

        PyObject *number = PyObject_CallFunctionObjArgs(get_tag, Py_False, NULL); /* by default 0 */
        uint64_t tag = number ? PyLong_AsUnsignedLongLong(number) : 0;

        Py_XDECREF(number);
        if (has_error)
                PyErr_Restore(type, value, traceback);
        return tag;
}

void switch_tag(uint64_t tag)
{
        if (tag != thread_tag)
                pmud_tag(thread_tag = tag);
}

static PyObject *set_tag(PyObject *module, PyObject *number)
{
        uint64_t tag;

        if (!to_uint64(number, &tag))
                return NULL;

        PyObject *token = PyObject_CallFunction(put_tag, "K", (unsigned long long)tag);
        if (!token)
                return NULL;
        Py_DECREF(token);
        has_tags = true;
        pmud_tag(thread_tag = tag);
        Py_RETURN_NONE;
}

/* Takes the reference to a call's result. -1 if the call has raised. */
static int truth_of(PyObject *result)
{
        int truth = result ? result == Py_True : -1;

        Py_XDECREF(result);
        return truth;
}

/* Thread-local variables cost a call, so the other is looked at first. */
static bool is_traced(void)
{
        return has_greenlet && traces_greenlets;
}

static int look_for_greenlets(void)
{
        static PyObject *trace;

        if (!has_greenlet && PyDict_Size(modules) != n_modules) {
                n_modules = PyDict_Size(modules);
                has_greenlet = PyDict_GetItemString(modules, "greenlet");
        }
        if (!has_greenlet || traces_greenlets)
                return 0;
        trace = trace ?: import_from("pmud._tasks", "trace_greenlets");

        int r = trace ? truth_of(PyObject_CallNoArgs(trace)) : -1;
        traces_greenlets = r > 0;
        return r;
}

static int block_at(PyObject *code, long offset)
{
        static PyObject *kind_of_block;
        struct site *site = &sites[((uintptr_t)code / 16 + offset) % N_SITES];

        if (site->code == code && site->offset == offset)
                return (int)site->block;
        kind_of_block = kind_of_block ?: import_from("pmud._blocks", "kind_of_block");

        PyObject *kind = kind_of_block ? PyObject_CallFunction(kind_of_block, "Ol", code, offset) : NULL;
        int r = kind ? (int)PyLong_AsLong(kind) : -1;
        Py_XDECREF(kind);
        if (r >= 0) {
                PyObject *old = site->code;

                *site = (struct site){ Py_NewRef(code), offset, r };
                Py_XDECREF(old);
        }
        return r;
}

/* The enum block of the scope that the frame enters. -1 if finding it raises. */
static int block_of(PyFrameObject *frame)
{
        PyObject *code = (PyObject *)PyFrame_GetCode(frame);
        int r = block_at(code, WHOLE_CODE);

        if (r > BLOCK_PLAIN) {
                PyObject *offset = PyObject_GetAttr((PyObject *)frame, lasti_name);

                r = offset ? block_at(code, PyLong_AsLong(offset)) : -1;
                Py_XDECREF(offset);
        }
        Py_DECREF(code);
        return r;
}

/* Whether the current follower, which this may set up, sees each suspension of the frame's block. */
static int follow_block(PyFrameObject *frame, enum block block)
{
        static PyObject *follow_any, *follow_awaits;

        if (block == BLOCK_PLAIN)
                return true;
        follow_any = follow_any ?: import_from("pmud._tasks", "follow_block");
        if (!follow_any || !(follow_awaits = follow_awaits ?: import_from("pmud._tasks", "follow_awaits")))
                return -1;
        return truth_of(block == BLOCK_AWAITS ? PyObject_CallNoArgs(follow_awaits)
                                              : PyObject_CallFunctionObjArgs(follow_any, frame, NULL));
}

static PyObject *scope_new(PyObject *module, PyObject *name)
{
        Py_ssize_t length;

        if (spare && spare->name == name) {
                PyObject *scope = &spare->base;

                spare = NULL;
                return PyObject_Init(scope, scope_type);
        }
        if (!PyUnicode_CheckExact(name) && !PyUnicode_Check(name))
                return PyErr_Format(PyExc_TypeError,
                                    "a scope's name is a str, not %R; write pmud.scope(\"name\")", name);

        const char *text = PyUnicode_AsUTF8AndSize(name, &length);
        if (!text)
                return NULL;
        if (length == 0 || length > PMUD_MAX_NAME || memchr(text, 0, length))
                return PyErr_Format(PyExc_ValueError,
                                    "a scope's name is empty, has a NUL or has more than %d bytes; rename it",
                                    PMUD_MAX_NAME);

        struct scope *scope = PyObject_New(struct scope, scope_type);
        if (!scope)
                return NULL;
        Py_INCREF(name);
        scope->name = name;
        scope->text = text;
        scope->state = UNUSED;
        scope->follower = NULL;
        return &scope->base;
}

static void forget(struct scope *scope)
{
        if (scope->state != AS_SPAN)
                return;
        pmud_span_cancel(&scope->span);
        set_follower(scope, NULL);
}

static void scope_free(PyObject *self)
{
        struct scope *scope = (struct scope *)self;

        forget(scope);
        scope->state = UNUSED;

        struct scope *old = spare;
        spare = scope;
        Py_DECREF(scope_type);
        if (old) {
                Py_DECREF(old->name);
                PyObject_Free(old);
        }
}

static int begin_span(struct scope *scope, bool is_followed)
{
        if (is_followed && follow_scope(scope) < 0)
                return -1;
        scope->state = AS_SPAN;
        pmud_span_begin(&scope->span, scope->text);
        return 0;
}

static PyObject *scope_enter(PyObject *self, PyObject *unused)
{
        struct scope *scope = (struct scope *)self;
        PyFrameObject *frame = PyEval_GetFrame();
        int block = frame ? block_of(frame) : BLOCK_PLAIN;
        int followed = block < 0 ? -1 : follow_block(frame, block);

        if (followed < 0 || look_for_greenlets() < 0)
                return NULL;
        /* This comes after all calls of Python code, which could enter the scope too. */
        if (scope->state != UNUSED)
                return PyErr_Format(PyExc_RuntimeError,
                                    "the scope %R is open already; call pmud.scope() for each use",
                                    scope->name);
        if (block == BLOCK_PLAIN && !is_traced()) {
                Py_INCREF(self);
                scope->state = AS_SCOPE;
                pmud_scope_begin(&scope->scope, scope->text);
                return self;
        }
        if (begin_span(scope, followed) < 0)
                return NULL;
        if (!followed)
                pmud_span_only_ticks(&scope->span);
        return Py_NewRef(self);
}

static void end(struct scope *scope)
{
        if (has_tags)
                switch_tag(context_tag());
        if (scope->state == AS_SCOPE)
                pmud_scope_end(&scope->scope);
        else if (scope->state == AS_SPAN) {
                /* The block has run on without its follower, which has therefore missed some of its work. */
                if (scope->follower && !scope->follower->is_running)
                        pmud_span_only_ticks(&scope->span);
                pmud_span_end(&scope->span);
                set_follower(scope, NULL);
        }
        scope->state = UNUSED;
}

static PyObject *scope_exit(PyObject *self, PyObject *const *arguments, Py_ssize_t n_arguments)
{
        end((struct scope *)self);
        Py_RETURN_NONE;
}

/* Whether a call's result may be work that is still to be done. */
static bool may_be_work(PyObject *result)
{
        PyTypeObject *type = Py_TYPE(result);

        return result != Py_None &&
               (PyType_GetSlot(type, Py_am_await) || PyType_GetSlot(type, Py_tp_iternext) ||
                PyType_GetSlot(type, Py_am_anext) || PyType_IsSubtype(type, (PyTypeObject *)manager_type));
}

/*
 * call(name, carry, function, arguments, keywords): calls the function in a scope. If that may have returned
 * its work, the result is that of carry(scope, result), which may take the span with follow_call().
 */
static PyObject *call(PyObject *module, PyObject *const *arguments, Py_ssize_t n)
{
        if (n != 5 || !PyTuple_CheckExact(arguments[3]) || !PyDict_CheckExact(arguments[4]))
                return PyErr_Format(PyExc_TypeError,
                                    "call() takes a name, two functions, a tuple and a dict");

        PyObject *scope = look_for_greenlets() < 0 ? NULL : scope_new(module, arguments[0]);
        if (!scope || begin_span((struct scope *)scope, is_traced()) < 0) {
                Py_XDECREF(scope);
                return NULL;
        }

        PyObject *result = PyObject_Call(arguments[2], arguments[3], arguments[4]);
        if (result && may_be_work(result)) {
                PyObject *work = result;

                result = PyObject_CallFunctionObjArgs(arguments[1], scope, work, NULL);
                Py_DECREF(work);
        }
        end((struct scope *)scope);
        Py_DECREF(scope);
        return result;
}

static PyObject *scope_cancel(PyObject *self, PyObject *unused)
{
        struct scope *scope = (struct scope *)self;

        forget(scope);
        if (scope->state != UNUSED)
                scope->state = CANCELLED;
        Py_RETURN_NONE;
}

bool take_span(PyObject *object, struct pmud_span *ret)
{
        struct scope *scope = (struct scope *)object;

        if (Py_TYPE(object) != scope_type || scope->state != AS_SPAN)
                return false;
        pmud_span_pause(&scope->span);
        *ret = scope->span;
        scope->state = UNUSED;
        set_follower(scope, NULL);
        return true;
}

static PyObject *scope_decorate(PyObject *self, PyObject *arguments, PyObject *keywords)
{
        static char *names[] = { "", NULL };
        PyObject *function;

        if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:scope", names, &function))
                return NULL;

        PyObject *decorate = import_from("pmud._decorator", "decorate");
        if (!decorate)
                return NULL;

        PyObject *result =
                PyObject_CallFunctionObjArgs(decorate, ((struct scope *)self)->name, function, NULL);
        Py_DECREF(decorate);
        return result;
}

static int prepare_tags(void)
{
        PyObject *type = import_from("contextvars", "ContextVar");
        PyObject *variable = type ? PyObject_CallFunction(type, "s", "pmud.tag") : NULL;

        Py_XDECREF(type);
        get_tag = variable ? PyObject_GetAttrString(variable, "get") : NULL;
        put_tag = get_tag ? PyObject_GetAttrString(variable, "set") : NULL;
        Py_XDECREF(variable);
        return put_tag ? 0 : -1;
}

int add_scopes(PyObject *module)
{
        static PyMethodDef scope_methods[] = {
                { "__enter__", scope_enter, METH_NOARGS },
                { "__exit__", FAST_CALL(scope_exit), METH_FASTCALL },
                { "cancel", scope_cancel, METH_NOARGS, "Forgets the open span." },
                { NULL },
        };
        static PyType_Slot scope_slots[] = {
                { Py_tp_doc, "What pmud.scope() returns: a context manager and a decorator." },
                { Py_tp_methods, scope_methods },
                { Py_tp_call, scope_decorate },
                { Py_tp_dealloc, scope_free },
                { 0 },
        };
        static PyMethodDef functions[] = {
                { "scope", scope_new, METH_O,
                  "scope(name, /)\n--\n\nMeasures a `with` block, or each call of a decorated function." },
                { "tag", set_tag, METH_O,
                  "tag(number, /)\n--\n\nMarks the slow spans of this thread, task or greenlet." },
                { "call", FAST_CALL(call), METH_FASTCALL },
                { NULL },
        };
        static PyType_Spec scope = { "pmud.Scope", sizeof(struct scope), 0, SEALED_TYPE, scope_slots };

        modules = Py_NewRef(PyImport_GetModuleDict());
        lasti_name = PyUnicode_InternFromString("f_lasti");
        manager_type = lasti_name ? import_from("contextlib", "_GeneratorContextManagerBase") : NULL;
        if (!manager_type || prepare_tags() < 0 || add_type(module, &scope, &scope_type) < 0)
                return -1;
        return PyModule_AddFunctions(module, functions);
}
