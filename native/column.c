/* From pages to finished values: flat columns with their nulls, and the numbers and row edges of lists. */
#include "column.h"

/* So many values are decoded at a time, so that each pass over them stays in the CPU's first cache. */
#define BLOCK 1024

static bool is_indexed(const Page *page) {
    return page->encoding == PLAIN_DICTIONARY || page->encoding == RLE_DICTIONARY;
}

/* Reads the header of the next data page that has values. A dictionary page on the way is only noted. */
static bool next_page(Column *column) {
    Page *page = &column->page;
    do {
        bool is_first = page->body == 0;
        if (!column->unseen || !read_header(column, column->next, page)) return false;
        column->next = page->body + (int64_t)page->stored;
        if (page->kind == DICTIONARY && !is_first) return false;
        if (page->kind == DICTIONARY) column->dictionary = *page;
    } while (page->kind == DICTIONARY || !page->values);
    if (page->values > column->unseen) return false;
    column->unseen -= page->values;
    column->left = page->values;
    column->levels = 0;
    column->loaded = column->begun = false;
    return true;
}

static bool load_page(Column *column) {
    column->loaded = column->loaded || read_body(column, &column->page, &column->body);
    return column->loaded;
}

/* The next bytes of the page's levels. For lists they are read by themselves where they can be, and then last only
 * until the next call: the values may never be needed, or be used where they lie. */
static bool next_level_bytes(Column *column, size_t size, Bytes *bytes) {
    const Page *page = &column->page;
    size_t at = column->levels;
    if (size > page->size - at) return false;
    column->levels += size;
    if (column->repeated && !page->has_checksum && (!page->compressed || page->kind == DATA_V2)) {
        if (!read_at(column, page->body + (int64_t)at, size, &column->body)) return false;
        at = 0;
    } else if (!load_page(column)) {
        return false;
    }
    *bytes = (Bytes){column->body.data + at, column->body.data + at + size};
    return true;
}

/* The page's next kind of levels. `size` is what a V2 header says of them; in a V1 page, their size comes first. */
static bool next_levels(Column *column, size_t size, unsigned highest, Runs *runs) {
    Bytes bytes;
    if (column->page.kind == DATA && highest) {
        if (!next_level_bytes(column, 4, &bytes)) return false;
        size = load(bytes.at, 4);
    }
    if (!next_level_bytes(column, size, &bytes)) return false;
    unsigned width = 0;
    while (highest >> width) width++;
    *runs = runs_of(bytes, width, column->page.values);
    return true;
}

static bool load_table(Column *column) {
    const Page *page = &column->dictionary;
    if (column->table.data) return true;
    if (column->coded || page->kind != DICTIONARY || page->values * column->width != page->size) return false;
    column->entries = page->values;
    return read_body(column, page, &column->table);
}

static bool begin_values(Column *column) {
    if (!load_page(column)) return false;
    Bytes bytes = {column->body.data + column->levels, column->body.data + column->page.size};
    column->begun = true;
    if (column->page.encoding == PLAIN && !column->coded) {
        release(&column->table); /* the writer has given up on it */
        column->plain = bytes;
        return true;
    }
    if (!is_indexed(&column->page) || !load_table(column) || !left_in(&bytes) || *bytes.at > 32) return false;
    unsigned width = *bytes.at++;
    column->indices = runs_of(bytes, width, column->page.values);
    return true;
}

INLINE void look_up(const uint8_t *table, size_t width, const uint32_t *indices, size_t count, uint8_t *out) {
    size_t at = 0;
    for (; at + 8 <= count; at += 8)
        for (size_t lane = at; lane < at + 8; lane++) memcpy(out + lane * width, table + indices[lane] * width, width);
    for (; at < count; at++) memcpy(out + at * width, table + indices[at] * width, width);
}

/* The page's next values that are not null, at most BLOCK. */
static bool read_values(Column *column, size_t count, uint8_t *out) {
    if (!column->begun && !begin_values(column)) return false;
    if (column->page.encoding == PLAIN) {
        size_t size = count * column->width;
        if (size > left_in(&column->plain)) return false;
        memcpy(out, column->plain.at, size);
        column->plain.at += size;
        return true;
    }
    uint32_t indices[BLOCK], highest;
    if (!runs_unpack(&column->indices, count, indices, &highest) || highest >= column->entries) return false;
    if (column->width == 2) look_up(column->table.data, 2, indices, count, out);
    if (column->width == 4) look_up(column->table.data, 4, indices, count, out);
    if (column->width == 8) look_up(column->table.data, 8, indices, count, out);
    return true;
}

/* Puts the values in the rows whose bits are set, and `fill` in the others, without a branch. It reads one value too many. */
INLINE void spread(const uint8_t *values, size_t width, uint64_t fill, const uint64_t *bitmap, size_t row, size_t stop,
                   uint8_t *out) {
    while (row < stop) {
        uint64_t bits = bitmap[row / 64] >> row % 64;
        for (size_t end = least(stop, (row | 63) + 1); row < end; row++, bits >>= 1) {
            uint64_t value = ((load(values, width) ^ fill) & (0 - (bits & 1))) ^ fill;
            memcpy(out + row * width, &value, width);
            values += (bits & 1) * width;
        }
    }
}

#ifdef WITH_AVX2
/* The same for a vector of rows at a time, as far as whole vectors go. It may read a vector too many. */
WITH_AVX2 static size_t spread_vectors(const uint8_t **values, size_t width, uint32_t fill, const uint64_t *bitmap,
                                       size_t row, size_t stop, uint8_t *out) {
    /* A vector has eight lanes of four bytes, and these words have a byte for each lane. */
    const uint64_t ones = 0x0101010101010101u, own_bits = width == 4 ? 0x8040201008040201u : 0x0808040402020101u;
    const __m256i fills = _mm256_set1_epi32((int)fill);
    const uint8_t *in = *values;
    for (size_t rows = 32 / width; row + rows <= stop; row += rows) {
        uint64_t bits = (uint8_t)(load((const uint8_t *)bitmap + row / 8, 2) >> row % 8);
        uint64_t present = ((bits * ones & own_bits) + 0x7F * ones) >> 7 & ones;
        uint64_t so_far = present * ones;
        __m256i places = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)(so_far - present)));
        __m256i keep = _mm256_cvtepi8_epi32(_mm_cvtsi64_si128((long long)(present * 0xFF)));
        __m256i moved = _mm256_permutevar8x32_epi32(_mm256_loadu_si256((const __m256i *)in), places);
        _mm256_storeu_si256((__m256i *)(out + row * width), _mm256_blendv_epi8(fills, moved, keep));
        in += 4 * (so_far >> 56);
    }
    *values = in;
    return row;
}
#endif

/* Rows `first` to `stop` of the output, at most BLOCK, from the page of a flat column that may have nulls. */
static bool read_optional(Column *column, size_t first, size_t stop, uint8_t *out, uint64_t *bitmap, size_t *nulls) {
    size_t earlier = count_bits(bitmap[first / 64]), present = 0;
    if (!runs_to_bitmap(&column->definitions, first, stop - first, bitmap)) return false;
    for (size_t word = first / 64; word <= (stop - 1) / 64; word++) present += count_bits(bitmap[word]);
    present -= earlier;
    if (present == stop - first) return read_values(column, present, out + first * column->width);

    *nulls += stop - first - present;
    uint8_t block[8 * BLOCK + SLACK];
    if (present && !read_values(column, present, block)) return false;
    memset(block + present * column->width, 0, SLACK);
    const uint8_t *values = block;
    uint32_t fill = column->fill;
#ifdef WITH_AVX2
    if (HAS_AVX2 && column->width > 2) first = spread_vectors(&values, column->width, fill, bitmap, first, stop, out);
#endif
    if (column->width == 2) spread(values, 2, fill, bitmap, first, stop, out);
    if (column->width == 4) spread(values, 4, fill, bitmap, first, stop, out);
    if (column->width == 8) spread(values, 8, fill, bitmap, first, stop, out);
    return true;
}

static bool begin_flat_page(Column *column) {
    const Page *page = &column->page;
    if (page->repetition_bytes || (page->definition_bytes && !column->max_definition)) return false;
    return next_levels(column, page->definition_bytes, column->max_definition, &column->definitions);
}

/* The next `count` values: a flat column's rows, or numbers of the current page of lists. The bitmap is Arrow's, of the
 * values that are not null. It starts clear, and has a word to spare. */
bool column_read(Column *column, size_t count, uint8_t *out, uint64_t *bitmap, size_t *nulls) {
    for (size_t done = 0; done < count;) {
        if (!column->left && (column->repeated || !next_page(column) || !begin_flat_page(column))) return false;
        size_t some = least(least(count - done, column->left), BLOCK);
        if (column->max_definition && !column->repeated) {
            if (!read_optional(column, done, done + some, out, bitmap, nulls)) return false;
        } else if (!read_values(column, some, out + done * column->width)) {
            return false;
        }
        column->left -= some;
        done += some;
    }
    return true;
}

bool column_skip(Column *column, size_t count) {
    while (!column->repeated && count > column->left) { /* whole pages need only their headers */
        count -= column->left;
        if (!next_page(column) || (count < column->left && !begin_flat_page(column))) return false;
        if (count == column->left) count = column->left = 0;
    }
    while (count) {
        uint8_t values[8 * BLOCK];
        uint64_t bitmap[BLOCK / 64 + 1] = {0};
        size_t some = least(count, BLOCK), nulls = 0;
        if (!column_read(column, some, values, bitmap, &nulls)) return false;
        count -= some;
    }
    return true;
}

/* Goes on to the next page of lists, none of which may be null or empty. `edges` gets the place of each of the `rows`
 * that begin in it, and then its end. `place` is where its numbers lie in the file as they are, or else 0. */
bool column_turn(Column *column, size_t most_rows, Scratch *edges, size_t *rows, int64_t *place) {
    const Page *page = &column->page;
    Runs levels;
    if (!column->repeated || !next_page(column)) return false;
    if (!next_levels(column, page->repetition_bytes, 1, &levels)) return false;
    if (!runs_find_zeros(&levels, page->values, most_rows, edges, rows)) return false;
    ((int64_t *)edges->data)[*rows] = (int64_t)page->values;
    if (!next_levels(column, page->definition_bytes, column->max_definition, &levels)) return false;
    if (!runs_all_equal(levels, page->values, column->max_definition)) return false;
    *place = 0;
    if (page->encoding != PLAIN) return true;
    release(&column->table);
    if (!page->compressed && !page->has_checksum) {
        *place = page->body + (int64_t)column->levels;
        release(&column->body); /* which other columns can then use */
    }
    return page->size - column->levels == page->values * column->width;
}

/* Notes the dictionary page, if there is one and all the other pages have indices. */
bool column_find_dictionary(Column *column) {
    Column walker = *column;
    while (walker.unseen)
        if (!next_page(&walker) || !is_indexed(&walker.page)) return false;
    column->dictionary = walker.dictionary;
    return walker.dictionary.kind == DICTIONARY;
}
