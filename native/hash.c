/* The hash of arrow_ids. It is a stored format: arrowpipes/_columns/features/hashing.py defines it. */
#include "core.h"

#define GOLDEN 0x9E3779B97F4A7C15u

INLINE uint64_t mix(uint64_t word) {
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9u;
    word = (word ^ word >> 27) * 0x94D049BB133111EBu;
    return word ^ word >> 31;
}

/* `readable` bytes from the string's start on lie in its buffer. */
INLINE uint64_t hash(const uint8_t *string, size_t length, size_t readable) {
    uint64_t sum = length, salt = GOLDEN;
    size_t at = 0;
    for (; at + 8 <= length; at += 8, salt += GOLDEN) sum += mix(load(string + at, 8) + salt);
    if (at < length) {
        uint64_t word = at + 8 <= readable ? load(string + at, 8) : load(string + at, length - at);
        sum += mix((word & UINT64_MAX >> (64 - 8 * (length - at))) + salt);
    }
    return mix(sum);
}

/* A negative offset reads as one beyond any buffer, since 32-bit offsets reach only 2 GiB. */
INLINE bool hash_all(const uint8_t *offsets, size_t width, const uint8_t *data, size_t size, size_t count, uint64_t *out) {
    if (width == 4) size = least(size, INT32_MAX);
    for (size_t at = 0; at < count; at++) {
        size_t start = load(offsets + at * width, width), stop = load(offsets + (at + 1) * width, width);
        if (start > stop || stop > size) return false;
        out[at] = hash(data + start, stop - start, size - start);
    }
    return true;
}

PyObject *hash_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer offsets, data, out;
    if (!PyArg_ParseTuple(arguments, "y*y*w*", &offsets, &data, &out)) return NULL;
    size_t count = (size_t)out.len / 8, size = (size_t)data.len;
    const uint8_t *bytes = size ? data.buf : (const uint8_t *)"";
    bool sound = false;
    if (holds_words(&out, count)) {
        PyThreadState *thread = PyEval_SaveThread();
        if ((size_t)offsets.len == 4 * (count + 1)) sound = hash_all(offsets.buf, 4, bytes, size, count, out.buf);
        if ((size_t)offsets.len == 8 * (count + 1)) sound = hash_all(offsets.buf, 8, bytes, size, count, out.buf);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&offsets);
    PyBuffer_Release(&data);
    PyBuffer_Release(&out);
    return PyBool_FromLong(sound);
}
