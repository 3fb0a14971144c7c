/* Several flat columns of 32-bit values, decoded straight into the rows of a matrix. */
#include "column.h"

/* The extent of a tile, which holds its columns one after another. It stays in the CPU's caches, as do its rows of
 * the matrix. The stride is no power of two, so that the columns don't compete for the same lines. */
#define ROWS 1024
#define COLUMNS 8
#define STRIDE (ROWS + 16)

#ifdef WITH_AVX2
/* Turns four rows at a time, as far as those go. It writes COLUMNS values to each row, also if the tile has fewer. */
WITH_AVX2 static size_t turn_vectors(const uint32_t *tile, size_t rows, uint32_t *out, size_t width) {
    size_t row = 0;
    for (; row + 4 <= rows; row += 4) {
        /* Four rows of column `at` beside four of column `at + 4`. */
        __m256i in[4];
        for (size_t at = 0; at < 4; at++) in[at] = load_halves(tile + at * STRIDE + row, tile + (at + 4) * STRIDE + row);
        __m256i early_left = _mm256_unpacklo_epi32(in[0], in[1]), early_right = _mm256_unpacklo_epi32(in[2], in[3]);
        __m256i late_left = _mm256_unpackhi_epi32(in[0], in[1]), late_right = _mm256_unpackhi_epi32(in[2], in[3]);
        _mm256_storeu_si256((__m256i *)(out + row * width), _mm256_unpacklo_epi64(early_left, early_right));
        _mm256_storeu_si256((__m256i *)(out + (row + 1) * width), _mm256_unpackhi_epi64(early_left, early_right));
        _mm256_storeu_si256((__m256i *)(out + (row + 2) * width), _mm256_unpacklo_epi64(late_left, late_right));
        _mm256_storeu_si256((__m256i *)(out + (row + 3) * width), _mm256_unpackhi_epi64(late_left, late_right));
    }
    return row;
}
#endif

/* Puts a tile's columns into rows of `width` values. It may overwrite the first COLUMNS values after each row's own. */
static void turn(const uint32_t *tile, size_t rows, size_t columns, uint32_t *out, size_t width) {
    size_t row = 0;
#ifdef WITH_AVX2
    if (HAS_AVX2) row = turn_vectors(tile, rows, out, width);
#endif
    for (; row < rows; row++)
        for (size_t column = 0; column < columns; column++) out[row * width + column] = tile[column * STRIDE + row];
}

/* `out` has SLACK. Nulls become each column's `fill`, and are counted. */
bool matrix_read(Column *const *columns, size_t width, size_t count, uint32_t *out, size_t *nulls) {
    uint32_t tile[COLUMNS * STRIDE] = {0};
    for (size_t done = 0; done < count; done += ROWS) {
        size_t rows = least(ROWS, count - done);
        /* The last columns come first: what `turn` writes beyond them is then overwritten. */
        for (size_t group = (width + COLUMNS - 1) / COLUMNS; group--;) {
            size_t first = group * COLUMNS, some = least(COLUMNS, width - first);
            for (size_t at = 0; at < some; at++) {
                /* The next tile's rows are fetched a little at a time, while the decoder has other work. */
                size_t ahead = (done + ROWS) * width + (first + at) * ROWS;
                for (size_t value = ahead; value < least(ahead + ROWS, count * width); value += LINE / 4) PREFETCH(out + value);
                uint64_t bitmap[ROWS / 64 + 2] = {0};
                uint8_t *values = (uint8_t *)(tile + at * STRIDE);
                if (!column_read(columns[first + at], rows, values, bitmap, &nulls[first + at])) return false;
            }
            turn(tile, rows, some, out + done * width + first, width);
        }
    }
    return true;
}
