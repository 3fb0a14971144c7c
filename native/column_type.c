/* The decoder of column.h as a Python class. */
#include "column.h"

typedef struct {
    PyObject_HEAD
    Column column;
    PyObject *decompress, *crc32;
    bool in_use; /* by a call that has released the GIL, or for good once a call has failed */
} ColumnObject;

static ColumnObject *object_of(Column *column) {
    return (ColumnObject *)((char *)column - offsetof(ColumnObject, column));
}

/* These two take the GIL back to call Python. An exception stays set, and is raised when the decoder has returned. */

static bool decompress_in_python(Column *column, Bytes stored, uint8_t *out, size_t size) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *function = object_of(column)->decompress;
    PyObject *result = PyObject_CallFunction(function, "y#n", stored.at, (Py_ssize_t)left_in(&stored), (Py_ssize_t)size);
    Py_buffer view;
    bool sound = result && PyObject_GetBuffer(result, &view, PyBUF_SIMPLE) == 0;
    if (sound) {
        sound = (size_t)view.len == size;
        if (sound && size) memcpy(out, view.buf, size);
        PyBuffer_Release(&view);
    }
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return sound;
}

static bool has_checksum_in_python(Column *column, Bytes stored, uint32_t checksum) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(object_of(column)->crc32, "y#", stored.at, (Py_ssize_t)left_in(&stored));
    bool sound = result && PyLong_AsLongLong(result) == (long long)checksum;
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return sound;
}

static PyObject *new_column(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    long long start, stop, values;
    int codec, width, max_definition, repeated, coded;
    PyObject *decompress, *crc32;
    if (!PyArg_ParseTuple(arguments, "LLLiiippOO", &start, &stop, &values, &codec, &width, &max_definition, &repeated,
                          &coded, &decompress, &crc32))
        return NULL;
    bool has_levels = repeated ? max_definition >= 1 && max_definition <= 255 : max_definition == 0 || max_definition == 1;
    if (start <= 0 || stop < start || values < 0 || (width != 2 && width != 4 && width != 8) || !has_levels)
        return PyErr_Format(PyExc_ValueError, "no such column");
    ColumnObject *self = (ColumnObject *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->column = (Column){
        .next = start,
        .stop = stop,
        .unseen = (size_t)values,
        .width = (size_t)width,
        .codec = (unsigned)codec,
        .max_definition = (unsigned)max_definition,
        .repeated = repeated,
        .coded = coded,
        .decompress = decompress_in_python,
        .has_checksum = has_checksum_in_python,
    };
    self->decompress = Py_NewRef(decompress);
    self->crc32 = Py_NewRef(crc32);
    return (PyObject *)self;
}

static void delete_column(PyObject *object) {
    ColumnObject *self = (ColumnObject *)object;
    release(&self->column.table);
    release(&self->column.body);
    Py_DECREF(self->decompress);
    Py_DECREF(self->crc32);
    Py_TYPE(object)->tp_free(object);
}

/* The decoder, for one call. */
static Column *claim(PyObject *object, int descriptor) {
    ColumnObject *self = (ColumnObject *)object;
    if (!Py_IS_TYPE(object, &ColumnType) || self->in_use) {
        PyErr_SetString(PyExc_RuntimeError, "this is no Column, or it is in use, or it has failed");
        return NULL;
    }
    self->in_use = true;
    self->column.descriptor = descriptor;
    return &self->column;
}

/* What a call returns when the decoder has said no. */
static PyObject *refusal(void) { return PyErr_Occurred() ? NULL : Py_NewRef(Py_None); }

static PyObject *turn(PyObject *self, PyObject *arguments) {
    int descriptor;
    Py_ssize_t most_rows;
    Column *column;
    if (!PyArg_ParseTuple(arguments, "in", &descriptor, &most_rows) || !(column = claim(self, descriptor))) return NULL;
    Scratch edges = {NULL, 0};
    size_t rows;
    int64_t place;
    PyThreadState *thread = PyEval_SaveThread();
    bool sound = column_turn(column, (size_t)most_rows, &edges, &rows, &place);
    PyEval_RestoreThread(thread);
    object_of(column)->in_use = !sound;
    PyObject *result = sound ? Py_BuildValue("y#L", edges.data, 8 * ((Py_ssize_t)rows + 1), (long long)place) : refusal();
    release(&edges);
    return result;
}

static PyMethodDef methods[] = {
    {"turn", turn, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject ColumnType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "arrowpipes._util._core.Column",
    .tp_basicsize = sizeof(ColumnObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = new_column,
    .tp_dealloc = delete_column,
    .tp_methods = methods,
};

/* The decoders of a tuple, for one call. */
typedef struct {
    Column **columns;
    size_t count;
} Claimed;

static bool claim_all(PyObject *tuple, int descriptor, Claimed *claimed) {
    claimed->count = (size_t)PyTuple_GET_SIZE(tuple);
    claimed->columns = calloc(claimed->count + 1, sizeof(Column *));
    for (size_t at = 0; claimed->columns && at < claimed->count; at++)
        if (!(claimed->columns[at] = claim(PyTuple_GET_ITEM(tuple, (Py_ssize_t)at), descriptor))) return false;
    return claimed->columns != NULL;
}

/* Unless the call was `sound`, they stay spent. */
static void give_back(Claimed *claimed, bool sound) {
    for (size_t at = 0; sound && at < claimed->count; at++) object_of(claimed->columns[at])->in_use = false;
    free(claimed->columns);
}

/* One column's part of a call of read_columns. Its buffer has the values and then, from a multiple of 8, the bitmap. */
typedef struct {
    Column *column;
    Py_buffer out;
    size_t bitmap_at, bitmap_bytes, nulls;
} Target;

static bool aim_target(Target *target, Column *column, PyObject *out, size_t count) {
    target->column = column;
    if (PyObject_GetBuffer(out, &target->out, PyBUF_WRITABLE) < 0) return false;
    target->bitmap_at = (count * target->column->width + 7) / 8 * 8;
    target->bitmap_bytes = target->column->repeated ? 0 : 8 * (count / 64 + 2);
    if ((uintptr_t)target->out.buf % 8 == 0 && (size_t)target->out.len >= target->bitmap_at + target->bitmap_bytes)
        return true;
    PyErr_SetString(PyExc_ValueError, "an output is too small, or not aligned");
    return false;
}

static bool fill_target(Target *target, size_t skip, size_t count) {
    uint8_t *out = target->out.buf;
    memset(out + target->bitmap_at, 0, target->bitmap_bytes);
    uint64_t *bitmap = (uint64_t *)(out + target->bitmap_at);
    return column_skip(target->column, skip) && column_read(target->column, count, out, bitmap, &target->nulls);
}

PyObject *read_columns(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *columns, *outs;
    int descriptor;
    Py_ssize_t skip, count;
    if (!PyArg_ParseTuple(arguments, "O!innO!", &PyTuple_Type, &columns, &descriptor, &skip, &count, &PyTuple_Type, &outs))
        return NULL;
    Py_ssize_t size = PyTuple_GET_SIZE(columns);
    if (skip < 0 || count <= 0 || count > INT32_MAX || size != PyTuple_GET_SIZE(outs))
        return PyErr_Format(PyExc_ValueError, "no such rows, or not an output for each column");
    Target *targets = calloc((size_t)size + 1, sizeof(Target));
    if (!targets) return PyErr_NoMemory();
    Claimed claimed;
    bool sound = claim_all(columns, descriptor, &claimed);
    for (Py_ssize_t at = 0; sound && at < size; at++)
        sound = aim_target(&targets[at], claimed.columns[at], PyTuple_GET_ITEM(outs, at), (size_t)count);

    PyThreadState *thread = PyEval_SaveThread();
    for (Py_ssize_t at = 0; sound && at < size; at++) sound = fill_target(&targets[at], (size_t)skip, (size_t)count);
    PyEval_RestoreThread(thread);

    PyObject *nulls = sound ? PyList_New(size) : NULL;
    for (Py_ssize_t at = 0; at < size; at++) {
        PyBuffer_Release(&targets[at].out);
        PyObject *number = nulls ? PyLong_FromSize_t(targets[at].nulls) : NULL;
        if (!number || PyList_SetItem(nulls, at, number) < 0) Py_CLEAR(nulls);
    }
    free(targets);
    give_back(&claimed, sound);
    return nulls ? nulls : refusal();
}

PyObject *read_dictionaries(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given;
    int descriptor;
    unsigned char width;
    if (!PyArg_ParseTuple(arguments, "O!ib", &PyTuple_Type, &given, &descriptor, &width)) return NULL;
    Claimed claimed;
    Dictionaries found = {0};
    bool sound = claim_all(given, descriptor, &claimed);
    PyThreadState *thread = PyEval_SaveThread();
    sound = sound && dictionaries_read(claimed.columns, claimed.count, width, &found);
    PyEval_RestoreThread(thread);

    PyObject *has = sound ? PyList_New((Py_ssize_t)claimed.count) : NULL, *result = NULL;
    for (size_t at = 0; has && at < claimed.count; at++)
        PyList_SET_ITEM(has, (Py_ssize_t)at, PyBool_FromLong(claimed.columns[at]->dictionary.kind == DICTIONARY));
    Py_ssize_t offset_bytes = 4 * ((Py_ssize_t)found.strings + 1);
    if (has) result = Py_BuildValue("Ny#y#", has, found.offsets.data, offset_bytes, found.data.data, (Py_ssize_t)found.size);
    release(&found.offsets);
    release(&found.data);
    give_back(&claimed, sound);
    return result ? result : refusal();
}

PyObject *use_tables(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given;
    Py_buffer finished;
    if (!PyArg_ParseTuple(arguments, "O!y*", &PyTuple_Type, &given, &finished)) return NULL;
    Claimed claimed;
    const uint8_t *start = finished.len ? finished.buf : (const uint8_t *)"";
    bool sound = claim_all(given, -1, &claimed);
    sound = sound && dictionaries_use(claimed.columns, claimed.count, (Bytes){start, start + finished.len});
    give_back(&claimed, sound);
    PyBuffer_Release(&finished);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(sound);
}

PyObject *read_matrix(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given;
    int descriptor;
    Py_ssize_t skip, count;
    Py_buffer fills, out, nulls;
    if (!PyArg_ParseTuple(arguments, "O!inny*w*w*", &PyTuple_Type, &given, &descriptor, &skip, &count, &fills, &out, &nulls))
        return NULL;
    Claimed claimed;
    bool sound = claim_all(given, descriptor, &claimed);
    size_t width = claimed.count;
    sound = sound && width && skip >= 0 && count > 0 && (size_t)fills.len == 4 * width && holds_words(&nulls, width);
    sound = sound && (uintptr_t)out.buf % 4 == 0 && out.len >= SLACK && (size_t)(out.len - SLACK) / 4 / width >= (size_t)count;

    PyThreadState *thread = PyEval_SaveThread();
    for (size_t at = 0; sound && at < width; at++) {
        Column *column = claimed.columns[at];
        sound = column->width == 4 && !column->repeated && column_skip(column, (size_t)skip);
        column->fill = (uint32_t)load((const uint8_t *)fills.buf + 4 * at, 4);
    }
    sound = sound && matrix_read(claimed.columns, width, (size_t)count, out.buf, nulls.buf);
    PyEval_RestoreThread(thread);

    give_back(&claimed, sound);
    PyBuffer_Release(&fills);
    PyBuffer_Release(&out);
    PyBuffer_Release(&nulls);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(sound);
}
