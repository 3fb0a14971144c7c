/* Decoding one column chunk of a Parquet file, from its first page towards its last. None of it needs the GIL.
 *
 * Every function returns false for damage, for what it does not support, and when a read or an allocation fails.
 * pyarrow then reads the chunk, and gives the rows or the error.
 */
#ifndef ARROWPIPES_COLUMN_H
#define ARROWPIPES_COLUMN_H

#include "core.h"

/* Parquet's numbers for codecs, kinds of pages and encodings. */
enum { UNCOMPRESSED = 0, SNAPPY = 1 };
enum { DATA = 0, DICTIONARY = 2, DATA_V2 = 3 };
enum { PLAIN = 0, PLAIN_DICTIONARY = 2, RLE = 3, RLE_DICTIONARY = 8 };

/* Memory that is reused from page to page. It has SLACK. */
typedef struct {
    uint8_t *data;
    size_t capacity;
} Scratch;

/* Levels and dictionary indices are a series of runs, each of one repeated value or of bit-packed values. */
typedef struct {
    Bytes rest;            /* the runs after the current one; they lie in a Scratch */
    unsigned width;        /* a value's bits, at most 32 */
    size_t most;           /* how many values the later runs may have */
    size_t length, done;   /* the current run's values, and how many of them have been read */
    const uint8_t *packed; /* NULL if the run repeats `value` */
    uint32_t value;
} Runs;

typedef struct {
    int64_t body;        /* where it lies in the file */
    size_t stored, size; /* the body's bytes as stored, and once decompressed */
    size_t values;       /* nulls included */
    size_t repetition_bytes, definition_bytes; /* only a V2 page tells these */
    unsigned kind, encoding;
    bool compressed, has_checksum;
    uint32_t checksum;
} Page;

typedef struct Column Column;
struct Column {
    /* The chunk. */
    int64_t next, stop; /* where the next page starts, and where the last one stops */
    size_t unseen;      /* how many values the pages from `next` on have */
    size_t width;       /* the bytes of a finished value: 2, 4 or 8 */
    unsigned codec, max_definition;
    bool repeated; /* whether it holds lists */
    bool coded;    /* whether the caller gives the table of finished values, as it must for strings */

    /* What the caller supplies. */
    int descriptor;
    uint32_t fill; /* what a null becomes, where values have four bytes */
    bool (*decompress)(Column *, Bytes stored, uint8_t *out, size_t size);
    bool (*has_checksum)(Column *, Bytes stored, uint32_t checksum);

    /* The dictionary: its page, and its finished values once they are needed. */
    Page dictionary;
    Scratch table;
    size_t entries;

    /* The data page that is being read. */
    Page page;
    Scratch body;
    bool loaded, begun; /* whether `body` has all of it, and whether its values have been begun */
    size_t levels;      /* the bytes before its values */
    size_t left;        /* how many of its values are unread */
    Runs definitions, indices;
    Bytes plain;
};

/* runs.c */
Runs runs_of(Bytes bytes, unsigned width, size_t most);
bool runs_unpack(Runs *runs, size_t count, uint32_t *out, uint32_t *highest);
bool runs_to_bitmap(Runs *runs, size_t first, size_t count, uint64_t *bitmap);
bool runs_all_equal(Runs runs, size_t count, uint32_t value);
bool runs_find_zeros(Runs *runs, size_t count, size_t most, Scratch *places, size_t *found);

/* scratch.c */
bool reserve(Scratch *scratch, size_t size);
void release(Scratch *scratch);

/* pages.c */
bool read_at(const Column *column, int64_t at, size_t size, Scratch *into);
bool read_header(const Column *column, int64_t at, Page *page);
bool read_body(Column *column, const Page *page, Scratch *into);

/* column.c */
bool column_find_dictionary(Column *column);
bool column_turn(Column *column, size_t most_rows, Scratch *edges, size_t *rows, int64_t *place);
bool column_skip(Column *column, size_t count);
bool column_read(Column *column, size_t count, uint8_t *out, uint64_t *bitmap, size_t *nulls);

/* dictionaries.c */
typedef struct {
    Scratch offsets, data;
    size_t strings, size; /* how many follow the first offset, and the bytes of the data */
} Dictionaries;
bool dictionaries_read(Column *const *columns, size_t count, size_t width, Dictionaries *out);
bool dictionaries_use(Column *const *columns, size_t count, Bytes finished);

/* matrix.c */
bool matrix_read(Column *const *columns, size_t width, size_t count, uint32_t *out, size_t *nulls);

#endif
