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

#ifdef WITH_AVX2
/* A value of so many bits, from any bit of a byte on, lies within four bytes. */
#define LANE_BITS 25

/* Unpacks whole groups, a vector each, and tells their highest value. The slack lets it read past the last group. */
WITH_AVX2 static uint32_t unpack_vectors(const uint8_t *packed, unsigned width, size_t groups, uint32_t *out) {
    /* Each half of a vector is loaded from the first byte of its four values. */
    const int middle = (int)width / 2;
    const __m256i halves = _mm256_setr_epi32(0, 0, 0, 0, 8 * middle, 8 * middle, 8 * middle, 8 * middle);
    const __m256i in_group = _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32((int)width));
    const __m256i first_bits = _mm256_sub_epi32(in_group, halves);
    const __m256i first_bytes = _mm256_mullo_epi32(_mm256_srli_epi32(first_bits, 3), _mm256_set1_epi32(0x01010101));
    const __m256i bytes = _mm256_add_epi32(first_bytes, _mm256_set1_epi32(0x03020100));
    const __m256i shifts = _mm256_and_si256(first_bits, _mm256_set1_epi32(7));
    const __m256i mask = _mm256_set1_epi32((int)low_bits(width));
    __m256i highest = _mm256_setzero_si256();
    for (; groups; groups--, packed += width, out += 8) {
        __m256i loaded = load_halves(packed, packed + middle);
        __m256i values = _mm256_and_si256(_mm256_srlv_epi32(_mm256_shuffle_epi8(loaded, bytes), shifts), mask);
        _mm256_storeu_si256((__m256i *)out, values);
        highest = _mm256_max_epu32(highest, values);
    }
    __m128i four = _mm_max_epu32(_mm256_castsi256_si128(highest), _mm256_extracti128_si256(highest, 1));
    __m128i two = _mm_max_epu32(four, _mm_srli_si128(four, 8));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(two, _mm_srli_si128(two, 4)));
}
#endif

/* Unpacks up to `most` of the run's values, at least one. It tells how many, and the highest. */
INLINE size_t unpack(const Runs *runs, size_t most, uint32_t *out, uint32_t *highest) {
    const unsigned width = runs->width;
#ifdef WITH_AVX2
    if (HAS_AVX2 && width <= LANE_BITS) {
        if (runs->done % 8 == 0 && most >= 8) {
            *highest = unpack_vectors(runs->packed + runs->done / 8 * width, width, most / 8, out);
            return most / 8 * 8;
        }
        most = least(most, 8 - runs->done % 8);
    }
#endif
    uint32_t top = 0;
    for (size_t at = 0; at < most; at++) {
        uint32_t value = (uint32_t)(bits_at(runs->packed, (runs->done + at) * width) & low_bits(width));
        out[at] = value;
        top = value > top ? value : top;
    }
    *highest = top;
    return most;
}

/* The next `count` values, and the highest of them. */
bool runs_unpack(Runs *runs, size_t count, uint32_t *out, uint32_t *highest) {
    Runs own = *runs; /* a local copy can stay in registers */
    *highest = 0;
    while (count) {
        if (!has_values(&own)) return false;
        size_t some = least(count, own.length - own.done);
        uint32_t top = own.value;
        if (own.packed) {
            some = unpack(&own, some, out, &top);
        } else {
            for (size_t at = 0; at < some; at++) out[at] = top;
        }
        if (top > *highest) *highest = top;
        own.done += some;
        out += some;
        count -= some;
    }
    *runs = own;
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
