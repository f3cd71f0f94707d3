/*
 * pmud._native: the part of the Python package that touches libpmud. It is safe by itself, whatever Python
 * code does with it, and the modules in ../pmud/ make it convenient.
 *
 * The interpreter's lock orders all uses of an object. Any call that makes a Python object may run a
 * finaliser, which may close a handle, so no pointer of libpmud is kept across one.
 */
#pragma once

/* The stable ABI of Python 3.10, so that one build serves all later versions. */
#define Py_LIMITED_API 0x030a0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pmud.h>

/*
 * The headers' macros count references as their own version does, whatever Py_LIMITED_API says: since 3.12,
 * None needs none, and large counts never change. These leave that to the interpreter that runs the module.
 */
#undef Py_INCREF
#undef Py_XINCREF
#undef Py_DECREF
#undef Py_XDECREF
#undef Py_NewRef
#undef Py_XNewRef
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_INCREF(object) Py_IncRef((PyObject *)(object))
#define Py_XINCREF Py_INCREF
#define Py_DECREF(object) Py_DecRef((PyObject *)(object))
#define Py_XDECREF Py_DECREF
#define Py_RETURN_NONE return Py_NewRef(Py_None)

/* Python code can neither make an empty object of these types nor change an object's type. */
#define SEALED_TYPE (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE)
#define FAST_CALL(function) ((PyCFunction)(void (*)(void))(function))

#pragma GCC visibility push(hidden)

/* Each adds its file's types and functions to the module. */
int add_scopes(PyObject *module);
int add_followers(PyObject *module);
int add_handles(PyObject *module);

/* Appends to gc.callbacks. */
int add_collection_hook(void);

int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **ret);
void free_object(PyObject *object);
/* An attribute of one of the package's modules, as a new reference. */
PyObject *import_from(const char *module, const char *name);
/* A converter for "O&": an int that fits a uint64_t. */
int to_uint64(PyObject *object, void *ret);

#pragma GCC visibility pop
