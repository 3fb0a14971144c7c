/* The decoder's memory. A few large blocks are kept for reuse: malloc would give them back to the system after each
 * column chunk, and touching them afresh costs more than decoding into them. */
#include "column.h"

#define SPARES 6
/* Blocks from STEP to LARGEST bytes are kept. They come in multiples of STEP, so that pages of like size can share them. */
#define STEP ((size_t)64 << 10)
#define LARGEST ((size_t)2 << 20)

static Scratch spares[SPARES];
static size_t next_to_go;
/* Nobody waits for it, so a fork that inherits it locked only does without the spares. */
static PyThread_type_lock lock;

bool scratch_start(void) { return (lock = PyThread_allocate_lock()) != NULL; }

static bool is_kept(size_t size) { return size >= STEP && size <= LARGEST; }

static void swap(Scratch *one, Scratch *other) {
    Scratch held = *one;
    *one = *other;
    *other = held;
}

static void take_spare(Scratch *scratch, size_t size) {
    if (!PyThread_acquire_lock(lock, NOWAIT_LOCK)) return;
    for (size_t at = 0; at < SPARES && !scratch->data; at++)
        if (size <= spares[at].capacity && spares[at].capacity <= 2 * size) swap(scratch, &spares[at]);
    PyThread_release_lock(lock);
}

/* The scratch is left with the spare that had to make way, if any. */
static void keep_spare(Scratch *scratch) {
    if (!PyThread_acquire_lock(lock, NOWAIT_LOCK)) return;
    size_t at = 0;
    while (at < SPARES && spares[at].data) at++;
    if (at == SPARES) at = next_to_go++ % SPARES;
    swap(scratch, &spares[at]);
    PyThread_release_lock(lock);
}

/* What the scratch held is lost. */
bool reserve(Scratch *scratch, size_t size) {
    if (scratch->data && size <= scratch->capacity) return true;
    release(scratch);
    if (is_kept(size)) {
        size = (size + STEP - 1) / STEP * STEP;
        take_spare(scratch, size);
    }
    if (scratch->data) return true;
    scratch->data = malloc(size + SLACK);
    if (scratch->data) scratch->capacity = size;
    return scratch->data != NULL;
}

void release(Scratch *scratch) {
    if (is_kept(scratch->capacity)) keep_spare(scratch);
    free(scratch->data);
    *scratch = (Scratch){NULL, 0};
}
