/* Placing rows in batches under unique=. arrowpipes/_plan/distinct.py defines the result. */
#include "core.h"

#define NONE UINT32_MAX

/* A value is known by the first entry that holds it. An entry is one column of one row. */
typedef struct {
    uint32_t latest_row;
    /* Each batch before this one is full, or has the value. */
    uint32_t earliest;
    bool is_shared, has_mover;
} Value;

typedef struct {
    size_t rows, columns, size;
    /* For each entry its value; NONE for a null, and for one that its row has already. */
    uint32_t *value_of;
    Value *values;
    bool *moves;
    /* For each batch its rows, and if it is full, how far on a batch may have room. */
    uint32_t *filled, *onward;
    /* An open table of the pairs of a value and a batch that has it, for the values of rows that move. */
    uint64_t *held;
    unsigned held_bits;
} Plan;

/* Those of a table that stays half empty. */
INLINE unsigned bits_for(size_t count) {
    unsigned bits = 1;
    while ((size_t)1 << bits < 2 * count) bits++;
    return bits;
}

INLINE size_t slot_of(uint64_t word, unsigned bits) {
    word *= 0x9E3779B97F4A7C15u;
    return (size_t)((word ^ word >> 32) * 0xBF58476D1CE4E5B9u >> (64 - bits));
}

/* Also finds the rows that must move, since an earlier row of their batch has one of their values. */
static bool number_values(Plan *plan, const uint64_t *codes, uint64_t null) {
    unsigned bits = bits_for(2 * plan->rows * plan->columns);
    size_t mask = ((size_t)1 << bits) - 1, entry = 0, batch_start = 0;
    uint32_t *firsts = malloc((mask + 1) * sizeof *firsts);
    if (!firsts) return false;
    memset(firsts, 0xFF, (mask + 1) * sizeof *firsts);
    for (size_t row = 0; row < plan->rows; row++) {
        if (row - batch_start == plan->size) batch_start = row;
        for (size_t column = 0; column < plan->columns; column++, entry++) {
            uint64_t code = codes[entry];
            plan->value_of[entry] = NONE;
            if (code == null) continue;
            size_t slot = slot_of(code, bits);
            while (firsts[slot] != NONE && codes[firsts[slot]] != code) slot = (slot + 1) & mask;
            if (firsts[slot] == NONE) firsts[slot] = (uint32_t)entry;
            Value *value = &plan->values[firsts[slot]];
            if (firsts[slot] != entry) {
                if (value->latest_row == row) continue;
                value->is_shared = true;
                plan->moves[row] |= value->latest_row >= batch_start;
            }
            value->latest_row = (uint32_t)row;
            plan->value_of[entry] = firsts[slot];
        }
    }
    free(firsts);
    return true;
}

INLINE uint64_t pair_of(uint32_t value, size_t batch) { return (uint64_t)value << 32 | (batch + 1); }

/* Where the pair is, or else the empty slot where it belongs. */
INLINE uint64_t *find(const Plan *plan, uint64_t pair) {
    size_t slot = slot_of(pair, plan->held_bits), mask = ((size_t)1 << plan->held_bits) - 1;
    while (plan->held[slot] && plan->held[slot] != pair) slot = (slot + 1) & mask;
    return &plan->held[slot];
}

INLINE void put(Plan *plan, size_t row, size_t batch, int64_t *out) {
    const uint32_t *own = plan->value_of + row * plan->columns;
    for (size_t column = 0; column < plan->columns; column++) {
        if (own[column] == NONE || !plan->values[own[column]].has_mover) continue;
        uint64_t pair = pair_of(own[column], batch);
        *find(plan, pair) = pair;
    }
    if (++plan->filled[batch] == plan->size) plan->onward[batch] = 1;
    out[row] = (int64_t)batch;
}

/* The first batch from this one on that has room, and none of these values. */
INLINE size_t first_without(Plan *plan, const uint32_t *own, size_t count, size_t batch) {
    for (;; batch++) {
        while (plan->onward[batch]) {
            size_t following = batch + plan->onward[batch];
            plan->onward[batch] += plan->onward[following];
            batch = following;
        }
        size_t at = 0;
        while (at < count && (own[at] == NONE || !*find(plan, pair_of(own[at], batch)))) at++;
        if (at == count) return batch;
    }
}

static size_t first_fit(Plan *plan, size_t row) {
    const uint32_t *own = plan->value_of + row * plan->columns;
    size_t batch = 0;
    for (size_t column = 0; column < plan->columns; column++) {
        if (own[column] == NONE) continue;
        Value *value = &plan->values[own[column]];
        value->earliest = (uint32_t)first_without(plan, own + column, 1, value->earliest);
        if (value->earliest > batch) batch = value->earliest;
    }
    return first_without(plan, own, plan->columns, batch);
}

static bool make_table_of_pairs(Plan *plan) {
    size_t pairs = 0;
    for (size_t row = 0; row < plan->rows; row++) {
        const uint32_t *own = plan->value_of + row * plan->columns;
        for (size_t column = 0; plan->moves[row] && column < plan->columns; column++)
            if (own[column] != NONE) plan->values[own[column]].has_mover = true;
    }
    for (size_t entry = 0; entry < plan->rows * plan->columns; entry++)
        pairs += plan->value_of[entry] != NONE && plan->values[plan->value_of[entry]].has_mover;
    plan->held_bits = bits_for(pairs);
    plan->held = calloc((size_t)1 << plan->held_bits, sizeof *plan->held);
    return plan->held != NULL;
}

/* First the rows that share a value and stay, then those that move. The others fill the gaps. */
static void place(Plan *plan, int64_t *out) {
    for (size_t row = 0; row < plan->rows; row++) {
        const uint32_t *own = plan->value_of + row * plan->columns;
        bool shares = false;
        for (size_t column = 0; column < plan->columns; column++)
            shares |= own[column] != NONE && plan->values[own[column]].is_shared;
        out[row] = -1;
        if (shares && !plan->moves[row]) put(plan, row, row / plan->size, out);
    }
    for (size_t row = 0; row < plan->rows; row++)
        if (plan->moves[row]) put(plan, row, first_fit(plan, row), out);
    for (size_t row = 0, batch = 0; row < plan->rows; row++) {
        if (out[row] >= 0) continue;
        while (plan->filled[batch] == plan->size) batch++;
        plan->filled[batch]++;
        out[row] = (int64_t)batch;
    }
}

static bool place_rows(const uint64_t *codes, size_t rows, size_t columns, uint64_t null, size_t size, int64_t *out) {
    Plan plan = {.rows = rows, .columns = columns, .size = size};
    plan.value_of = malloc(rows * columns * sizeof *plan.value_of);
    plan.values = calloc(rows * columns, sizeof *plan.values);
    plan.moves = calloc(rows, sizeof *plan.moves);
    /* A search ends at the first empty batch, if not before. One of any `rows` is empty until the last row is placed. */
    plan.filled = calloc(rows + 1, sizeof *plan.filled);
    plan.onward = calloc(rows + 1, sizeof *plan.onward);
    bool ready = plan.value_of && plan.values && plan.moves && plan.filled && plan.onward &&
                 number_values(&plan, codes, null) && make_table_of_pairs(&plan);
    if (ready) place(&plan, out);
    free(plan.value_of);
    free(plan.values);
    free(plan.moves);
    free(plan.filled);
    free(plan.onward);
    free(plan.held);
    return ready;
}

PyObject *place_distinct(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer codes, out;
    unsigned long long null;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y*Knw*", &codes, &null, &size, &out)) return NULL;
    size_t rows = (size_t)out.len / 8, columns = rows ? (size_t)codes.len / 8 / rows : 0;
    bool sound = size > 0 && columns && holds_words(&out, rows) && holds_words(&codes, rows * columns) &&
                 rows * columns < INT32_MAX;
    if (sound) {
        PyThreadState *thread = PyEval_SaveThread();
        sound = place_rows(codes.buf, rows, columns, null, (size_t)size, out.buf);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&codes);
    PyBuffer_Release(&out);
    return PyBool_FromLong(sound);
}

/* The entries of a value are neighbours. `meeting` has a zero for each batch, and `holder` one for each row. */
static void mark(const int64_t *row, const int64_t *value, size_t entries, const int64_t *batch, const int64_t *partner,
                 uint32_t *meeting, uint32_t *holder, uint8_t *clashes) {
    for (size_t start = 0, stop; start < entries; start = stop) {
        uint32_t own = (uint32_t)start + 1;
        for (stop = start; stop < entries && value[stop] == value[start]; stop++) {
            meeting[batch[row[stop]]]++;
            meeting[batch[partner[row[stop]]]]++;
            holder[row[stop]] = own;
        }
        for (size_t at = start; at < stop; at++) {
            int64_t other = partner[row[at]];
            clashes[row[at]] |= meeting[batch[other]] > 1u + (holder[other] == own);
        }
        for (size_t at = start; at < stop; at++) meeting[batch[row[at]]] = meeting[batch[partner[row[at]]]] = 0;
    }
}

INLINE bool all_below(const Py_buffer *buffer, size_t count, size_t limit) {
    if (!holds_words(buffer, count)) return false;
    bool below = true;
    for (size_t at = 0; at < count; at++) below &= ((const uint64_t *)buffer->buf)[at] < limit;
    return below;
}

PyObject *mark_clashes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer row, value, batch, partner, out;
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*w*", &row, &value, &batch, &partner, &out)) return NULL;
    size_t entries = (size_t)row.len / 8, rows = (size_t)out.len;
    PyThreadState *thread = PyEval_SaveThread();
    uint32_t *meeting = calloc(rows + 1, sizeof *meeting), *holder = calloc(rows + 1, sizeof *holder);
    bool sound = meeting && holder && entries < INT32_MAX && holds_words(&value, entries) &&
                 all_below(&row, entries, rows) && all_below(&batch, rows, rows) && all_below(&partner, rows, rows);
    if (sound) mark(row.buf, value.buf, entries, batch.buf, partner.buf, meeting, holder, out.buf);
    free(meeting);
    free(holder);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&row);
    PyBuffer_Release(&value);
    PyBuffer_Release(&batch);
    PyBuffer_Release(&partner);
    PyBuffer_Release(&out);
    return PyBool_FromLong(sound);
}
