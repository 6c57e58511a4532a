#include <cutlass/cutlass.h>

__global__ void scale(float *values, float by) { values[threadIdx.x] *= by * CUTLASS_MAJOR; }

void forward(float *values) {
  if (values) scale<<<1, 32>>>(values, 2.0f);
}
