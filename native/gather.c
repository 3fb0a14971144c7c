/* Copying rows from many buffers into one. Each row's place is checked against the extent of its buffer. */
#include "core.h"

/* So many rows are asked of memory before the first of them is copied. */
#define AHEAD 32
/* The bytes that the CPU's caches can be expected to keep. */
#define CACHED ((size_t)8 << 20)

/* Where the chunks' first items lie, and how many items each has. */
typedef struct {
    const int64_t *addresses, *counts;
    size_t chunks;
} Chunks;

/* `table` is an int64 array of two rows. */
static bool chunks_of(const Py_buffer *table, Chunks *chunks) {
    chunks->chunks = (size_t)table->len / 16;
    if (!chunks->chunks || !holds_words(table, 2 * chunks->chunks)) return false;
    chunks->addresses = table->buf;
    chunks->counts = chunks->addresses + chunks->chunks;
    return true;
}

/* Where `length` items from `item` on lie, unless they are not all in that chunk. */
INLINE bool locate(Chunks chunks, size_t stride, int64_t chunk, int64_t item, int64_t length, const uint8_t **place) {
    if ((uint64_t)chunk >= chunks.chunks || item < 0 || length < 0 || chunks.counts[chunk] < 0) return false;
    if ((uint64_t)item + (uint64_t)length > (uint64_t)chunks.counts[chunk]) return false;
    *place = (const uint8_t *)((uintptr_t)chunks.addresses[chunk] + (size_t)item * stride);
    return true;
}

/* For rows of a few words, a call of memcpy costs more than the copy. The last block overlaps the one before. */
INLINE void copy_row(const uint8_t *in, size_t width, uint8_t *out) {
    if (width < 16 || width > 4 * LINE) {
        memcpy(out, in, width);
        return;
    }
    for (size_t at = 0; at + 16 < width; at += 16) memcpy(out + at, in + at, 16);
    memcpy(out + width - 16, in + width - 16, 16);
}

/* Makes each int32 an int64. */
INLINE void widen_row(const uint8_t *restrict in, size_t width, uint8_t *restrict out) {
    for (size_t at = 0; at < width; at += 4) {
        int64_t value = (int32_t)load(in + at, 4);
        memcpy(out + 2 * at, &value, 8);
    }
}

INLINE bool copy_items(Chunks chunks, size_t stride, size_t width, bool widens, const int64_t *chunk, const int64_t *item,
                       size_t count, uint8_t *out) {
    const uint8_t *places[AHEAD];
    for (size_t at = 0; at < count + AHEAD; at++) {
        if (at >= AHEAD && widens) widen_row(places[at % AHEAD], width, out + (at - AHEAD) * 2 * width);
        if (at >= AHEAD && !widens) copy_row(places[at % AHEAD], width, out + (at - AHEAD) * width);
        if (at >= count) continue;
        if (!locate(chunks, stride, chunk[at], item[at], 1, &places[at % AHEAD])) return false;
        /* The CPU finds the rest of a long row by itself. */
        for (size_t byte = 0; byte < least(width, 4 * LINE); byte += LINE) PREFETCH(places[at % AHEAD] + byte);
        if (width > 8) PREFETCH(places[at % AHEAD] + least(width, 4 * LINE) - 1);
    }
    return true;
}

#ifdef WITH_AVX2
/* Long rows go around the caches, which could not keep them, and which would first read the memory that they replace. */
WITH_AVX2 static bool stream_items(Chunks chunks, size_t stride, size_t width, const int64_t *chunk, const int64_t *item,
                                   size_t count, uint8_t *out) {
    const uint8_t *row, *next, *later;
    if (!locate(chunks, stride, chunk[0], item[0], 1, &next)) return false;
    for (size_t at = 0; at < count; at++, out += width) {
        size_t following = least(at + 1, count - 1), far = least(at + AHEAD / 4, count - 1);
        row = next;
        if (!locate(chunks, stride, chunk[following], item[following], 1, &next)) return false;
        if (!locate(chunks, stride, chunk[far], item[far], 1, &later)) return false;
        PREFETCH(later);
        PREFETCH(later + width - 1);
        for (size_t byte = 0; byte < width; byte += 32) {
            if (byte < 64 * LINE) PREFETCH(next + byte);
            _mm256_stream_si256((__m256i *)(out + byte), _mm256_loadu_si256((const __m256i *)(row + byte)));
        }
    }
    _mm_sfence();
    return true;
}
#endif

/* Memory is read several times faster in order than at random. So if most lines of small chunks will be needed, they are
 * first brought into the CPU's cache in order. */
static void warm(Chunks chunks, size_t stride, size_t count) {
    size_t items = 0;
    for (size_t chunk = 0; chunk < chunks.chunks && items <= CACHED; chunk++)
        items += least((size_t)chunks.counts[chunk], CACHED + 1);
    if (stride > 8 || items * stride > least(CACHED, count * LINE / 2)) return;
    for (size_t chunk = 0; chunk < chunks.chunks; chunk++)
        for (size_t byte = 0; byte < (size_t)chunks.counts[chunk] * stride; byte += LINE)
            PREFETCH((const void *)((uintptr_t)chunks.addresses[chunk] + byte));
}

static bool copy_any_items(Chunks chunks, size_t stride, size_t width, bool widens, const int64_t *chunk,
                           const int64_t *item, size_t count, uint8_t *out) {
#ifdef WITH_AVX2
    bool is_large = width >= 8 * LINE && count * width >= CACHED / 2;
    if (HAS_AVX2 && is_large && !widens && width % 32 == 0 && (uintptr_t)out % 32 == 0)
        return stream_items(chunks, stride, width, chunk, item, count, out);
#endif
    warm(chunks, stride, count);
    if (widens) return copy_items(chunks, stride, width, true, chunk, item, count, out);
    switch (width) {
    case 1: return copy_items(chunks, stride, 1, false, chunk, item, count, out);
    case 2: return copy_items(chunks, stride, 2, false, chunk, item, count, out);
    case 4: return copy_items(chunks, stride, 4, false, chunk, item, count, out);
    case 8: return copy_items(chunks, stride, 8, false, chunk, item, count, out);
    default: return copy_items(chunks, stride, width, false, chunk, item, count, out);
    }
}

PyObject *gather_items(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer table, chunk, item, out;
    Py_ssize_t stride, width;
    int widens = false;
    if (!PyArg_ParseTuple(arguments, "y*nny*y*w*|p", &table, &stride, &width, &chunk, &item, &out, &widens)) return NULL;
    size_t count = (size_t)chunk.len / 8;
    Chunks chunks;
    bool sound = chunks_of(&table, &chunks) && holds_words(&chunk, count) && holds_words(&item, count);
    sound = sound && stride >= 0 && width > 0 && !(widens && width % 4);
    if (sound && (size_t)(out.len / width / (1 + widens)) == count) {
        PyThreadState *thread = PyEval_SaveThread();
        sound = copy_any_items(chunks, (size_t)stride, (size_t)width, widens, chunk.buf, item.buf, count, out.buf);
        PyEval_RestoreThread(thread);
    } else {
        sound = false;
    }
    PyBuffer_Release(&table);
    PyBuffer_Release(&chunk);
    PyBuffer_Release(&item);
    PyBuffer_Release(&out);
    return PyBool_FromLong(sound);
}

static bool copy_runs(Chunks chunks, size_t width, const int64_t *chunk, const int64_t *start, const int64_t *length,
                      size_t count, uint8_t *out, size_t room) {
    const uint8_t *place;
    for (size_t at = 0; at < count; at++) {
        size_t later = least(at + AHEAD / 4, count - 1);
        if (locate(chunks, width, chunk[later], start[later], 1, &place)) PREFETCH(place);
        int64_t items = length[at];
        if (!items) continue;
        if (!locate(chunks, width, chunk[at], start[at], items, &place) || (size_t)items > room) return false;
        /* For a short string, one move of a fixed size is far quicker than a call. */
        size_t size = (size_t)items * width, readable = (size_t)(chunks.counts[chunk[at]] - start[at]) * width;
        if (size <= 16 && readable >= 16 && room * width >= 16) {
            memcpy(out, place, 16);
        } else {
            memcpy(out, place, size);
        }
        out += size;
        room -= (size_t)items;
    }
    return room == 0;
}

PyObject *gather_runs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer table, chunk, start, length, out;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(arguments, "y*ny*y*y*w*", &table, &width, &chunk, &start, &length, &out)) return NULL;
    size_t count = (size_t)chunk.len / 8;
    Chunks chunks;
    bool sound = chunks_of(&table, &chunks) && width > 0;
    sound = sound && holds_words(&chunk, count) && holds_words(&start, count) && holds_words(&length, count);
    if (sound) {
        size_t room = (size_t)(out.len / width);
        PyThreadState *thread = PyEval_SaveThread();
        sound = copy_runs(chunks, (size_t)width, chunk.buf, start.buf, length.buf, count, out.buf, room);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&table);
    PyBuffer_Release(&chunk);
    PyBuffer_Release(&start);
    PyBuffer_Release(&length);
    PyBuffer_Release(&out);
    return PyBool_FromLong(sound);
}

/* Each item is an offset of `width` bytes, and is followed by another. */
INLINE bool find_extents(Chunks chunks, size_t width, const int64_t *limits, const int64_t *chunk, const int64_t *item,
                         size_t count, int64_t *start, int64_t *length) {
    const uint8_t *place;
    for (size_t at = 0; at < count; at++) {
        size_t later = least(at + AHEAD, count - 1);
        if (locate(chunks, width, chunk[later], item[later], 1, &place)) PREFETCH(place);
        if (!locate(chunks, width, chunk[at], item[at], 1, &place)) return false;
        int64_t first = width == 4 ? (int32_t)load(place, 4) : (int64_t)load(place, 8);
        int64_t stop = width == 4 ? (int32_t)load(place + 4, 4) : (int64_t)load(place + 8, 8);
        if (first < 0 || stop < first || stop > limits[chunk[at]]) return false;
        start[at] = first;
        length[at] = stop - first;
    }
    return true;
}

PyObject *gather_extents(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer table, limits, chunk, item, out;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(arguments, "y*ny*y*y*w*", &table, &width, &limits, &chunk, &item, &out)) return NULL;
    size_t count = (size_t)chunk.len / 8;
    Chunks chunks;
    bool sound = chunks_of(&table, &chunks) && holds_words(&limits, chunks.chunks) && (width == 4 || width == 8);
    sound = sound && holds_words(&chunk, count) && holds_words(&item, count) && holds_words(&out, 2 * count);
    if (sound && count) {
        int64_t *start = out.buf, *length = start + count;
        PyThreadState *thread = PyEval_SaveThread();
        if (width == 4) sound = find_extents(chunks, 4, limits.buf, chunk.buf, item.buf, count, start, length);
        if (width == 8) sound = find_extents(chunks, 8, limits.buf, chunk.buf, item.buf, count, start, length);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&table);
    PyBuffer_Release(&limits);
    PyBuffer_Release(&chunk);
    PyBuffer_Release(&item);
    PyBuffer_Release(&out);
    return PyBool_FromLong(sound);
}

/* The chunks are bitmaps, whose rows begin at the bits `firsts`. One at address 0 is absent, and all its bits are set. */
static bool copy_bits(Chunks chunks, const int64_t *firsts, const int64_t *chunk, const int64_t *item, size_t count,
                      uint8_t *out) {
    for (size_t at = 0; at < count; at++) {
        if ((uint64_t)chunk[at] >= chunks.chunks) return false;
        uint64_t bit = (uint64_t)firsts[chunk[at]] + (uint64_t)item[at];
        const uint8_t *place;
        if (!chunks.addresses[chunk[at]]) {
            out[at] = 1;
        } else if (locate(chunks, 1, chunk[at], (int64_t)(bit / 8), 1, &place)) {
            out[at] = *place >> bit % 8 & 1;
        } else {
            return false;
        }
    }
    return true;
}

PyObject *gather_bits(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer table, firsts, chunk, item, out;
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*w*", &table, &firsts, &chunk, &item, &out)) return NULL;
    size_t count = (size_t)out.len;
    Chunks chunks;
    bool sound = chunks_of(&table, &chunks) && holds_words(&firsts, chunks.chunks);
    sound = sound && holds_words(&chunk, count) && holds_words(&item, count);
    if (sound) {
        PyThreadState *thread = PyEval_SaveThread();
        sound = copy_bits(chunks, firsts.buf, chunk.buf, item.buf, count, out.buf);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&table);
    PyBuffer_Release(&firsts);
    PyBuffer_Release(&chunk);
    PyBuffer_Release(&item);
    PyBuffer_Release(&out);
    return PyBool_FromLong(sound);
}
