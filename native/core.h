/* What the files of the native core share. docs/native.md describes it. */
#ifndef ARROWPIPES_CORE_H
#define ARROWPIPES_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if PY_BIG_ENDIAN || SIZEOF_SIZE_T < 8
#error "The core needs a little-endian machine of 64 bits. arrowpipes works without it."
#endif

#if defined(__GNUC__)
#define INLINE static inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch(address)
#else
#define INLINE static __forceinline
#define PREFETCH(address) ((void)(address))
#endif

/* Loops that AVX2 speeds up have a second form, which is used if the CPU has it. */
#if defined(__GNUC__) && defined(__x86_64__) && !defined(NO_VECTORS)
#include <immintrin.h>
#define WITH_AVX2 __attribute__((target("avx2,popcnt")))
#define HAS_AVX2 __builtin_cpu_supports("avx2")

WITH_AVX2 INLINE __m256i load_halves(const void *low, const void *high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(low)), _mm_loadu_si128(high), 1);
}
#endif

/* The bytes of a line of the CPU's cache. */
#define LINE 64

/* The decoder's own buffers have so many bytes after their end, so that its loops may move whole words. */
#define SLACK 64

/* Bytes that are read from their start towards their end. */
typedef struct {
    const uint8_t *at, *end;
} Bytes;

INLINE size_t left_in(const Bytes *bytes) { return (size_t)(bytes->end - bytes->at); }

INLINE size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* A little-endian number of up to eight bytes, at any alignment. */
INLINE uint64_t load(const uint8_t *at, size_t size) {
    uint64_t word = 0;
    memcpy(&word, at, size);
    return word;
}

INLINE size_t count_bits(uint64_t word) {
    word -= word >> 1 & 0x5555555555555555u;
    word = (word & 0x3333333333333333u) + (word >> 2 & 0x3333333333333333u);
    return ((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0Fu) * 0x0101010101010101u >> 56;
}

/* The number of the lowest bit that is set, in a word that is not 0. */
INLINE size_t lowest_bit(uint64_t word) {
#if defined(__GNUC__)
    return (size_t)__builtin_ctzll(word);
#else
    return count_bits(~word & (word - 1));
#endif
}

INLINE bool read_varint(Bytes *bytes, uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; shift < 70 && bytes->at < bytes->end; shift += 7) {
        uint8_t byte = *bytes->at++;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

/* Whether a buffer is an aligned array of exactly `count` 64-bit words. */
INLINE bool holds_words(const Py_buffer *buffer, size_t count) {
    return (size_t)buffer->len == 8 * count && (!count || (uintptr_t)buffer->buf % 8 == 0);
}

/* thrift.c */
enum { STOP, YES, NO, I8, I16, I32, I64, F64, BINARY, LIST, SET, MAP, STRUCT, UUID };
bool thrift_field(Bytes *bytes, unsigned *number, unsigned *kind);
bool thrift_int(Bytes *bytes, int64_t *value);
bool thrift_skip(Bytes *bytes, unsigned kind, unsigned depth);
PyObject *read_thrift(PyObject *module, PyObject *arguments);

/* pack.c */
PyObject *fit_rows(PyObject *module, PyObject *arguments);
PyObject *label_runs(PyObject *module, PyObject *arguments);
PyObject *find_documents(PyObject *module, PyObject *arguments);

/* snappy.c. Both buffers have SLACK. */
bool snappy_decompress(Bytes stored, uint8_t *out, size_t size);

/* scratch.c. It is called once, before any decoder. */
bool scratch_start(void);

/* column_type.c */
extern PyTypeObject ColumnType;
PyObject *read_columns(PyObject *module, PyObject *arguments);
PyObject *read_dictionaries(PyObject *module, PyObject *arguments);
PyObject *use_tables(PyObject *module, PyObject *arguments);
PyObject *read_matrix(PyObject *module, PyObject *arguments);

/* numbers.c */
PyObject *find_parts(PyObject *module, PyObject *arguments);
PyObject *shuffle_numbers(PyObject *module, PyObject *arguments);

/* gather.c, stack.c and hash.c */
PyObject *gather_items(PyObject *module, PyObject *arguments);
PyObject *gather_runs(PyObject *module, PyObject *arguments);
PyObject *gather_extents(PyObject *module, PyObject *arguments);
PyObject *gather_bits(PyObject *module, PyObject *arguments);
PyObject *stack_columns(PyObject *module, PyObject *arguments);
PyObject *hash_bytes(PyObject *module, PyObject *arguments);

/* distinct.c */
PyObject *place_distinct(PyObject *module, PyObject *arguments);
PyObject *mark_clashes(PyObject *module, PyObject *arguments);

/* resize.c */
PyObject *resize_image(PyObject *module, PyObject *arguments);

#endif
