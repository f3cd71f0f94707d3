/*
 * Followers. Those that are in a step form a chain, from the current one outwards, as their calls nest. Each
 * greenlet has a chain of its own.
 */
#include "scopes.h"

static PyTypeObject *follower_type;
static __thread struct follower *current; /* a reference */
static struct follower *spare; /* a reference: a greenlet's that has no scopes, for the next that needs one */

static void set_current(struct follower *follower)
{
        struct follower *old = current;

        Py_XINCREF(follower);
        current = follower;
        Py_XDECREF(old);
}

void set_follower(struct scope *scope, struct follower *follower)
{
        struct follower *old = scope->follower;

        if (old)
                LIST_REMOVE(scope, link);
        scope->follower = follower;
        if (follower) {
                Py_INCREF(follower);
                LIST_INSERT_HEAD(&follower->scopes, scope, link);
        }
        if (!old)
                return;
        /* Nothing would free it when its thread ends. */
        if (old == current && old->kind == OF_GREENLET && LIST_EMPTY(&old->scopes))
                set_current(NULL);
        if (!spare && old->kind == OF_GREENLET && Py_REFCNT(old) == 1)
                spare = old;
        else
                Py_DECREF(old);
}

static struct follower *make_follower(enum kind kind, PyObject *owner)
{
        struct follower *follower = (struct follower *)PyType_GenericAlloc(follower_type, 0);

        if (follower) {
                follower->kind = kind;
                follower->owner = Py_NewRef(owner);
        }
        return follower;
}

int follow_scope(struct scope *scope)
{
        if (!current) {
                current = spare ?: make_follower(OF_GREENLET, Py_None);
                spare = NULL;
                if (!current)
                        return -1;
                current->is_running = true;
        }
        set_follower(scope, current);
        return 0;
}

static void set_running(struct follower *follower, bool is_running)
{
        void (*change)(struct pmud_span *) = is_running ? pmud_span_resume : pmud_span_pause;
        struct scope *scope;

        follower->is_running = is_running;
        change(&follower->span);
        LIST_FOREACH(scope, &follower->scopes, link)
                change(&scope->span);
}

/* An eager task takes its first step inside its creator's, and is no part of the creator's spans. */
static void set_creator_running(const struct follower *follower, bool is_running)
{
        struct follower *creator = follower->kind == OF_TASK ? follower->outer : NULL;

        while (creator && creator->kind != OF_TASK)
                creator = creator->outer;
        for (struct follower *f = follower->outer; creator && f != creator->outer; f = f->outer)
                set_running(f, is_running);
}

static bool is_in_chain(const void *follower)
{
        const struct follower *f = current;

        while (f && f != follower)
                f = f->outer;
        return f;
}

static int enter(struct follower *follower)
{
        if (follower->is_in_step || is_in_chain(follower)) {
                PyErr_SetString(PyExc_ValueError, "coroutine already executing");
                return -1;
        }
        follower->is_in_step = true;
        follower->outer = current;
        current = (struct follower *)Py_NewRef(&follower->base);
        switch_tag(context_tag());
        set_creator_running(follower, false);
        set_running(follower, true);
        return 0;
}

/* The caller has a reference to the follower. */
static void leave(struct follower *follower, bool has_ended)
{
        struct follower *outer = follower->outer;

        follower->tag = context_tag();
        if (has_ended) {
                switch_tag(follower->tag);
                pmud_span_end(&follower->span);
        }
        /* The scopes that it leaves open are its caller's. */
        while (has_ended && !LIST_EMPTY(&follower->scopes)) {
                struct scope *scope = LIST_FIRST(&follower->scopes);

                if (!outer || outer->kind == OF_GREENLET)
                        pmud_span_only_ticks(&scope->span);
                set_follower(scope, outer);
        }
        set_running(follower, false);
        set_creator_running(follower, true);
        follower->is_in_step = false;
        follower->outer = NULL;
        set_current(outer);
        Py_XDECREF(outer);
}

/* step(function, *arguments): calls it as one step. */
static PyObject *follower_step(PyObject *self, PyObject *const *arguments, Py_ssize_t n)
{
        struct follower *follower = (struct follower *)self;

        if (n < 1 || n > 4)
                return PyErr_Format(PyExc_TypeError, "step() takes a function and up to 3 arguments");
        if (enter(follower) < 0)
                return NULL;

        PyObject *result =
                PyObject_CallFunctionObjArgs(arguments[0], n > 1 ? arguments[1] : NULL,
                                             n > 2 ? arguments[2] : NULL, n > 3 ? arguments[3] : NULL, NULL);
        bool goes_on = result ||
                       (follower->kind == OF_ASYNC_GENERATOR && PyErr_ExceptionMatches(PyExc_StopIteration));

        if (follower->is_in_step)
                leave(follower, !goes_on);
        return result;
}

static PyObject *follower_enter(PyObject *self, PyObject *unused)
{
        return enter((struct follower *)self) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *follower_leave(PyObject *self, PyObject *unused)
{
        if (((struct follower *)self)->is_in_step)
                leave((struct follower *)self, false);
        Py_RETURN_NONE;
}

static void end_span(struct follower *follower)
{
        uint64_t tag = context_tag();

        switch_tag(follower->tag);
        pmud_span_end(&follower->span);
        switch_tag(tag);
}

static PyObject *follower_end(PyObject *self, PyObject *const *arguments, Py_ssize_t n_arguments)
{
        end_span((struct follower *)self);
        Py_RETURN_NONE;
}

static PyObject *follower_cancel(PyObject *self, PyObject *unused)
{
        pmud_span_cancel(&((struct follower *)self)->span);
        Py_RETURN_NONE;
}

static void follower_free(PyObject *self)
{
        struct follower *follower = (struct follower *)self;

        if (follower->kind == OF_CALL || follower->kind == OF_ASYNC_GENERATOR)
                end_span(follower);
        Py_XDECREF(follower->outer);
        Py_DECREF(follower->owner);
        free_object(self);
}

/* follow_call(scope, owner, is_async_generator): a follower that carries on the span of a scope from call().
 */
static PyObject *follow_call(PyObject *module, PyObject *const *arguments, Py_ssize_t n)
{
        if (n != 3)
                return PyErr_Format(PyExc_TypeError, "follow_call() takes 3 arguments");

        struct follower *follower =
                make_follower(arguments[2] == Py_True ? OF_ASYNC_GENERATOR : OF_CALL, arguments[1]);
        if (follower && take_span(arguments[0], &follower->span))
                follower->tag = context_tag();
        return (PyObject *)follower;
}

static PyObject *follow_task(PyObject *module, PyObject *unused)
{
        return (PyObject *)make_follower(OF_TASK, Py_None);
}

/* is_in_step(follower): whether it is in the current chain. With None, whether any step is under way. */
static PyObject *is_in_step(PyObject *module, PyObject *follower)
{
        return PyBool_FromLong(follower == Py_None ? current && current->is_in_step : is_in_chain(follower));
}

static PyObject *current_owner(PyObject *module, PyObject *unused)
{
        return Py_NewRef(current ? current->owner : Py_None);
}

/* switch_chain(follower or None): pauses the current chain, which it returns, and resumes that one. */
static PyObject *switch_chain(PyObject *module, PyObject *next)
{
        struct follower *old = current;

        if (next != Py_None && Py_TYPE(next) != follower_type)
                return PyErr_Format(PyExc_TypeError, "switch_chain() takes a follower or None");
        for (struct follower *f = old; f; f = f->outer)
                set_running(f, false);
        current = next == Py_None ? NULL : (struct follower *)Py_NewRef(next);
        switch_tag(context_tag());
        for (struct follower *f = current; f; f = f->outer)
                set_running(f, true);
        return old ? &old->base : Py_NewRef(Py_None);
}

int add_followers(PyObject *module)
{
        static PyMethodDef methods[] = {
                { "step", FAST_CALL(follower_step), METH_FASTCALL },
                { "enter", follower_enter, METH_NOARGS },
                { "leave", follower_leave, METH_NOARGS },
                { "cancel", follower_cancel, METH_NOARGS },
                { "end", FAST_CALL(follower_end), METH_FASTCALL },
                { NULL },
        };
        static PyType_Slot slots[] = { { Py_tp_methods, methods }, { Py_tp_dealloc, follower_free }, { 0 } };
        static PyType_Spec spec = { "pmud._native.Follower", sizeof(struct follower), 0, SEALED_TYPE, slots };
        static PyMethodDef functions[] = {
                { "follow_call", FAST_CALL(follow_call), METH_FASTCALL },
                { "follow_task", follow_task, METH_NOARGS },
                { "is_in_step", is_in_step, METH_O },
                { "current_owner", current_owner, METH_NOARGS },
                { "switch_chain", switch_chain, METH_O },
                { NULL },
        };

        return add_type(module, &spec, &follower_type) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
