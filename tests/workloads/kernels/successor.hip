// The basic kernels with one renamed, so that it can take an address that an unloaded one had.
#define scale shift
#include "basic.hip"
