/*
 * Scopes, tags, and following a coroutine.
 *
 *   step       a coroutine's run from one suspension to the next
 *   follower   runs the steps of one coroutine. A scope that is entered during a step is a pmud_span in the
 *              follower's list, and is paused between steps. Any other is a pmud_scope, which costs less
 *
 * Followers nest as their coroutines do. A scope holds a reference to its follower and leaves the list before
 * it is freed, so the list needs no references and there are no cycles.
 */
#include "native.h"

#include <sys/queue.h>

struct follower {
        PyObject base;
        LIST_HEAD(, scope) scopes;
        uint64_t tag;
        bool stepping;
};

enum state {
        UNUSED,
        AS_SCOPE,
        AS_SPAN,
        CANCELLED, /* but its block has not been left */
};

struct scope {
        PyObject base;
        PyObject *name;
        const char *text; /* lives as long as `name` */
        enum state state;
        struct follower *follower;
        LIST_ENTRY(scope) link;
        union {
                struct pmud_scope scope;
                struct pmud_span span;
        };
};

static PyTypeObject *scope_type, *follower_type;
/* A reference to the innermost follower that is in a step. */
static __thread struct follower *current;
static __thread uint64_t thread_tag;

/* With NULL, the scope is no longer followed. */
static void set_follower(struct scope *scope, struct follower *follower)
{
        struct follower *old = scope->follower;

        if (old)
                LIST_REMOVE(scope, link);
        scope->follower = follower;
        if (follower) {
                Py_INCREF(&follower->base);
                LIST_INSERT_HEAD(&follower->scopes, scope, link);
        }
        Py_XDECREF((PyObject *)old);
}

static PyObject *scope_new(PyObject *module, PyObject *name)
{
        Py_ssize_t length;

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

static void scope_free(PyObject *self)
{
        struct scope *scope = (struct scope *)self;

        set_follower(scope, NULL);
        Py_DECREF(scope->name);
        free_object(self);
}

static PyObject *scope_enter(PyObject *self, PyObject *unused)
{
        struct scope *scope = (struct scope *)self;
        struct follower *follower = current;

        if (scope->state != UNUSED)
                return PyErr_Format(PyExc_RuntimeError,
                                    "the scope %R is open already; call pmud.scope() for each use",
                                    scope->name);
        Py_INCREF(self);
        if (follower) {
                scope->state = AS_SPAN;
                set_follower(scope, follower);
                pmud_span_begin(&scope->span, scope->text);
        } else {
                scope->state = AS_SCOPE;
                pmud_scope_begin(&scope->scope, scope->text);
        }
        return self;
}

static PyObject *scope_exit(PyObject *self, PyObject *const *arguments, Py_ssize_t n_arguments)
{
        struct scope *scope = (struct scope *)self;

        if (scope->state == AS_SCOPE)
                pmud_scope_end(&scope->scope);
        else if (scope->state == AS_SPAN) {
                pmud_span_end(&scope->span);
                set_follower(scope, NULL);
        }
        scope->state = UNUSED;
        Py_RETURN_NONE;
}

static PyObject *scope_cancel(PyObject *self, PyObject *unused)
{
        struct scope *scope = (struct scope *)self;

        set_follower(scope, NULL);
        if (scope->state != UNUSED)
                scope->state = CANCELLED;
        Py_RETURN_NONE;
}

static PyObject *scope_decorate(PyObject *self, PyObject *arguments, PyObject *keywords)
{
        static char *names[] = { "", NULL };
        PyObject *function;

        if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:scope", names, &function))
                return NULL;

        PyObject *decorate = import_from("pmud._tasks", "decorate");
        if (!decorate)
                return NULL;

        PyObject *result =
                PyObject_CallFunctionObjArgs(decorate, ((struct scope *)self)->name, function, NULL);
        Py_DECREF(decorate);
        return result;
}

static void switch_tag(uint64_t tag)
{
        if (tag != thread_tag)
                pmud_tag(thread_tag = tag);
}

static PyObject *set_tag(PyObject *module, PyObject *number)
{
        uint64_t tag;

        if (!to_uint64(number, &tag))
                return NULL;
        pmud_tag(thread_tag = tag);
        Py_RETURN_NONE;
}

static PyObject *is_followed(PyObject *module, PyObject *unused)
{
        return PyBool_FromLong(current != NULL);
}

static PyObject *follower_new(PyObject *module, PyObject *unused)
{
        struct follower *follower = PyObject_New(struct follower, follower_type);

        if (!follower)
                return NULL;
        LIST_INIT(&follower->scopes);
        follower->tag = thread_tag;
        follower->stepping = false;
        return &follower->base;
}

/* step(function, *arguments), where the function is the coroutine's `send` or `throw`. */
static PyObject *follower_step(PyObject *self, PyObject *const *arguments, Py_ssize_t n)
{
        struct follower *follower = (struct follower *)self, *outer = current;
        uint64_t outer_tag = thread_tag;
        struct scope *scope;

        if (n < 1 || n > 4)
                return PyErr_Format(PyExc_TypeError, "step() takes a function and up to 3 arguments");
        if (follower->stepping)
                return PyErr_Format(PyExc_ValueError, "coroutine already executing");

        follower->stepping = true;
        Py_INCREF(self);
        current = follower;
        switch_tag(follower->tag);
        LIST_FOREACH(scope, &follower->scopes, link)
                pmud_span_resume(&scope->span);

        PyObject *result =
                PyObject_CallFunctionObjArgs(arguments[0], n > 1 ? arguments[1] : NULL,
                                             n > 2 ? arguments[2] : NULL, n > 3 ? arguments[3] : NULL, NULL);

        /* A coroutine ends with an exception, if only StopIteration. What it leaves open is its caller's. */
        while (!result && !LIST_EMPTY(&follower->scopes))
                set_follower(LIST_FIRST(&follower->scopes), outer == follower ? NULL : outer);
        LIST_FOREACH(scope, &follower->scopes, link)
                pmud_span_pause(&scope->span);
        follower->tag = thread_tag;
        if (result || !outer)
                switch_tag(outer_tag);
        /* This is `self`, unless greenlets have ended steps out of order. */
        Py_XDECREF((PyObject *)current);
        current = outer;
        follower->stepping = false;
        return result;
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
        static PyMethodDef follower_methods[] = {
                { "step", FAST_CALL(follower_step), METH_FASTCALL },
                { NULL },
        };
        static PyType_Slot follower_slots[] = {
                { Py_tp_methods, follower_methods },
                { Py_tp_dealloc, free_object },
                { 0 },
        };
        static PyMethodDef functions[] = {
                { "scope", scope_new, METH_O,
                  "scope(name, /)\n--\n\nMeasures a `with` block, or each call of a decorated function." },
                { "tag", set_tag, METH_O,
                  "tag(number, /)\n--\n\nMarks the slow spans of this thread, or of this followed task." },
                { "is_followed", is_followed, METH_NOARGS },
                { "new_follower", follower_new, METH_NOARGS },
                { NULL },
        };
        static PyType_Spec scope = { "pmud.Scope", sizeof(struct scope), 0, SEALED_TYPE, scope_slots };
        static PyType_Spec follower = { "pmud._native.Follower", sizeof(struct follower), 0, SEALED_TYPE,
                                        follower_slots };

        if (add_type(module, &scope, &scope_type) < 0 || add_type(module, &follower, &follower_type) < 0)
                return -1;
        return PyModule_AddFunctions(module, functions);
}
