/* Every cast goes through float32, to and from which the kernels convert. */
#include "cast.h"

#include "leaves/kernels/float_mode.h"
#include "leaves/util/blocks.h"

#include <string.h>

#define AT_A_TIME 2048
#define GROUP 16 /* a loop of fixed length, which compilers vectorise at -O2 */

#define MAGNITUDE 0x7fffffff
#define INFINITE 0x7f800000
#define QUIET_NAN 0x7fc00000

static void widen_to_double(const mc_reduce_args *args) {
    for (size_t i = 0; i < args->count; i++) {
        float narrow;
        memcpy(&narrow, (const char *)args->in[0] + i * sizeof narrow, sizeof narrow);
        double wide = narrow;
        memcpy((char *)args->out + i * sizeof wide, &wide, sizeof wide);
    }
}

/* Rounding to odd first makes a second rounding, to a far narrower type, give the correctly rounded
 * result. */
static inline void narrow_doubles(const mc_reduce_args *args, bool to_odd) {
    for (size_t i = 0; i < args->count; i++) {
        double wide;
        memcpy(&wide, (const char *)args->in[0] + i * sizeof wide, sizeof wide);
        float narrow = (float)wide;
        uint32_t bits;
        memcpy(&bits, &narrow, sizeof bits);
        if (to_odd && (narrow < wide || narrow > wide))
            bits = (bits - (__builtin_fabsf(narrow) > __builtin_fabs(wide))) | 1;
        memcpy((char *)args->out + i * sizeof bits, &bits, sizeof bits);
    }
}

static void narrow_to_nearest(const mc_reduce_args *args) {
    narrow_doubles(args, false);
}

static void narrow_to_odd(const mc_reduce_args *args) {
    narrow_doubles(args, true);
}

/* The kernels round by adding to the bits, which would carry a NaN's payload into its sign. */
static void drop_nan_payloads(int32_t *to, const char *from, size_t count) {
    for (size_t done = 0; done < count; done += GROUP) {
        int32_t group[GROUP] = {0};
        if (count - done >= GROUP)
            memcpy(group, from + done * sizeof *to, sizeof group);
        else
            memcpy(group, from + done * sizeof *to, (count - done) * sizeof *to);
        for (size_t i = 0; i < GROUP; i++)
            to[done + i] =
                (group[i] & MAGNITUDE) > INFINITE ? (group[i] & ~MAGNITUDE) | QUIET_NAN : group[i];
    }
}

static void to_floats(const mc_kernels *kernels, void *floats, const void *from, mc_type type,
                      size_t count, bool is_final) {
    const double one = 1;
    mc_reduce_args args = {
        .in = &from, .factors = &one, .inputs = 1, .count = count, .out = floats};
    if (type == MC_FLOAT64)
        mc_reduce_in_default_mode(is_final ? narrow_to_nearest : narrow_to_odd, &args);
    else
        kernels->to_terms[type](&args);
}

void mc_cast(const mc_kernels *kernels, void *to, mc_type to_type, const void *from,
             mc_type from_type, size_t count) {
    if (to_type == from_type) {
        memcpy(to, from, count * mc_type_size(to_type));
        return;
    }
    if (to_type == MC_FLOAT32) {
        to_floats(kernels, to, from, from_type, count, true);
        return;
    }
    int32_t floats[AT_A_TIME];
    for (size_t done = 0; done < count; done += AT_A_TIME) {
        const void *in = (const char *)from + done * mc_type_size(from_type);
        mc_reduce_args args = {.in = &in,
                               .inputs = 1,
                               .count = mc_min(count - done, AT_A_TIME),
                               .out = (char *)to + done * mc_type_size(to_type)};
        if (from_type != MC_FLOAT32) {
            to_floats(kernels, floats, in, from_type, args.count, false);
            in = floats;
        }
        if (to_type == MC_FLOAT64) {
            mc_reduce_in_default_mode(widen_to_double, &args);
        } else {
            drop_nan_payloads(floats, in, args.count);
            in = floats;
            kernels->from_sums[to_type](&args);
        }
    }
}
