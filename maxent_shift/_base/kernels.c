/* Passes over a dense matrix, a tile of rows at a time, so that memory is read only once.
 *
 * Each has a twin in NumPy, which runs where this file was not compiled. kernels.py checks every
 * shape and limit. Cell (i, j) is x[i * down + j * across], and one of those two steps is 1.
 */

#include <stdint.h>
#include <string.h>

#if defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || __FINITE_MATH_ONLY__ \
    || defined(__FAST_MATH__) || defined(_WIN32)
#error "These need exact rounding, NaN, and a stack that is aligned for vectors."
#endif

/* Not every compiler announces that it regroups sums, which would undo the rounding in exp_of. */
static int rounds(void) {
    volatile double quarter = 0.25;
    return (quarter + 0x1.8p52) - 0x1.8p52 == 0;
}

#ifdef __x86_64__
#define WIDE __attribute__((target("avx2,fma")))
int is_supported(void) {
    return rounds() && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
#else
#define WIDE
int is_supported(void) { return rounds(); }
#endif

typedef int64_t Int;
typedef double Four __attribute__((vector_size(32), aligned(8), may_alias));
typedef int64_t Bits __attribute__((vector_size(32), aligned(8), may_alias));
#define AT(pointer) (*(Four *)(pointer))
#define INLINE static inline __attribute__((always_inline)) WIDE

enum { SHORT_TILE = 64, LONG_TILE = 512, MOST_ORDER = 8, MOST_GRAM_WIDTH = 128, GRAM_TILE = 32 };
static const double LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33;

INLINE Int least(Int a, Int b) { return a < b ? a : b; }
INLINE double total_of(Four v) { return (v[0] + v[1]) + (v[2] + v[3]); }
INLINE Four where(Bits mask, Four yes, Four no) {
    return (Four)((mask & (Bits)yes) | (~mask & (Bits)no));
}

/* The next tile is asked for a little at a time, so that memory and arithmetic overlap. */
typedef struct { uintptr_t next; Int cache_lines; } Ahead;
INLINE Ahead ahead_of(const double *tile, Int d, Int down, Int fetches_in_four_rows) {
    Int cache_lines = down == d ? (d / 2 + fetches_in_four_rows - 1) / fetches_in_four_rows : 0;
    return (Ahead){(uintptr_t)tile + 8 * SHORT_TILE * d, cache_lines};
}
INLINE void fetch(Ahead *ahead) {
    for (Int i = 0; i < ahead->cache_lines; i++, ahead->next += 64)
        __builtin_prefetch((void *)ahead->next, 0, 2);
}

/* For |x| < 700: 2^n times Taylor's series of the rest. */
INLINE Four exp_of(Four x) {
    Four shifted = x * 0x1.71547652b82fep0 + 0x1.8p52, n = shifted - 0x1.8p52;
    Four rest = x - n * LN2_HIGH - n * LN2_LOW, sum = {0};
    double factorial = 6227020800.0;
    for (int k = 13; k > 0; factorial /= k--) sum = (sum + 1 / factorial) * rest;
    return (Four)((Bits)(sum + 1) + (((Bits)shifted & 0xfff) << 52));
}

/* For x >= 1: n log 2, and the series of 2 atanh for the rest. */
INLINE Four log_of(Four x) {
    Bits power = ((Bits)x - 0x3fe6a09e667f3bcd) >> 52;
    Four rest = (Four)((Bits)x - (power << 52)), n = (Four)(power | 0x4330000000000000) - 0x1p52;
    Four s = (rest - 1) / (rest + 1), square = s * s, sum = {0};
    for (int k = 21; k > 0; k -= 2) sum = sum * square + 2.0 / k;
    return n * LN2_HIGH + (s * sum + n * LN2_LOW);
}

/* out[i] += line i . v, for `count` lines of `length` cells that start `step` apart. */
INLINE void add_dots(const double *x, Int count, Int length, Int step, const double *v,
                     double *out, Ahead *ahead) {
    for (Int i = 0; i < count; i += 4, fetch(ahead)) {
        const double *line[4];
        Four sums[4] = {{0}};
        Int j = 0;
        for (int a = 0; a < 4; a++) line[a] = x + least(i + a, count - 1) * step;
        for (; j + 4 <= length; j += 4)
            for (int a = 0; a < 4; a++) sums[a] += AT(line[a] + j) * AT(v + j);
        Four dots = {total_of(sums[0]), total_of(sums[1]), total_of(sums[2]), total_of(sums[3])};
        for (; j < length; j++) dots += (Four){line[0][j], line[1][j], line[2][j], line[3][j]} * v[j];
        if (i + 4 <= count) AT(out + i) += dots;
        else for (int a = 0; i + a < count; a++) out[i + a] += dots[a];
    }
}

/* out += the sum of v[i] * line i. */
INLINE void add_lines(const double *x, Int count, Int length, Int step, const double *v,
                      double *out, Ahead *ahead) {
    for (Int i = 0; i < count; i += 4, fetch(ahead)) {
        const double *line[4];
        double by[4];
        Int j = 0;
        for (int a = 0; a < 4; a++) {
            line[a] = x + least(i + a, count - 1) * step;
            by[a] = i + a < count ? v[i + a] : 0;
        }
        for (; j + 4 <= length; j += 4) {
            Four sum = by[0] * AT(line[0] + j);
            for (int a = 1; a < 4; a++) sum += by[a] * AT(line[a] + j);
            AT(out + j) += sum;
        }
        for (; j < length; j++) {
            double sum = by[0] * line[0][j];
            for (int a = 1; a < 4; a++) sum += by[a] * line[a][j];
            out[j] += sum;
        }
    }
}

/* out += v @ x.T if `forward`, and v @ x if not, for an x whose rows are contiguous. */
WIDE void products(const double *x, Int n, Int d, Int down, Int order, Int forward,
                   const double *v, double *out) {
    for (Int start = 0; start < n; start += SHORT_TILE) {
        Int count = least(SHORT_TILE, n - start);
        const double *cells = x + start * down;
        Ahead ahead = ahead_of(cells, d, down, order);
        for (Int k = 0; k < order; k++)
            if (forward) add_dots(cells, count, d, down, v + k * d, out + k * n + start, &ahead);
            else add_lines(cells, count, d, down, v + k * n + start, out + k * d, &ahead);
    }
}

/* The log loss of softmax(0, rho * ([x, 1] @ coefficients.T) + offset), summed by mass, with its
 * gradient added to `sums`. It is -1 if a log odds is not within `limit`, as the powers could then
 * overflow. `rho` and `offset` may be null. */
WIDE double class_sums(const double *x, Int n, Int d, Int down, Int across, Int order,
                       const double *coefficients, const double *rho, const double *offset,
                       const Int *labels, const double *mass, double limit, double *sums) {
    Int tile = across == 1 ? SHORT_TILE : LONG_TILE;
    double z[MOST_ORDER][LONG_TILE], loss = 0;
    for (Int start = 0; start < n; start += tile) {
        Int count = least(tile, n - start), padded = (count + 3) / 4 * 4;
        const double *cells = x + start * down;
        Ahead ahead = ahead_of(cells, d, down, 3 * order + 2);
        for (Int k = 0; k < order; k++) {
            const double *own = coefficients + k * (d + 1);
            for (Int i = 0; i < padded; i++) z[k][i] = i < count ? own[d] : 0;
            if (across == 1) add_dots(cells, count, d, down, own, z[k], &ahead);
            else add_lines(cells, d, count, across, own, z[k], &ahead);
            if (rho) for (Int i = 0; i < count; i++) z[k][i] *= rho[start + i];
            if (offset) for (Int i = 0; i < count; i++) z[k][i] += offset[k * n + start + i];
        }
        double weight[LONG_TILE], factor[LONG_TILE];
        Int label[LONG_TILE];
        for (Int i = count; i < padded; i++) weight[i] = factor[i] = label[i] = 0;
        for (Int i = 0; i < count; i++) {
            weight[i] = mass[start + i], label[i] = labels[start + i];
            factor[i] = rho ? weight[i] * rho[start + i] : weight[i];
        }
        Bits tame = {-1, -1, -1, -1};
        for (Int k = 0; k < order; k++)
            for (Int i = 0; i < padded; i += 4, fetch(&ahead)) {
                tame &= (AT(z[k] + i) < limit) & (AT(z[k] + i) > -limit);
                AT(z[k] + i) = exp_of(AT(z[k] + i));
            }
        if (!(tame[0] & tame[1] & tame[2] & tame[3])) return -1;
        double odds[LONG_TILE];
        Four zero = {0}, losses = {0}, intercepts[MOST_ORDER] = {{0}};
        for (Int i = 0; i < padded; i += 4, fetch(&ahead)) {
            Bits code = *(Bits *)(label + i);
            Four own = zero + 1, others = where(code == 0, zero, own);
            for (Int k = 0; k < order; k++) {
                own = where(code == k + 1, AT(z[k] + i), own);
                others += where(code == k + 1, zero, AT(z[k] + i));
            }
            Four share = AT(factor + i) / (own + others);
            AT(odds + i) = (own + others) / own;
            for (Int k = 0; k < order; k++) /* p - 1 would lose its digits where p is near 1 */
                intercepts[k] += AT(z[k] + i) = where(code == k + 1, -others, AT(z[k] + i)) * share;
        }
        for (Int i = 0; i < padded; i += 4, fetch(&ahead))
            losses += AT(weight + i) * log_of(AT(odds + i));
        loss += total_of(losses);
        for (Int k = 0; k < order; k++) {
            double *own = sums + k * (d + 1);
            own[d] += total_of(intercepts[k]);
            if (across == 1) add_lines(cells, count, d, down, z[k], own, &ahead);
            else add_dots(cells, d, count, across, z[k], own, &ahead);
        }
    }
    return loss;
}

/* For each of `count` rows of weights, adds [x, 1].T @ diag(weights) @ [x, 1] to the upper triangle
 * of a matrix in `grams`, whose side is d + 1 rounded up to a multiple of 8. */
WIDE void weighted_grams(const double *x, Int n, Int d, Int down, Int across, Int count,
                         const double *weights, double *grams) {
    Int side = (d + 8) / 8 * 8;
    double plain[GRAM_TILE * MOST_GRAM_WIDTH] = {0}, scaled[GRAM_TILE * MOST_GRAM_WIDTH];
    for (Int start = 0; start < n; start += GRAM_TILE) {
        Int rows = least(GRAM_TILE, n - start);
        for (Int i = 0; i < rows; i++) {
            const double *row = x + (start + i) * down;
            if (across == 1) memcpy(plain + i * side, row, d * sizeof(double));
            else for (Int j = 0; j < d; j++) plain[i * side + j] = row[j * across];
            plain[i * side + d] = 1;
        }
        for (Int e = 0; e < count; e++) {
            for (Int i = 0; i < rows; i++)
                for (Int j = 0; j < side; j += 4)
                    AT(scaled + i * side + j) = AT(plain + i * side + j) * weights[e * n + start + i];
            for (Int top = 0; top <= d; top += 4)
                for (Int left = top / 8 * 8; left < side; left += 8) {
                    Four sums[4][2] = {{{0}}};
                    for (Int i = 0; i < rows * side; i += side)
                        for (int a = 0; a < 4; a++)
                            for (int b = 0; b < 2; b++)
                                sums[a][b] += scaled[i + top + a] * AT(plain + i + left + 4 * b);
                    for (int a = 0; a < 4; a++)
                        for (int b = 0; b < 2; b++)
                            AT(grams + (e * side + top + a) * side + left + 4 * b) += sums[a][b];
                }
        }
    }
}

/* Adds each column's weighted sum, its sum and its sum of squares to the three rows of `sums`. */
WIDE void column_scan(const double *x, Int n, Int d, Int down, const double *weights,
                      double *restrict sums) {
    for (Int i = 0; i < n; i++) {
        const double *row = x + i * down;
        for (Int j = 0; j < d; j++) {
            sums[j] += weights[i] * row[j];
            sums[d + j] += row[j];
            sums[2 * d + j] += row[j] * row[j];
        }
    }
}
