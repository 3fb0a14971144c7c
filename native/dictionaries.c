/* The dictionaries of several columns at once, so that Python works on all their values in one go. */
#include "column.h"

/* Arrow's offsets of 32 bits reach no further. */
#define MOST_BYTES ((size_t)INT32_MAX)

/* Appends strings as Arrow lays them out. In the page, each follows its length. */
static bool append_strings(const uint8_t *body, const Page *page, int32_t *ends, uint8_t *data, size_t *size) {
    size_t at = 0, done = *size;
    for (size_t entry = 0; entry < page->values; entry++) {
        size_t length = load(body + at, 4);
        at += 4;
        if (at + length > page->size) return false;
        if (length <= 16) memcpy(data + done, body + at, 16);
        if (length > 16) memcpy(data + done, body + at, length);
        at += length;
        done += length;
        ends[entry] = (int32_t)done;
    }
    *size = done;
    return true;
}

/* The values end to end: numbers of `width` bytes, or strings if that is 0. Columns without a dictionary add none. */
bool dictionaries_read(Column *const *columns, size_t count, size_t width, Dictionaries *out) {
    size_t entries = 0, bytes = 0;
    for (size_t at = 0; at < count; at++) {
        if (!column_find_dictionary(columns[at])) continue;
        const Page *page = &columns[at]->dictionary;
        if (width ? page->values * width != page->size : page->values > page->size / 4) return false;
        entries += page->values;
        bytes += page->size;
    }
    if (bytes > MOST_BYTES || !reserve(&out->data, bytes) || !reserve(&out->offsets, width ? 4 : 4 * (entries + 1))) return false;
    int32_t *offsets = (int32_t *)out->offsets.data;
    offsets[0] = 0;
    Scratch body = {NULL, 0};
    bool sound = true;
    for (size_t at = 0; sound && at < count; at++) {
        const Page *page = &columns[at]->dictionary;
        if (page->kind != DICTIONARY) continue;
        sound = read_body(columns[at], page, &body);
        if (sound && width) {
            memcpy(out->data.data + out->size, body.data, page->size);
            out->size += page->size;
        } else if (sound) {
            sound = append_strings(body.data, page, offsets + 1 + out->strings, out->data.data, &out->size);
            out->strings += page->values;
        }
    }
    release(&body);
    return sound;
}

/* Gives each column that has a dictionary its part of the finished values, which must be exactly as many. */
bool dictionaries_use(Column *const *columns, size_t count, Bytes finished) {
    for (size_t at = 0; at < count; at++) {
        Column *column = columns[at];
        if (column->dictionary.kind != DICTIONARY) continue;
        size_t size = column->dictionary.values * column->width;
        if (size > left_in(&finished) || !reserve(&column->table, size)) return false;
        if (size) memcpy(column->table.data, finished.at, size);
        column->entries = column->dictionary.values;
        finished.at += size;
    }
    return !left_in(&finished);
}
