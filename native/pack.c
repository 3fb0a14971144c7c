/* Packed rows: which documents share one, their labels and positions, and where the documents of a batch begin. */
#include "core.h"

/* The label of a token that is not trained on. */
#define IGNORED (-100)

INLINE void fill(int64_t *out, size_t count, int64_t value) {
    for (size_t at = 0; at < count; at++) out[at] = value;
}

/* The first place from which the descending sizes are at most `room`. */
static size_t first_fitting(const int64_t *sizes, size_t count, int64_t room) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sizes[middle] > room) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* `next` leads from a fragment that has its row to a later one. An unused fragment, and the end, lead to themselves. */
static size_t first_unused(size_t *next, size_t at) {
    while (next[at] != at) {
        next[at] = next[next[at]]; /* which halves the way for later searches */
        at = next[at];
    }
    return at;
}

static bool fit(const int64_t *sizes, size_t count, int64_t length, int64_t *rows) {
    for (size_t at = 0; at < count; at++)
        if (sizes[at] < 0 || sizes[at] > (at ? sizes[at - 1] : length)) return false;
    size_t *next = malloc((count + 1) * sizeof(size_t));
    if (!next) return false;
    for (size_t at = 0; at <= count; at++) next[at] = at;
    for (int64_t row = 0; first_unused(next, 0) < count; row++) {
        int64_t room = length;
        for (size_t at; (at = first_unused(next, first_fitting(sizes, count, room))) < count;) {
            rows[at] = row;
            room -= sizes[at];
            next[at] = at + 1;
        }
    }
    free(next);
    return true;
}

PyObject *fit_rows(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer sizes, rows;
    long long length;
    if (!PyArg_ParseTuple(arguments, "y*Lw*", &sizes, &length, &rows)) return NULL;
    size_t count = (size_t)sizes.len / 8;
    bool sound = holds_words(&sizes, count) && holds_words(&rows, count);
    PyThreadState *thread = PyEval_SaveThread();
    sound = sound && fit(sizes.buf, count, length, rows.buf);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&sizes);
    PyBuffer_Release(&rows);
    return PyBool_FromLong(sound);
}

/* A run of tokens, or of new padding if `start` is negative. Its first `ignored` tokens are not trained on. */
typedef struct {
    int64_t start, size, ignored;
} Run;

/* `count` integers of four or eight bytes, at any alignment. */
typedef struct {
    const uint8_t *ids, *labels;
    size_t width, count;
} Tokens;

INLINE int64_t integer_at(const uint8_t *values, size_t width, size_t at) {
    int32_t narrow;
    if (width == 8) return (int64_t)load(values + 8 * at, 8);
    memcpy(&narrow, values + 4 * at, 4);
    return narrow;
}

INLINE void copy_run(Tokens tokens, size_t width, size_t start, size_t size, int64_t *restrict ids,
                     int64_t *restrict labels, int64_t *restrict positions) {
    for (size_t at = 0; at < size; at++) {
        ids[at] = integer_at(tokens.ids, width, start + at);
        labels[at] = integer_at(tokens.labels, width, start + at);
        positions[at] = (int64_t)at;
    }
}

static bool label(Tokens tokens, const Run *runs, size_t count, int64_t pad, int64_t *ids, int64_t *labels,
                  int64_t *positions, size_t room) {
    for (size_t number = 0; number < count; number++) {
        Run run = runs[number];
        size_t start = (size_t)run.start, size = (size_t)run.size;
        if (size > room || (size_t)run.ignored > size) return false;
        if (run.start < 0) {
            fill(ids, size, pad);
            fill(labels, size, IGNORED);
            for (size_t at = 0; at < size; at++) positions[at] = (int64_t)at;
        } else {
            if (start + size > tokens.count) return false;
            if (tokens.width == 4) copy_run(tokens, 4, start, size, ids, labels, positions);
            if (tokens.width == 8) copy_run(tokens, 8, start, size, ids, labels, positions);
            fill(labels, (size_t)run.ignored, IGNORED);
        }
        ids += size;
        labels += size;
        positions += size;
        room -= size;
    }
    return room == 0;
}

PyObject *label_runs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer given_ids, given_labels, runs, ids, labels, positions;
    int width;
    long long pad;
    if (!PyArg_ParseTuple(arguments, "y*y*iy*Lw*w*w*", &given_ids, &given_labels, &width, &runs, &pad, &ids, &labels,
                          &positions))
        return NULL;
    size_t count = (size_t)runs.len / sizeof(Run), room = (size_t)ids.len / 8;
    bool sound = (width == 4 || width == 8) && given_labels.len == given_ids.len && holds_words(&runs, 3 * count);
    if (sound && holds_words(&ids, room) && holds_words(&labels, room) && holds_words(&positions, room)) {
        Tokens tokens = {given_ids.buf, given_labels.buf, (size_t)width, (size_t)(given_ids.len / width)};
        PyThreadState *thread = PyEval_SaveThread();
        sound = label(tokens, runs.buf, count, pad, ids.buf, labels.buf, positions.buf, room);
        PyEval_RestoreThread(thread);
    } else {
        sound = false;
    }
    Py_buffer *buffers[] = {&given_ids, &given_labels, &runs, &ids, &labels, &positions};
    for (size_t at = 0; at < 6; at++) PyBuffer_Release(buffers[at]);
    return PyBool_FromLong(sound);
}

/* Where the positions that count up from `start` on end, at the latest at `end`. */
INLINE size_t end_of_count(const uint64_t *positions, size_t start, size_t end) {
    uint64_t shift = positions[start] - start;
    size_t at = start;
    for (; at + 16 <= end; at += 16) { /* a block without a branch, for which compilers use vectors */
        uint64_t differs = 0;
        for (size_t lane = at; lane < at + 16; lane++) differs |= positions[lane] ^ (shift + lane);
        if (differs) break;
    }
    while (at < end && positions[at] == shift + at) at++;
    return at;
}

/* A document ends with its row, or where the positions stop counting up. It gives how many there are. */
static int32_t number_documents(const uint64_t *positions, size_t count, size_t width, int32_t *numbers, int32_t *edges) {
    int32_t found = 0;
    for (size_t start = 0, stop; start < count; start = stop) {
        stop = end_of_count(positions, start, (start / width + 1) * width);
        for (size_t at = start; at < stop; at++) numbers[at] = found;
        edges[found++] = (int32_t)start;
    }
    edges[found] = (int32_t)count;
    return found;
}

PyObject *find_documents(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer positions, numbers, edges;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(arguments, "y*nw*w*", &positions, &width, &numbers, &edges)) return NULL;
    size_t count = (size_t)positions.len / 8;
    bool sound = holds_words(&positions, count) && count <= INT32_MAX && width > 0 && count % (size_t)width == 0;
    sound = sound && (size_t)numbers.len == 4 * count && (size_t)edges.len == 4 * (count + 1);
    sound = sound && ((uintptr_t)numbers.buf | (uintptr_t)edges.buf) % 4 == 0;
    PyThreadState *thread = PyEval_SaveThread();
    int32_t found = sound ? number_documents(positions.buf, count, (size_t)width, numbers.buf, edges.buf) : 0;
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&positions);
    PyBuffer_Release(&numbers);
    PyBuffer_Release(&edges);
    return sound ? PyLong_FromLong(found) : Py_NewRef(Py_None);
}
