/* The module itself, and what its files share. */
#include "native.h"

int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **ret)
{
        *ret = (PyTypeObject *)PyType_FromSpec(spec);
        return *ret ? PyModule_AddType(module, *ret) : -1;
}

void free_object(PyObject *object)
{
        PyTypeObject *type = Py_TYPE(object);

        PyObject_Free(object);
        Py_DECREF(type);
}

PyObject *import_from(const char *module, const char *name)
{
        PyObject *imported = PyImport_ImportModule(module);
        PyObject *attribute = imported ? PyObject_GetAttrString(imported, name) : NULL;

        Py_XDECREF(imported);
        return attribute;
}

int to_uint64(PyObject *object, void *ret)
{
        PyObject *number = PyNumber_Index(object);

        if (!number)
                return 0;
        *(uint64_t *)ret = PyLong_AsUnsignedLongLong(number);
        Py_DECREF(number);
        if (!PyErr_Occurred())
                return 1;
        PyErr_SetString(PyExc_OverflowError, "the number does not fit 64 bits; give one from 0 to 2**64 - 1");
        return 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
        static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "pmud._native", .m_size = -1 };
        PyObject *module = PyModule_Create(&definition);

        if (module && (add_scopes(module) < 0 || add_followers(module) < 0 || add_handles(module) < 0 ||
                       add_collection_hook() < 0))
                Py_CLEAR(module);
        return module;
}
