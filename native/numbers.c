/* Work on row numbers: finding them among parts, and shuffling them. */
#include "core.h"

/* So many rows are looked up side by side, since each step of one search must wait for the step before. */
#define SEARCHES 8

/* The last of the ascending `starts` that is at most each row, or the first. It takes no branch that depends on a row. */
INLINE void search(const int64_t *starts, size_t parts, const int64_t *rows, size_t count, int64_t *part, int64_t *within) {
    size_t found[SEARCHES] = {0};
    for (size_t left = parts; left > 1; left -= left / 2)
        for (size_t at = 0; at < count; at++) found[at] += (left / 2) & (0 - (size_t)(starts[found[at] + left / 2] <= rows[at]));
    for (size_t at = 0; at < count; at++) {
        within[at] = (int64_t)((uint64_t)rows[at] - (uint64_t)starts[found[at]]);
        part[at] = (int64_t)found[at];
    }
}

PyObject *find_parts(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer starts, rows, out;
    if (!PyArg_ParseTuple(arguments, "y*y*w*", &starts, &rows, &out)) return NULL;
    size_t parts = (size_t)starts.len / 8, count = (size_t)rows.len / 8;
    bool sound = parts && holds_words(&starts, parts) && holds_words(&rows, count) && holds_words(&out, 2 * count);
    if (sound && count) {
        const int64_t *row = rows.buf;
        int64_t *part = out.buf, *within = part + count;
        PyThreadState *thread = PyEval_SaveThread();
        size_t at = 0;
        for (; at + SEARCHES <= count; at += SEARCHES) search(starts.buf, parts, row + at, SEARCHES, part + at, within + at);
        search(starts.buf, parts, row + at, count - at, part + at, within + at);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&starts);
    PyBuffer_Release(&rows);
    PyBuffer_Release(&out);
    return PyBool_FromLong(sound);
}

/* From the last place down, each swaps with one at or before it. That one is the first draw that is not too high, once
 * it is cut to as many bits as the place has. It tells the place at which the draws ran out, or 0. */
static size_t shuffle_with(int64_t *numbers, size_t place, const uint8_t *draws, size_t count) {
    size_t mask = 0;
    while (mask < place) mask = 2 * mask + 1;
    for (size_t at = 0; at < count && place; at++) {
        size_t draw = load(draws + 4 * at, 4) & mask;
        size_t fits = draw <= place, other = place ^ ((draw ^ place) & (0 - fits));
        int64_t moved = numbers[other];
        numbers[other] = numbers[place];
        numbers[place] = moved;
        place -= fits;
        if (place <= mask / 2) mask /= 2;
    }
    return place;
}

PyObject *shuffle_numbers(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer numbers, draws;
    if (!PyArg_ParseTuple(arguments, "w*y*", &numbers, &draws)) return NULL;
    size_t count = (size_t)numbers.len / 8, place = 0;
    bool sound = count && count <= UINT32_MAX && holds_words(&numbers, count);
    if (sound) {
        PyThreadState *thread = PyEval_SaveThread();
        place = shuffle_with(numbers.buf, count - 1, draws.buf, (size_t)draws.len / 4);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&numbers);
    PyBuffer_Release(&draws);
    return sound ? PyLong_FromSize_t(place + 1) : Py_NewRef(Py_None);
}
