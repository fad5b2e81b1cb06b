/* The loops that take most of a task's time after the codec's. kernel.py says what each does.
 *
 * NumPy does the same where this file was not compiled, and both must give the same bits. So every
 * sum of floats is taken in the order that the NumPy code takes it, and setup.py forbids the
 * compiler to fuse a product with a sum. The loops have no branch, so that it vectorises them.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <fenv.h>
#include <float.h>
#include <stdint.h>
#include <string.h>

#if FLT_EVAL_METHOD != 0 || defined(__FAST_MATH__)
#error "This compiler would round otherwise than NumPy does."
#endif

#if defined(__x86_64__) && defined(__GLIBC__)
#define LOOP static __attribute__((target_clones("avx2", "default")))
#else
#define LOOP static
#endif

typedef uint8_t u1;
typedef int8_t i1;
typedef uint16_t u2;
typedef int16_t i2;
typedef uint32_t u4;
typedef int32_t i4;
typedef float f4;
typedef double f8;
typedef Py_ssize_t index_t;

#define ARRAYS 4

/* One call. An array that was given as None is NULL. `height` and `width` are the first one's. */
typedef struct {
    void *arrays[ARRAYS];
    index_t height, width, row_bytes;
    f8 numbers[4];
    f8 results[4];
} Job;

#define EACH(i, count) _Pragma("GCC ivdep") for (index_t i = 0; i < (count); i++)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

/* values, valid; least, greatest, two nodata values -> count, whether any is NaN */
#define VALIDITY(T)                                                                                \
    LOOP void validity_##T(Job *job) {                                                             \
        const index_t width = job->width;                                                          \
        const T least = job->numbers[0], greatest = job->numbers[1];                               \
        const u1 has_nodata = job->numbers[2] == job->numbers[2];                                  \
        const T one = has_nodata ? job->numbers[2] : 0, other = has_nodata ? job->numbers[3] : 0;  \
        const T *values = job->arrays[0];                                                          \
        u1 *valid = job->arrays[1], has_nan = 0;                                                   \
        for (index_t y = 0; y < job->height; y++, values += width, valid += width) {               \
            u2 count = 0;                                                                          \
            EACH(x, width) {                                                                       \
                const T value = values[x];                                                         \
                const u1 is_nodata = ((value == one) | (value == other)) & has_nodata;             \
                count += valid[x] = (value >= least) & (value <= greatest) & (is_nodata ^ 1);      \
                has_nan |= value != value;                                                         \
            }                                                                                      \
            job->results[0] += count;                                                              \
        }                                                                                          \
        job->results[1] = has_nan;                                                                 \
    }

/* values, valid or None; pivot -> least, greatest, sum of deviations, sum of their squares */
#define INTEGER_DEVIATIONS(T, Deviation, Squares)                                                  \
    LOOP void deviations_##T(Job *job) {                                                           \
        const index_t width = job->width;                                                          \
        const T *values = job->arrays[0], pivot = job->numbers[0];                                 \
        const u1 *valid = job->arrays[1];                                                          \
        T least = pivot, greatest = pivot;                                                         \
        for (index_t y = 0; y < job->height; y++, values += width) {                               \
            T shown[valid ? width : 1];                                                            \
            const T *row = valid ? shown : values;                                                 \
            int32_t sum = 0;                                                                       \
            Squares squares = 0;                                                                   \
            if (valid)                                                                             \
                EACH(x, width) {                                                                   \
                    const T value = values[x];                                                     \
                    shown[x] = valid[y * width + x] ? value : pivot;                               \
                }                                                                                  \
            EACH(x, width) {                                                                       \
                const Deviation deviation = row[x] - pivot;                                        \
                least = LESSER(row[x], least), greatest = GREATER(row[x], greatest);               \
                sum += deviation, squares += (Squares)deviation * deviation;                       \
            }                                                                                      \
            job->results[2] += sum, job->results[3] += squares;                                    \
        }                                                                                          \
        job->results[0] = least, job->results[1] = greatest;                                       \
    }

/* values, valid or None, sums, squares; pivot -> least, greatest. Sums are of each column. */
#define FLOAT_DEVIATIONS(T)                                                                        \
    LOOP void deviations_##T(Job *job) {                                                           \
        const index_t width = job->width;                                                          \
        const T *values = job->arrays[0], pivot = job->numbers[0];                                 \
        const u1 *valid = job->arrays[1];                                                          \
        f8 *sums = job->arrays[2], *squares = job->arrays[3];                                      \
        T least[width], greatest[width], shown[width];                                             \
        EACH(x, width) least[x] = greatest[x] = pivot, sums[x] = squares[x] = 0;                   \
        for (index_t y = 0; y < job->height; y++, values += width) {                               \
            const T *row = valid ? shown : values;                                                 \
            if (valid)                                                                             \
                EACH(x, width) {                                                                   \
                    const T value = values[x];                                                     \
                    shown[x] = valid[y * width + x] ? value : pivot;                               \
                }                                                                                  \
            EACH(x, width) {                                                                       \
                const T value = row[x];                                                            \
                const f8 deviation = (f8)value - (f8)pivot;                                        \
                least[x] = LESSER(value, least[x]), greatest[x] = GREATER(value, greatest[x]);     \
                sums[x] += deviation, squares[x] += deviation * deviation;                         \
            }                                                                                      \
        }                                                                                          \
        job->results[0] = job->results[1] = pivot;                                                 \
        for (index_t x = 0; x < width; x++) {                                                      \
            job->results[0] = LESSER(least[x], job->results[0]);                                   \
            job->results[1] = GREATER(greatest[x], job->results[1]);                               \
        }                                                                                          \
    }

/* values, counts or None, their sums over 2x2 blocks, the same of the counts or None; factor */
#define BLOCK_SUMS(T, Sum)                                                                         \
    LOOP void block_sums_##T##_##Sum(Job *job) {                                                   \
        const index_t width = job->width, half = width / 2;                                        \
        const Sum factor = job->numbers[0];                                                        \
        Sum down[width];                                                                           \
        u1 counted[width];                                                                         \
        for (index_t y = 0; y < job->height / 2; y++) {                                            \
            const T *upper = (T *)job->arrays[0] + 2 * y * width, *lower = upper + width;          \
            Sum *sums = (Sum *)job->arrays[2] + y * half;                                          \
            if (job->arrays[1]) {                                                                  \
                const u1 *above = (u1 *)job->arrays[1] + 2 * y * width, *below = above + width;    \
                u1 *counts = (u1 *)job->arrays[3] + y * half;                                      \
                EACH(x, width) {                                                                   \
                    const T one = upper[x], other = lower[x];                                      \
                    down[x] = (Sum)(above[x] ? one : 0) + (Sum)(below[x] ? other : 0);             \
                    counted[x] = above[x] + below[x];                                              \
                }                                                                                  \
                EACH(x, half) counts[x] = counted[2 * x] + counted[2 * x + 1];                     \
            } else                                                                                 \
                EACH(x, width) down[x] = (Sum)upper[x] + (Sum)lower[x];                            \
            EACH(x, half) sums[x] = (Sum)(down[2 * x] + down[2 * x + 1]) * factor;                 \
        }                                                                                          \
    }

/* Adding and taking away 1.5 * 2^(bits of the mantissa) rounds half to even. */
#define WHOLE_f4(value) (int32_t)((value) + 0x1.8p23f - 0x1.8p23f)
#define WHOLE_f8(value) (int32_t)((value) + 0x1.8p52 - 0x1.8p52)
#define AS_IT_IS(value) (value)

/* sums, counts or None, keep or None, means; the count if None, factor of the counts, blank */
#define MEANS(Sum, T, Real, ROUNDED)                                                               \
    LOOP void means_##Sum##_##T(Job *job) {                                                        \
        const index_t size = job->height * job->width;                                             \
        const Sum *sums = job->arrays[0];                                                          \
        const u1 *counts = job->arrays[1], *keep = job->arrays[2];                                 \
        const Real factor = job->numbers[1], share = 1 / (job->numbers[0] * factor);               \
        T *means = job->arrays[3];                                                                 \
        const T blank = job->numbers[2];                                                           \
        if (counts)                                                                                \
            EACH(at, size) {                                                                       \
                const u1 count = GREATER(counts[at], 1);                                           \
                means[at] = ROUNDED((Real)sums[at] / (count * factor));                            \
            }                                                                                      \
        else                                                                                       \
            EACH(at, size) means[at] = ROUNDED((Real)sums[at] * share);                            \
        if (keep)                                                                                  \
            EACH(at, size) {                                                                       \
                const T mean = means[at];                                                          \
                means[at] = keep[at] ? mean : blank;                                               \
            }                                                                                      \
    }

/* rows of pixels, whose bands lie side by side, and a plane for each band */
#define PART_BANDS(T, bands)                                                                       \
    LOOP void part_##bands##_##T(Job *job) {                                                       \
        const index_t width = job->width / bands, plane = job->height * width;                     \
        for (index_t y = 0; y < job->height; y++) {                                                \
            const T *row = (T *)((char *)job->arrays[0] + y * job->row_bytes);                     \
            T *planes = (T *)job->arrays[1] + y * width;                                           \
            EACH(x, width)                                                                         \
            for (int band = 0; band < bands; band++)                                               \
                planes[band * plane + x] = row[x * bands + band];                                  \
        }                                                                                          \
    }

/* Every loop, with the name by which kernel.py asks for it. */
#define LOOPS(X)                                                                                   \
    X(validity_u1, VALIDITY, u1)                                                                   \
    X(validity_i1, VALIDITY, i1)                                                                   \
    X(validity_u2, VALIDITY, u2)                                                                   \
    X(validity_i2, VALIDITY, i2)                                                                   \
    X(validity_f4, VALIDITY, f4)                                                                   \
    X(validity_f8, VALIDITY, f8)                                                                   \
    X(deviations_u1, INTEGER_DEVIATIONS, u1, int16_t, int32_t)                                     \
    X(deviations_i1, INTEGER_DEVIATIONS, i1, int16_t, int32_t)                                     \
    X(deviations_u2, INTEGER_DEVIATIONS, u2, int32_t, int64_t)                                     \
    X(deviations_i2, INTEGER_DEVIATIONS, i2, int32_t, int64_t)                                     \
    X(deviations_f4, FLOAT_DEVIATIONS, f4)                                                         \
    X(deviations_f8, FLOAT_DEVIATIONS, f8)                                                         \
    X(block_sums_u1_u2, BLOCK_SUMS, u1, u2)                                                        \
    X(block_sums_i1_i2, BLOCK_SUMS, i1, i2)                                                        \
    X(block_sums_u2_u2, BLOCK_SUMS, u2, u2)                                                        \
    X(block_sums_i2_i2, BLOCK_SUMS, i2, i2)                                                        \
    X(block_sums_u2_u4, BLOCK_SUMS, u2, u4)                                                        \
    X(block_sums_i2_i4, BLOCK_SUMS, i2, i4)                                                        \
    X(block_sums_u4_u4, BLOCK_SUMS, u4, u4)                                                        \
    X(block_sums_i4_i4, BLOCK_SUMS, i4, i4)                                                        \
    X(block_sums_f4_f8, BLOCK_SUMS, f4, f8)                                                        \
    X(block_sums_f8_f8, BLOCK_SUMS, f8, f8)                                                        \
    X(means_u2_u1, MEANS, u2, u1, f4, WHOLE_f4)                                                    \
    X(means_i2_i1, MEANS, i2, i1, f4, WHOLE_f4)                                                    \
    X(means_u4_u2, MEANS, u4, u2, f8, WHOLE_f8)                                                    \
    X(means_i4_i2, MEANS, i4, i2, f8, WHOLE_f8)                                                    \
    X(means_f8_f4, MEANS, f8, f4, f8, AS_IT_IS)                                                    \
    X(means_f8_f8, MEANS, f8, f8, f8, AS_IT_IS)                                                    \
    X(part_3_u1, PART_BANDS, u1, 3)                                                                \
    X(part_4_u1, PART_BANDS, u1, 4)                                                                \
    X(part_3_u2, PART_BANDS, u2, 3)                                                                \
    X(part_4_u2, PART_BANDS, u2, 4)

#define DEFINE(name, TEMPLATE, ...) TEMPLATE(__VA_ARGS__)
LOOPS(DEFINE)

/* Takes (arrays, numbers) and gives the results, or None if a float overflowed. */
static PyObject *run(void (*loop)(Job *), PyObject *arguments) {
    PyObject *given[ARRAYS], *results = NULL;
    Py_buffer views[ARRAYS] = {0};
    Job job = {0};
    f8 *numbers = job.numbers;
    if (!PyArg_ParseTuple(arguments, "OOOO|dddd", given, given + 1, given + 2, given + 3, numbers,
                          numbers + 1, numbers + 2, numbers + 3))
        return NULL;
    for (int n = 0; n < ARRAYS; n++) {
        const int layout = n ? PyBUF_C_CONTIGUOUS : PyBUF_STRIDES;
        if ((!n || given[n] != Py_None) && PyObject_GetBuffer(given[n], views + n, layout))
            goto release;
        job.arrays[n] = views[n].buf;
    }
    job.height = views->shape[0], job.width = views->shape[1], job.row_bytes = views->strides[0];
    feclearexcept(FE_OVERFLOW);
    loop(&job);
    const f8 *found = job.results;
    results = fetestexcept(FE_OVERFLOW)
                  ? Py_NewRef(Py_None)
                  : Py_BuildValue("dddd", found[0], found[1], found[2], found[3]);
release:
    for (int n = 0; n < ARRAYS; n++)
        PyBuffer_Release(views + n);
    return results;
}

#define WRAP(name, ...)                                                                            \
    static PyObject *run_##name(PyObject *module, PyObject *arguments) {                           \
        return run(name, arguments);                                                               \
    }
LOOPS(WRAP)

#define LIST(name, ...) {#name, run_##name, METH_VARARGS, NULL},
static PyMethodDef functions[] = {LOOPS(LIST){NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&module); }
