/* A part of an image, resized and perhaps mirrored, into planes. The arithmetic is Pillow's, and so are the pixels. */
#include "core.h"

/* The bits of a weight's fraction, which leave room in an int32 for a byte and for the cubic filter's overshoot. */
#define BITS 22
#define HALF (1 << (BITS - 1))
/* The vector loops make so many pixels at a time, so tables and lines are padded to a multiple. */
#define RUN 8

/* On one axis, new pixel `i` is a weighted sum of `taps` old ones from `firsts[i]` on. */
typedef struct {
    size_t length, padded, taps, *firsts;
    int32_t *weights;
} Axis;

typedef struct {
    Axis rows, columns;
    size_t channels;
    /* The latest old rows at the new width, in four bytes a pixel. Their number is a power of two. */
    uint8_t *lines;
    size_t count;
} Resizer;

INLINE double filter(double distance, bool cubic) {
    double x = distance < 0 ? -distance : distance;
    if (!cubic) return x < 1 ? 1 - x : 0;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static bool plan(Axis *axis, size_t extent, float start, float stop, size_t length, bool cubic, bool mirrored) {
    if (!(0 <= start && start < stop && (double)stop <= (double)extent)) return false;
    double step = (double)(stop - start) / (double)length, spread = step > 1 ? step : 1;
    double reach = cubic ? 2 * spread : spread, narrowing = 1 / spread;
    size_t taps = (size_t)(2 * reach), padded = (length + RUN - 1) / RUN * RUN;
    taps = least(extent, taps + ((double)taps < 2 * reach));
    *axis = (Axis){length, padded, taps, calloc(padded, sizeof(size_t)), calloc(padded, taps * sizeof(int32_t))};
    if (!axis->firsts || !axis->weights) return false;
    for (size_t at = 0; at < length; at++) {
        double middle = start + ((double)at + 0.5) * step, total = 0;
        size_t first = least(middle > reach ? (size_t)(middle - reach + 0.5) : 0, extent - taps);
        for (size_t old = first; old < first + taps; old++)
            total += filter(((double)old - middle + 0.5) * narrowing, cubic);
        if (total < 0.25) return false; /* the middle lies outside, as a float's rounding may have it */
        size_t place = mirrored ? length - 1 - at : at;
        axis->firsts[place] = first;
        for (size_t tap = 0; tap < taps; tap++) {
            double weight = filter(((double)(first + tap) - middle + 0.5) * narrowing, cubic) / total * (1 << BITS);
            axis->weights[place * taps + tap] = (int32_t)(weight + (weight < 0 ? -0.5 : 0.5));
        }
    }
    return true;
}

INLINE uint8_t *line_of(const Resizer *resizer, size_t row) {
    return resizer->lines + (row & (resizer->count - 1)) * resizer->columns.padded * 4;
}

INLINE uint8_t as_byte(int32_t sum) { return (uint8_t)(sum < 0 ? 0 : least((size_t)sum >> BITS, 255)); }

static void across(const Resizer *resizer, const uint8_t *in, size_t row) {
    const Axis axis = resizer->columns;
    size_t channels = resizer->channels;
    uint8_t *line = line_of(resizer, row);
    for (size_t x = 0; x < axis.length; x++)
        for (size_t channel = 0; channel < channels; channel++) {
            int32_t sum = HALF;
            for (size_t tap = 0; tap < axis.taps; tap++)
                sum += axis.weights[x * axis.taps + tap] * in[(axis.firsts[x] + tap) * channels + channel];
            line[4 * x + channel] = as_byte(sum);
        }
}

static void down(const Resizer *resizer, size_t y, uint8_t *out, Py_ssize_t plane) {
    const Axis axis = resizer->rows;
    for (size_t channel = 0; channel < resizer->channels; channel++)
        for (size_t x = 0; x < resizer->columns.length; x++) {
            int32_t sum = HALF;
            for (size_t tap = 0; tap < axis.taps; tap++)
                sum += axis.weights[y * axis.taps + tap] * line_of(resizer, axis.firsts[y] + tap)[4 * x + channel];
            (out + (Py_ssize_t)channel * plane)[x] = as_byte(sum);
        }
}

#ifdef WITH_AVX2
/* Four vectors of sums as bytes. Each half has four of the first, then four of the second, and so on. */
WITH_AVX2 INLINE __m256i as_bytes(const __m256i *sums) {
    __m256i first = _mm256_packs_epi32(_mm256_srai_epi32(sums[0], BITS), _mm256_srai_epi32(sums[1], BITS));
    __m256i second = _mm256_packs_epi32(_mm256_srai_epi32(sums[2], BITS), _mm256_srai_epi32(sums[3], BITS));
    return _mm256_packus_epi16(first, second);
}

/* Two rows at once, one in each half of a vector. It reads up to 15 bytes past their ends. */
WITH_AVX2 INLINE void across_with(const Resizer *resizer, const uint8_t *in, size_t stride, size_t row, size_t taps) {
    const Axis axis = resizer->columns;
    size_t channels = resizer->channels;
    uint8_t *upper = line_of(resizer, row), *lower = line_of(resizer, row + 1);
    __m256i widen[4]; /* each picks one pixel of four, as int32 */
    __m256i first = _mm256_setr_epi32(-256, -255, -254, -253, -256, -255, -254, -253); /* a negative byte picks 0 */
    for (size_t at = 0; at < 4; at++) widen[at] = _mm256_add_epi32(first, _mm256_set1_epi32((int)(at * channels)));
    for (size_t x = 0; x < axis.length; x += 4) {
        __m256i sums[4];
        for (size_t at = 0; at < 4; at++) {
            const uint8_t *old = in + axis.firsts[x + at] * channels;
            const int32_t *weights = axis.weights + (x + at) * taps;
            sums[at] = _mm256_set1_epi32(HALF);
            for (size_t tap = 0; tap < taps; tap += 4, old += 4 * channels) {
                __m256i pixels = load_halves(old, old + stride);
                for (size_t next = 0; next < 4 && tap + next < taps; next++) {
                    __m256i values = _mm256_shuffle_epi8(pixels, widen[next]);
                    __m256i weight = _mm256_set1_epi32(weights[tap + next]);
                    sums[at] = _mm256_add_epi32(sums[at], _mm256_mullo_epi32(values, weight));
                }
            }
        }
        _mm256_storeu2_m128i((__m128i *)(lower + 4 * x), (__m128i *)(upper + 4 * x), as_bytes(sums));
    }
}

/* The usual numbers of taps get loops of their own, which the compiler unrolls. */
WITH_AVX2 static void across_avx2(const Resizer *resizer, const uint8_t *in, size_t stride, size_t row) {
    switch (resizer->columns.taps) {
        case 2: across_with(resizer, in, stride, row, 2); break;
        case 3: across_with(resizer, in, stride, row, 3); break;
        case 4: across_with(resizer, in, stride, row, 4); break;
        case 5: across_with(resizer, in, stride, row, 5); break;
        case 6: across_with(resizer, in, stride, row, 6); break;
        default: across_with(resizer, in, stride, row, resizer->columns.taps);
    }
}

WITH_AVX2 static void down_avx2(const Resizer *shared, size_t y, uint8_t *out, Py_ssize_t plane) {
    const Resizer resizer = *shared; /* or each store to `out` would make the compiler load it again */
    size_t width = resizer.columns.length, taps = resizer.rows.taps, first = resizer.rows.firsts[y];
    const __m256i red = _mm256_setr_epi32(-256, -252, -248, -244, -256, -252, -248, -244);
    for (size_t x = 0; x < width; x += RUN) {
        __m256i half = _mm256_set1_epi32(HALF), sums[4] = {half, half, half, half};
        for (size_t tap = 0; tap < taps; tap++) {
            __m256i pixels = _mm256_loadu_si256((const __m256i *)(line_of(&resizer, first + tap) + 4 * x));
            __m256i weight = _mm256_set1_epi32(resizer.rows.weights[y * taps + tap]);
            for (int channel = 0; channel < 3; channel++) {
                __m256i values = _mm256_shuffle_epi8(pixels, _mm256_add_epi32(red, _mm256_set1_epi32(channel)));
                sums[channel] = _mm256_add_epi32(sums[channel], _mm256_mullo_epi32(values, weight));
            }
        }
        uint8_t planes[4][RUN];
        __m256i by_channel = _mm256_permutevar8x32_epi32(as_bytes(sums), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((__m256i *)planes, by_channel);
        for (size_t channel = 0; channel < 3 && channel < resizer.channels; channel++) {
            uint8_t *target = out + (Py_ssize_t)channel * plane + x;
            if (x + RUN <= width) memcpy(target, planes[channel], RUN);
            else memcpy(target, planes[channel], width - x);
        }
    }
}
#endif

/* Resizes an old row across, and perhaps the next too. It gives the number of the first that it left. */
static size_t add_lines(const Resizer *resizer, const Py_buffer *in, size_t row) {
    size_t stride = (size_t)in->strides[0];
    const uint8_t *pixels = (const uint8_t *)in->buf + row * stride;
#ifdef WITH_AVX2
    bool has_slack = (row + 1) * stride + 16 <= (size_t)(in->shape[0] - 1) * stride;
    if (has_slack && HAS_AVX2) {
        across_avx2(resizer, pixels, stride, row);
        return row + 2;
    }
#endif
    across(resizer, pixels, row);
    return row + 1;
}

static bool resize(Resizer *resizer, const Py_buffer *in, const Py_buffer *out) {
    while (resizer->count <= resizer->rows.taps) resizer->count *= 2;
    if (!(resizer->lines = calloc(resizer->count, resizer->columns.padded * 4))) return false;
    void (*finish)(const Resizer *, size_t, uint8_t *, Py_ssize_t) = down;
#ifdef WITH_AVX2
    if (HAS_AVX2) finish = down_avx2;
#endif
    for (size_t y = 0, row = resizer->rows.firsts[0]; y < resizer->rows.length; y++) {
        while (row < resizer->rows.firsts[y] + resizer->rows.taps) row = add_lines(resizer, in, row);
        finish(resizer, y, (uint8_t *)out->buf + (Py_ssize_t)y * out->strides[1], out->strides[0]);
    }
    return true;
}

/* Whether it has three axes of bytes, none empty, and no gaps in the last. */
static bool is_image(const Py_buffer *image) {
    return image->ndim == 3 && image->itemsize == 1 && image->len && (image->strides[2] == 1 || image->shape[2] == 1);
}

PyObject *resize_image(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *pixels, *planes;
    float left, top, right, bottom;
    int cubic, mirrored;
    if (!PyArg_ParseTuple(arguments, "O(ffff)ppO", &pixels, &left, &top, &right, &bottom, &cubic, &mirrored, &planes))
        return NULL;
    Py_buffer in = {0}, out = {0};
    bool sound = !PyObject_GetBuffer(pixels, &in, PyBUF_STRIDED_RO) && !PyObject_GetBuffer(planes, &out, PyBUF_STRIDED);
    sound = sound && is_image(&in) && is_image(&out) && in.shape[2] <= 3 && in.shape[2] == out.shape[0];
    sound = sound && in.strides[1] == in.shape[2] && in.strides[0] > 0;
    if (sound) {
        PyThreadState *thread = PyEval_SaveThread();
        Resizer resizer = {.channels = (size_t)in.shape[2], .count = 1};
        sound = plan(&resizer.rows, (size_t)in.shape[0], top, bottom, (size_t)out.shape[1], cubic, false) &&
                plan(&resizer.columns, (size_t)in.shape[1], left, right, (size_t)out.shape[2], cubic, mirrored) &&
                resize(&resizer, &in, &out);
        free(resizer.rows.firsts);
        free(resizer.rows.weights);
        free(resizer.columns.firsts);
        free(resizer.columns.weights);
        free(resizer.lines);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&in);
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(sound);
}
