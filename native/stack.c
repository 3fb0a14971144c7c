/* Columns into the rows of a matrix: transposed, widened or made floats, and with their nulls filled, in one pass. */
#include "core.h"

#include <float.h>

/* The extent of a tile, which stays in the CPU's first cache. A word has a bit for each of its rows. */
#define ROWS 64
#define COLUMNS 32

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

/* Defines a function that converts each `value`, and returns false if any has an `excess`. What lies under nulls is
 * converted too. The loop has no branch, so that the compiler can use vectors. */
#define CONVERTER(name, From, To, converted, excess)                   \
    INLINE bool name(const uint8_t *in, size_t count, uint8_t *out) { \
        uint64_t excesses = 0;                                         \
        for (size_t at = 0; at < count; at++) {                        \
            From value;                                                \
            memcpy(&value, in + at * sizeof value, sizeof value);      \
            excesses |= (excess);                                      \
            To result = (To)(converted);                               \
            memcpy(out + at * sizeof result, &result, sizeof result);  \
        }                                                              \
        return !excesses;                                              \
    }
/* 0 for an integer that has at most so many bits beside its sign. */
#define BEYOND(bits) ((uint64_t)(int64_t)value + ((uint64_t)1 << (bits))) >> ((bits) + 1)

CONVERTER(copy_4, int32_t, int32_t, value, 0)
CONVERTER(copy_8, int64_t, int64_t, value, 0)
CONVERTER(int32_to_int64, int32_t, int64_t, value, 0)
CONVERTER(int32_to_float, int32_t, float, value, BEYOND(24))
CONVERTER(int32_to_double, int32_t, double, value, 0)
CONVERTER(int64_to_int32, int64_t, int32_t, value, BEYOND(31))
CONVERTER(int64_to_float, int64_t, float, (int32_t)value, BEYOND(24))
CONVERTER(int64_to_double, int64_t, double, value, BEYOND(53))
CONVERTER(float_to_double, float, double, value, 0)
CONVERTER(double_to_float, double, float, value, (uint64_t)((value > FLT_MAX) | (value < -FLT_MAX)))

INLINE bool convert(int from, int to, const uint8_t *in, size_t count, uint8_t *out) {
    if (from == to) return size_of(to) == 4 ? copy_4(in, count, out) : copy_8(in, count, out);
    if (from == 'i' && to == 'q') return int32_to_int64(in, count, out);
    if (from == 'i' && to == 'f') return int32_to_float(in, count, out);
    if (from == 'i' && to == 'd') return int32_to_double(in, count, out);
    if (from == 'q' && to == 'i') return int64_to_int32(in, count, out);
    if (from == 'q' && to == 'f') return int64_to_float(in, count, out);
    if (from == 'q' && to == 'd') return int64_to_double(in, count, out);
    if (from == 'f' && to == 'd') return float_to_double(in, count, out);
    return from == 'd' && to == 'f' && double_to_float(in, count, out);
}

typedef struct {
    const Source *sources;
    size_t columns, rows;
    int type;
    const uint8_t *fills; /* a value for each column */
    uint8_t *out;
} Matrix;

/* A tile has up to ROWS finished values of each of COLUMNS columns, column by column. */
INLINE bool fill_tile(const Matrix *matrix, size_t width, size_t row, size_t rows, size_t first, size_t columns,
                      uint8_t *tile) {
    for (size_t column = first; column < first + columns; column++, tile += ROWS * width) {
        const Source *source = &matrix->sources[column];
        size_t size = size_of(source->type);
        const uint8_t *in = (const uint8_t *)source->values.buf + (source->offset + row) * size;
        for (size_t byte = ROWS * size; row + 2 * ROWS <= matrix->rows && byte < 2 * ROWS * size; byte += LINE)
            PREFETCH(in + byte);
        if (!convert(source->type, matrix->type, in, rows, tile)) return false;
        uint64_t nulls = ~valid_bits(source, row, rows) & UINT64_MAX >> (ROWS - rows);
        for (; nulls; nulls &= nulls - 1) memcpy(tile + lowest_bit(nulls) * width, matrix->fills + column * width, width);
    }
    return true;
}

INLINE bool stack_tiles(const Matrix *matrix, size_t width) {
    uint8_t tile[COLUMNS * ROWS * 8];
    for (size_t row = 0; row < matrix->rows; row += ROWS) {
        for (size_t first = 0; first < matrix->columns; first += COLUMNS) {
            size_t rows = least(ROWS, matrix->rows - row), columns = least(COLUMNS, matrix->columns - first);
            if (!fill_tile(matrix, width, row, rows, first, columns, tile)) return false;
            uint8_t *out = matrix->out + (row * matrix->columns + first) * width;
            size_t stride = matrix->columns * width;
            for (size_t at = 0; at < rows; at++, out += stride)
                for (size_t column = 0; column < columns; column++)
                    memcpy(out + column * width, tile + (column * ROWS + at) * width, width);
        }
    }
    return true;
}

static bool stack(const Matrix *matrix) {
    return size_of(matrix->type) == 4 ? stack_tiles(matrix, 4) : stack_tiles(matrix, 8);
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
        sound = stack(&(Matrix){sources, columns, rows, type, fills.buf, out.buf});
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
