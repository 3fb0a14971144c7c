/* Thrift's compact protocol. arrowpipes/_formats/parquet/thrift.py is the reference, and explains shapes. */
#include "core.h"

#define MOST_DEPTH 32

bool thrift_int(Bytes *bytes, int64_t *value) {
    uint64_t zigzag;
    if (!read_varint(bytes, &zigzag)) return false;
    *value = (int64_t)(zigzag >> 1) ^ -(int64_t)(zigzag & 1);
    return true;
}

/* A struct's next field. `number` comes in as that of the field before. At the struct's end, the kind is STOP. */
bool thrift_field(Bytes *bytes, unsigned *number, unsigned *kind) {
    if (!left_in(bytes)) return false;
    unsigned header = *bytes->at++;
    *kind = header & 0xF;
    *number += header >> 4;
    if (*kind == STOP || header >> 4) return true;
    int64_t stated;
    if (!thrift_int(bytes, &stated)) return false;
    *number = (unsigned)(stated & 0xFFFF);
    return true;
}

static bool list_header(Bytes *bytes, uint64_t *length, unsigned *kind) {
    if (!left_in(bytes)) return false;
    unsigned header = *bytes->at++;
    *kind = header & 0xF;
    if (*kind == YES || *kind == NO) *kind = I8; /* In a list, a bool takes a byte. */
    *length = header >> 4;
    if (*length == 15 && !read_varint(bytes, length)) return false;
    return *length <= left_in(bytes);
}

static bool pass_over(Bytes *bytes, uint64_t size) {
    if (size > left_in(bytes)) return false;
    bytes->at += size;
    return true;
}

bool thrift_skip(Bytes *bytes, unsigned kind, unsigned depth) {
    uint64_t size;
    unsigned number = 0;
    if (kind >= I16 && kind <= I64) return read_varint(bytes, &size);
    if (depth > MOST_DEPTH) return false;
    switch (kind) {
    case YES:
    case NO: return true;
    case I8: return pass_over(bytes, 1);
    case F64: return pass_over(bytes, 8);
    case UUID: return pass_over(bytes, 16);
    case BINARY: return read_varint(bytes, &size) && pass_over(bytes, size);
    case LIST:
    case SET:
        if (!list_header(bytes, &size, &kind)) return false;
        while (size--)
            if (!thrift_skip(bytes, kind, depth + 1)) return false;
        return true;
    case STRUCT:
        while (thrift_field(bytes, &number, &kind)) {
            if (kind == STOP) return true;
            if (!thrift_skip(bytes, kind, depth + 1)) return false;
        }
        return false;
    default: return false;
    }
}

/* The rest makes Python's values. NULL without an exception means that the bytes are malformed. */

typedef struct {
    Bytes bytes;
    const uint8_t *origin;
} Parser;

static PyObject *read_value(Parser *parser, unsigned kind, PyObject *shape, unsigned depth);

static bool fits(unsigned kind, PyObject *shape) {
    if (shape == (PyObject *)&PySlice_Type) return true;
    if (shape == (PyObject *)&PyLong_Type) return kind >= I16 && kind <= I64;
    if (shape == (PyObject *)&PyBool_Type) return kind == YES || kind == NO;
    if (shape == (PyObject *)&PyBytes_Type) return kind == BINARY;
    if (PyList_CheckExact(shape)) return PyList_GET_SIZE(shape) == 1 && (kind == LIST || kind == SET);
    return PyDict_CheckExact(shape) && kind == STRUCT;
}

static bool read_field(Parser *parser, unsigned number, unsigned kind, PyObject *shape, PyObject *fields, unsigned depth) {
    PyObject *key = PyLong_FromUnsignedLong(number);
    if (!key) return false;
    PyObject *inner = PyDict_GetItem(shape, key);
    bool sound;
    if (inner && fits(kind, inner)) {
        PyObject *value = read_value(parser, kind, inner, depth);
        sound = value && PyDict_SetItem(fields, key, value) == 0;
        Py_XDECREF(value);
    } else {
        sound = thrift_skip(&parser->bytes, kind, depth);
    }
    Py_DECREF(key);
    return sound;
}

static PyObject *read_struct(Parser *parser, PyObject *shape, unsigned depth) {
    PyObject *fields = PyDict_New();
    unsigned number = 0, kind;
    while (fields && thrift_field(&parser->bytes, &number, &kind)) {
        if (kind == STOP) return fields;
        if (!read_field(parser, number, kind, shape, fields, depth + 1)) break;
    }
    Py_XDECREF(fields);
    return NULL;
}

static PyObject *read_list(Parser *parser, PyObject *shape, unsigned depth) {
    uint64_t length;
    unsigned kind;
    if (!list_header(&parser->bytes, &length, &kind) || (length && !fits(kind, shape))) return NULL;
    PyObject *items = PyList_New(0);
    while (items && length--) {
        PyObject *item = read_value(parser, kind, shape, depth + 1);
        if (!item || PyList_Append(items, item) < 0) Py_CLEAR(items);
        Py_XDECREF(item);
    }
    return items;
}

static PyObject *read_value(Parser *parser, unsigned kind, PyObject *shape, unsigned depth) {
    if (depth > MOST_DEPTH) return NULL;
    if (PyDict_CheckExact(shape)) return read_struct(parser, shape, depth);
    if (PyList_CheckExact(shape)) return read_list(parser, PyList_GET_ITEM(shape, 0), depth);
    if (shape == (PyObject *)&PyBool_Type) return PyBool_FromLong(kind == YES);
    if (shape == (PyObject *)&PyLong_Type) {
        int64_t number;
        return thrift_int(&parser->bytes, &number) ? PyLong_FromLongLong(number) : NULL;
    }
    Bytes value = parser->bytes;
    if (!thrift_skip(&parser->bytes, kind, depth)) return NULL;
    value.end = parser->bytes.at;
    if (shape == (PyObject *)&PySlice_Type)
        return PyObject_CallFunction(shape, "nn", value.at - parser->origin, value.end - parser->origin);
    uint64_t size;
    read_varint(&value, &size);
    return PyBytes_FromStringAndSize((const char *)value.at, (Py_ssize_t)left_in(&value));
}

PyObject *read_thrift(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *data;
    Py_ssize_t size, at;
    PyObject *shape;
    if (!PyArg_ParseTuple(arguments, "y#nO!", &data, &size, &at, &PyDict_Type, &shape)) return NULL;
    if (at < 0 || at > size) Py_RETURN_NONE;
    const uint8_t *origin = (const uint8_t *)data;
    Parser parser = {{origin + at, origin + size}, origin};
    PyObject *fields = read_struct(&parser, shape, 0);
    if (fields) return Py_BuildValue("Nn", fields, parser.bytes.at - origin);
    if (PyErr_Occurred()) return NULL;
    Py_RETURN_NONE;
}
