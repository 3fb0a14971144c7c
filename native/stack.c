/* Columns into the rows of a matrix: transposed, widened or made floats, and with their nulls filled, in one pass. */
#include "core.h"

#include <float.h>

/* So many rows are made at a time, so that they stay in the CPU's first cache. */
#define ROWS 64

typedef struct {
    Py_buffer values, bitmap; /* the bitmap is absent if no value is null */
    size_t offset;            /* Arrow's: how many values come before the first */
    int type;                 /* as in the struct module: i, q, f or d */
} Source;

static size_t size_of(int type) {
    if (type == 'i' || type == 'f') return 4;
    return type == 'q' || type == 'd' ? 8 : 0;
}

/* Which of up to ROWS values from `row` on are not null. */
static uint64_t valid_bits(const Source *source, size_t row, size_t count) {
    if (!source->bitmap.obj) return UINT64_MAX;
    size_t first = source->offset + row, shift = first % 8, size = (shift + count + 7) / 8;
    const uint8_t *bytes = (const uint8_t *)source->bitmap.buf + first / 8;
    if (size < 8) return load(bytes, size) >> shift;
    return load(bytes, 8) >> shift | (size > 8 ? (uint64_t)bytes[8] << (64 - shift) : 0);
}

/* Defines a function that copies values to every `stride`th byte of `out`. It returns false unless all of them `fit`.
 * Nulls are copied too, and filled afterwards. */
#define CONVERTER(name, From, To, fit)                                                            \
    static bool name(const uint8_t *in, size_t count, uint8_t *out, size_t stride) {             \
        for (size_t at = 0; at < count; at++) {                                                   \
            From value;                                                                           \
            memcpy(&value, in + at * sizeof value, sizeof value);                                 \
            if (!(fit)) return false;                                                             \
            To converted = (To)value;                                                             \
            memcpy(out + at * stride, &converted, sizeof converted);                              \
        }                                                                                         \
        return true;                                                                              \
    }
#define WITHIN(bits) ((uint64_t)(int64_t)value + ((uint64_t)1 << (bits)) < (uint64_t)2 << (bits))

CONVERTER(copy_4, int32_t, int32_t, true)
CONVERTER(copy_8, int64_t, int64_t, true)
CONVERTER(int32_to_int64, int32_t, int64_t, true)
CONVERTER(int32_to_float, int32_t, float, WITHIN(24))
CONVERTER(int32_to_double, int32_t, double, true)
CONVERTER(int64_to_int32, int64_t, int32_t, WITHIN(31))
CONVERTER(int64_to_float, int64_t, float, WITHIN(24))
CONVERTER(int64_to_double, int64_t, double, WITHIN(53))
CONVERTER(float_to_double, float, double, true)
CONVERTER(double_to_float, double, float, !(value > FLT_MAX || value < -FLT_MAX))

typedef bool (*Converter)(const uint8_t *in, size_t count, uint8_t *out, size_t stride);

static Converter converter_of(int from, int to) {
    if (from == to) return size_of(to) == 4 ? copy_4 : copy_8;
    if (from == 'i' && to == 'q') return int32_to_int64;
    if (from == 'i' && to == 'f') return int32_to_float;
    if (from == 'i' && to == 'd') return int32_to_double;
    if (from == 'q' && to == 'i') return int64_to_int32;
    if (from == 'q' && to == 'f') return int64_to_float;
    if (from == 'q' && to == 'd') return int64_to_double;
    if (from == 'f' && to == 'd') return float_to_double;
    if (from == 'd' && to == 'f') return double_to_float;
    return NULL;
}

static bool stack(const Source *sources, size_t columns, size_t rows, int type, const uint8_t *fills, uint8_t *out) {
    size_t width = size_of(type), stride = columns * width;
    for (size_t row = 0; row < rows; row += ROWS) {
        size_t count = least(ROWS, rows - row);
        for (size_t column = 0; column < columns; column++) {
            const Source *source = &sources[column];
            const uint8_t *in = (const uint8_t *)source->values.buf + (source->offset + row) * size_of(source->type);
            uint8_t *first = out + row * stride + column * width;
            Converter convert = converter_of(source->type, type);
            if (!convert || !convert(in, count, first, stride)) return false;
            uint64_t nulls = ~valid_bits(source, row, count) & UINT64_MAX >> (ROWS - count);
            for (; nulls; nulls &= nulls - 1) {
                uint8_t *cell = first + lowest_bit(nulls) * stride;
                if (width == 4) memcpy(cell, fills + column * 4, 4);
                if (width == 8) memcpy(cell, fills + column * 8, 8);
            }
        }
    }
    return true;
}

/* From a tuple of the values, the bitmap or None, the offset and the type. */
static bool open_source(PyObject *given, size_t rows, Source *source) {
    PyObject *values, *bitmap;
    Py_ssize_t offset;
    if (!PyArg_Parse(given, "(OOnC)", &values, &bitmap, &offset, &source->type)) return false;
    if (PyObject_GetBuffer(values, &source->values, PyBUF_SIMPLE) < 0) return false;
    if (bitmap != Py_None && PyObject_GetBuffer(bitmap, &source->bitmap, PyBUF_SIMPLE) < 0) return false;
    source->offset = (size_t)offset;
    size_t width = size_of(source->type), stop = source->offset + rows;
    if (offset < 0 || !width || stop > (size_t)source->values.len / width) return false;
    return bitmap == Py_None || (stop + 7) / 8 <= (size_t)source->bitmap.len;
}

PyObject *stack_columns(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given;
    int type;
    Py_buffer fills, out;
    if (!PyArg_ParseTuple(arguments, "O!Cy*w*", &PyTuple_Type, &given, &type, &fills, &out)) return NULL;
    size_t columns = (size_t)PyTuple_GET_SIZE(given), stride = columns * size_of(type);
    Source *sources = calloc(columns + 1, sizeof(Source));
    bool sound = sources && stride && (size_t)fills.len == stride && (size_t)out.len % stride == 0;
    size_t rows = sound ? (size_t)out.len / stride : 0;
    for (size_t at = 0; sound && at < columns; at++)
        sound = open_source(PyTuple_GET_ITEM(given, (Py_ssize_t)at), rows, &sources[at]);
    if (sound) {
        PyThreadState *thread = PyEval_SaveThread();
        sound = stack(sources, columns, rows, type, fills.buf, out.buf);
        PyEval_RestoreThread(thread);
    }
    for (size_t at = 0; sources && at < columns; at++) {
        PyBuffer_Release(&sources[at].values);
        PyBuffer_Release(&sources[at].bitmap);
    }
    free(sources);
    PyBuffer_Release(&fills);
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(sound);
}
