/*-------------------------------------------------------------------------
 *
 * pg_avx2.h
 *	  Choosing at run time whether to use AVX2.
 *
 * IDENTIFICATION
 *	  src/include/port/pg_avx2.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_AVX2_H
#define PG_AVX2_H

#if defined(__x86_64__) && defined(__GNUC__)

#include <immintrin.h>

#define USE_AVX2_WITH_RUNTIME_CHECK

/* Call a function that has this attribute only if pg_has_avx2(). */
#define pg_attribute_avx2	pg_attribute_target("avx2")
#define pg_has_avx2()		__builtin_cpu_supports("avx2")

#endif

#endif							/* PG_AVX2_H */
