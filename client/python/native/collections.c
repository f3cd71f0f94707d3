/* Tells libpmud of each garbage collection, so that `pmuctl explain` can name it as a place. */
#include "native.h"

/* An entry of gc.callbacks. It is called on the thread that collects, with "start" or "stop" and a dict. */
static PyObject *note_collection(PyObject *module, PyObject *const *arguments, Py_ssize_t n)
{
        if (n != 2 || !PyUnicode_Check(arguments[0]))
                return PyErr_Format(PyExc_TypeError, "this takes the two arguments of gc.callbacks");
        if (PyUnicode_CompareWithASCIIString(arguments[0], "start") == 0)
                pmud_collection_begin();
        else
                pmud_collection_end();
        return Py_BuildValue("");
}

int add_collection_hook(void)
{
        static PyMethodDef definition = { "pmud_note_collection", FAST_CALL(note_collection), METH_FASTCALL };
        PyObject *callbacks = import_from("gc", "callbacks");
        PyObject *hook = callbacks ? PyCFunction_New(&definition, NULL) : NULL;
        int r = hook ? PyList_Append(callbacks, hook) : -1;

        Py_XDECREF(hook);
        Py_XDECREF(callbacks);
        return r;
}
