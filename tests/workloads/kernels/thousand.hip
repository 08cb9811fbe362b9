// Kernels named k000 to k999, which do nothing.
#include "../work.h"

#define ONE(name) extern "C" __global__ void name() {}
#define TEN(name)                                                                                  \
    ONE(name##0) ONE(name##1) ONE(name##2) ONE(name##3) ONE(name##4)                               \
    ONE(name##5) ONE(name##6) ONE(name##7) ONE(name##8) ONE(name##9)
#define HUNDRED(name)                                                                              \
    TEN(name##0) TEN(name##1) TEN(name##2) TEN(name##3) TEN(name##4)                               \
    TEN(name##5) TEN(name##6) TEN(name##7) TEN(name##8) TEN(name##9)

HUNDRED(k0) HUNDRED(k1) HUNDRED(k2) HUNDRED(k3) HUNDRED(k4)
HUNDRED(k5) HUNDRED(k6) HUNDRED(k7) HUNDRED(k8) HUNDRED(k9)
