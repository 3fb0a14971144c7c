/* Parquet's hybrid of run-length encoding and bit packing.
 *
 * A run's header is a varint. If it is even, one value follows, and is repeated half that many times. If it is odd, half
 * that many groups of eight bit-packed values follow.
 */
#include "column.h"

/* So many bits, from any bit of a byte on, lie within one word. */
#define WORD_BITS 56

Runs runs_of(Bytes bytes, unsigned width, size_t most) { return (Runs){.rest = bytes, .width = width, .most = most}; }

INLINE uint64_t low_bits(size_t count) { return ((uint64_t)1 << count) - 1; }

/* The WORD_BITS bits from `bit` on, and perhaps more. The slack lets it read past the last of them. */
INLINE uint64_t bits_at(const uint8_t *packed, size_t bit) { return load(packed + bit / 8, 8) >> bit % 8; }

/* Begins the next run if the current one is used up. */
INLINE bool has_values(Runs *runs) {
    if (runs->done < runs->length) return true;
    uint64_t header;
    if (!read_varint(&runs->rest, &header) || header > INT32_MAX) return false;
    size_t length = header >> 1, size = (runs->width + 7) / 8;
    if (header & 1) {
        size = length * runs->width;
        length = least(8 * length, runs->most); /* the last run is padded */
        if (length * runs->width > 8 * left_in(&runs->rest)) return false;
        size = least(size, left_in(&runs->rest)); /* some writers leave the padding out */
        runs->packed = runs->rest.at;
    } else {
        if (length > runs->most || size > left_in(&runs->rest)) return false;
        runs->value = (uint32_t)(load(runs->rest.at, 8) & low_bits(8 * size));
        if (runs->value > low_bits(runs->width)) return false;
        runs->packed = NULL;
    }
    runs->rest.at += size;
    runs->most -= length;
    runs->length = length;
    runs->done = 0;
    return length > 0;
}

/* Where `width` is a constant, so are all offsets and shifts within a group. */
INLINE void unpack_groups(const uint8_t *packed, unsigned width, size_t groups, uint32_t *out) {
    for (; groups; groups--, packed += width, out += 8)
        for (unsigned at = 0; at < 8; at++) out[at] = (uint32_t)(bits_at(packed, at * width) & low_bits(width));
}

#define WIDTH(bits) \
    case bits: unpack_groups(packed, bits, groups, out); break;
#define FOUR_WIDTHS(bits) WIDTH(bits) WIDTH(bits + 1) WIDTH(bits + 2) WIDTH(bits + 3)

static void unpack_any_groups(const uint8_t *packed, unsigned width, size_t groups, uint32_t *out) {
    switch (width) {
        FOUR_WIDTHS(1) FOUR_WIDTHS(5) FOUR_WIDTHS(9) FOUR_WIDTHS(13) FOUR_WIDTHS(17)
    default: unpack_groups(packed, width, groups, out);
    }
}

/* `out` has room for seven values more than `count`. */
bool runs_unpack(Runs *runs, size_t count, uint32_t *out) {
    const unsigned width = runs->width;
    while (count) {
        if (!has_values(runs)) return false;
        size_t some = least(count, runs->length - runs->done);
        if (!runs->packed) {
            for (size_t at = 0; at < some; at++) out[at] = runs->value;
        } else if (runs->done % 8) { /* the rest of a group that an earlier call began */
            some = 1;
            *out = (uint32_t)(bits_at(runs->packed, runs->done * width) & low_bits(width));
        } else {
            unpack_any_groups(runs->packed + runs->done / 8 * width, width, (some + 7) / 8, out);
        }
        runs->done += some;
        out += some;
        count -= some;
    }
    return true;
}

/* The next values of one bit, up to WORD_BITS and up to `most` of them. */
INLINE size_t next_bits(Runs *runs, size_t most, uint64_t *bits) {
    size_t some = least(least(most, WORD_BITS), runs->length - runs->done);
    *bits = runs->packed ? bits_at(runs->packed, runs->done) : 0 - (uint64_t)runs->value;
    *bits &= low_bits(some);
    runs->done += some;
    return some;
}

/* Sets the bits from `first` on, which are clear, to values of one bit. The bitmap has a word to spare. */
bool runs_to_bitmap(Runs *runs, size_t first, size_t count, uint64_t *bitmap) {
    Runs own = *runs; /* a local copy can stay in registers */
    own.width = 1;
    for (size_t at = first, stop = first + count; at < stop;) {
        if (!has_values(&own)) return false;
        uint64_t bits;
        size_t some = next_bits(&own, stop - at, &bits);
        bitmap[at / 64] |= bits << at % 64;
        bitmap[at / 64 + 1] |= bits >> 1 >> (63 - at % 64);
        at += some;
    }
    *runs = own;
    return true;
}

bool runs_all_equal(Runs runs, size_t count, uint32_t value) {
    for (; count; count -= runs.length) {
        if (!has_values(&runs) || runs.length > count) return false;
        if (!runs.packed && runs.value != value) return false;
        for (size_t at = 0; runs.packed && at < runs.length; at++)
            if ((bits_at(runs.packed, at * runs.width) & low_bits(runs.width)) != value) return false;
        runs.done = runs.length;
    }
    return true;
}

/* Which of `count` values of one bit are 0, as int64, with room for one more. Over `most` of them are refused. */
bool runs_find_zeros(Runs *runs, size_t count, size_t most, Scratch *places, size_t *found) {
    *found = 0;
    if (!reserve(places, 8 * (least(count, most) + 1))) return false;
    int64_t *out = (int64_t *)places->data;
    for (size_t at = 0; at < count;) {
        if (!has_values(runs)) return false;
        if (!runs->packed && runs->value) {
            at += runs->length;
            runs->done = runs->length;
            continue;
        }
        uint64_t bits;
        size_t some = next_bits(runs, count - at, &bits);
        for (uint64_t zeros = ~bits & low_bits(some); zeros; zeros &= zeros - 1) {
            if (*found == most) return false;
            out[(*found)++] = (int64_t)(at + lowest_bit(zeros));
        }
        at += some;
    }
    return true;
}
