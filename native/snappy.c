/* Snappy, which most Parquet files use. Calling Arrow's codec would take the GIL for every page.
 *
 * The data is its length and then a series of elements: bytes as they are, or a copy of earlier output. The two low bits
 * of an element's tag tell which, and how many bytes give the copy's distance.
 */
#include "core.h"

/* It may write up to 15 bytes too many. */
INLINE void copy_back(uint8_t *to, size_t distance, size_t length) {
    const uint8_t *from = to - distance;
    if (length <= least(distance, 8)) {
        uint64_t word = load(from, 8);
        memcpy(to, &word, 8);
    } else if (distance >= 16) {
        for (size_t at = 0; at < length; at += 16) memcpy(to + at, from + at, 16);
    } else if (distance >= 8) {
        for (size_t at = 0; at < length; at += 8) memcpy(to + at, from + at, 8);
    } else {
        for (size_t at = 0; at < length; at++) to[at] = from[at];
    }
}

bool snappy_decompress(Bytes stored, uint8_t *out, size_t size) {
    uint64_t stated;
    if (!read_varint(&stored, &stated) || stated != size) return false;
    const uint8_t *in = stored.at;
    size_t at = 0, end = left_in(&stored), done = 0;
    while (at < end) {
        size_t tag = in[at++], length = (tag >> 2) + 1;
        uint64_t word = load(in + at, 4); /* within the slack; `at` is checked before the output counts */
        if ((tag & 3) == 0) {
            if (length > 60) {
                size_t length_bytes = length - 60;
                length = (word & 0xFFFFFFFFu >> (32 - 8 * length_bytes)) + 1;
                at += length_bytes;
            }
            if (at + length > end || done + length > size) return false;
            if (length <= SLACK) {
                memcpy(out + done, in + at, SLACK);
            } else {
                memcpy(out + done, in + at, length);
            }
            at += length;
        } else {
            size_t distance = word;
            if ((tag & 3) == 3) {
                at += 4;
            } else { /* which of the two short forms comes can't be foreseen, so that takes no branch */
                size_t is_near = 0 - (tag & 1);
                length ^= (length ^ ((tag >> 2 & 7) + 4)) & is_near;
                distance = (word & 0xFFFF) ^ (((word & 0xFF00) ^ (tag >> 5) << 8) & is_near);
                at += tag & 3;
            }
            if (distance == 0 || distance > done || done + length > size) return false;
            copy_back(out + done, distance, length);
        }
        done += length;
    }
    return at == end && done == size;
}
