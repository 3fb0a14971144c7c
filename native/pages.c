/* A page's header and body. They are read, not mapped, so a file that is cut short can't end the process. */
#include "column.h"

#ifdef _WIN32
#include <io.h>
#include <stdio.h>
#else
#include <unistd.h>
#endif

#define LARGEST_PAGE ((size_t)1 << 30)
/* The fields of a header's structs that are used have numbers below this. */
#define FIELDS 8
#define ABSENT INT64_MIN

bool read_at(const Column *column, int64_t at, size_t size, Scratch *into) {
    if (size > LARGEST_PAGE || !reserve(into, size)) return false;
#ifdef _WIN32
    if (_lseeki64(column->descriptor, at, SEEK_SET) != at) return false;
    return _read(column->descriptor, into->data, (unsigned)size) == (int)size;
#else
    return pread(column->descriptor, into->data, size, at) == (ssize_t)size;
#endif
}

/* Notes a struct's 32-bit integers and bools by their field numbers. It stops at the end, or at the start of an inner
 * struct whose number is in the mask `entered`. */
static bool read_numbers(Bytes *bytes, unsigned *number, unsigned entered, int64_t *numbers, bool *ended) {
    unsigned kind;
    while (thrift_field(bytes, number, &kind)) {
        *ended = kind == STOP;
        if (*ended || (kind == STRUCT && *number <= FIELDS && entered >> *number & 1)) return true;
        if (*number < FIELDS && kind == I32) {
            if (!thrift_int(bytes, &numbers[*number])) return false;
        } else if (*number < FIELDS && (kind == YES || kind == NO)) {
            numbers[*number] = kind == YES ? -1 : -2; /* which no count can be */
        } else if (!thrift_skip(bytes, kind, 0)) {
            return false;
        }
    }
    return false;
}

/* Whether the fields from 1 to `last` are there, and not negative. */
static bool are_counts(const int64_t *numbers, unsigned last) {
    for (unsigned number = 1; number <= last; number++)
        if (numbers[number] < 0 || numbers[number] > INT32_MAX) return false;
    return true;
}

/* The numbers are those of PageHeader and its inner structs in parquet.thrift. */
static bool parse_header(const Column *column, Bytes *bytes, Page *page) {
    int64_t outer[FIELDS], inner[FIELDS];
    for (unsigned number = 0; number < FIELDS; number++) outer[number] = inner[number] = ABSENT;
    unsigned number = 0, inner_number = 0;
    bool ended;
    if (!read_numbers(bytes, &number, 1 << 5 | 1 << 7 | 1 << 8, outer, &ended) || ended) return false;
    unsigned which = number;
    if (!read_numbers(bytes, &inner_number, 0, inner, &ended)) return false;
    if (!read_numbers(bytes, &number, 0, outer, &ended) || !are_counts(outer, 3) || !are_counts(inner, 2)) return false;

    *page = (Page){.kind = (unsigned)outer[1], .size = (size_t)outer[2], .stored = (size_t)outer[3]};
    page->values = (size_t)inner[1];
    page->encoding = (unsigned)inner[2];
    page->compressed = column->codec != UNCOMPRESSED;
    page->has_checksum = outer[4] != ABSENT;
    page->checksum = (uint32_t)outer[4];
    if (page->kind == DICTIONARY) return which == 7 && (page->encoding == PLAIN || page->encoding == PLAIN_DICTIONARY);
    if (page->kind == DATA) {
        if (which != 5 || !are_counts(inner, 4)) return false;
        return (inner[3] == RLE || !column->max_definition) && (inner[4] == RLE || !column->repeated);
    }
    if (page->kind != DATA_V2 || which != 8 || !are_counts(inner, 6)) return false;
    page->encoding = (unsigned)inner[4];
    page->definition_bytes = (size_t)inner[5];
    page->repetition_bytes = (size_t)inner[6];
    page->compressed &= inner[7] != -2;
    return inner[2] <= inner[1] && page->definition_bytes + page->repetition_bytes <= least(page->size, page->stored);
}

bool read_header(const Column *column, int64_t at, Page *page) {
    static const size_t sizes[] = {256, 32 << 10}; /* statistics may hold whole strings */
    Scratch head = {NULL, 0};
    bool parsed = false;
    for (unsigned attempt = 0; attempt < 2 && !parsed && at < column->stop; attempt++) {
        size_t size = least(sizes[attempt], (size_t)(column->stop - at));
        if (!read_at(column, at, size, &head)) break;
        Bytes bytes = {head.data, head.data + size};
        parsed = parse_header(column, &bytes, page);
        if (parsed) page->body = at + (bytes.at - head.data);
    }
    release(&head);
    if (!parsed || page->size > LARGEST_PAGE || page->stored > (size_t)(column->stop - page->body)) return false;
    return page->compressed || page->size == page->stored;
}

static bool decompress(Column *column, const Page *page, Bytes stored, Scratch *into) {
    size_t levels = page->repetition_bytes + page->definition_bytes; /* which V2 pages never compress */
    if (!reserve(into, page->size)) return false;
    memcpy(into->data, stored.at, levels);
    stored.at += levels;
    if (page->size == levels && !left_in(&stored)) return true; /* only nulls */
    if (column->codec == SNAPPY) return snappy_decompress(stored, into->data + levels, page->size - levels);
    return column->decompress(column, stored, into->data + levels, page->size - levels);
}

/* The body, checked and decompressed. */
bool read_body(Column *column, const Page *page, Scratch *into) {
    Scratch spare = {NULL, 0};
    Scratch *target = page->compressed ? &spare : into;
    bool sound = read_at(column, page->body, page->stored, target);
    if (sound) {
        Bytes stored = {target->data, target->data + page->stored};
        if (page->has_checksum) sound = column->has_checksum(column, stored, page->checksum);
        if (sound && page->compressed) sound = decompress(column, page, stored, into);
    }
    release(&spare);
    return sound;
}
