/* The module's table of contents. arrowpipes/_util/_core.pyi documents each function. */
#include "core.h"

static PyMethodDef functions[] = {
    {"read_thrift", read_thrift, METH_VARARGS, NULL},
    {"read_columns", read_columns, METH_VARARGS, NULL},
    {"read_dictionaries", read_dictionaries, METH_VARARGS, NULL},
    {"use_tables", use_tables, METH_VARARGS, NULL},
    {"read_matrix", read_matrix, METH_VARARGS, NULL},
    {"find_parts", find_parts, METH_VARARGS, NULL},
    {"shuffle_numbers", shuffle_numbers, METH_VARARGS, NULL},
    {"gather_items", gather_items, METH_VARARGS, NULL},
    {"gather_runs", gather_runs, METH_VARARGS, NULL},
    {"gather_extents", gather_extents, METH_VARARGS, NULL},
    {"gather_bits", gather_bits, METH_VARARGS, NULL},
    {"stack_columns", stack_columns, METH_VARARGS, NULL},
    {"hash_bytes", hash_bytes, METH_VARARGS, NULL},
    {"place_distinct", place_distinct, METH_VARARGS, NULL},
    {"mark_clashes", mark_clashes, METH_VARARGS, NULL},
    {"fit_rows", fit_rows, METH_VARARGS, NULL},
    {"label_runs", label_runs, METH_VARARGS, NULL},
    {"find_documents", find_documents, METH_VARARGS, NULL},
    {"resize_image", resize_image, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void) {
    if (!scratch_start()) return PyErr_NoMemory();
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &ColumnType) < 0) Py_CLEAR(module);
    return module;
}
