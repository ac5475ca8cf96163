/* Prints the GB/s, read plus written, of the runtime's own copy on the first GPU. */
#include <cuda_runtime_api.h>
#include <stdio.h>

enum { BYTES = 1 << 29, COPIES = 20 };

static cudaError_t time_copies(float *milliseconds, char *memory) {
  cudaEvent_t start, end;
  cudaError_t error = cudaEventCreate(&start);
  error = error ? error : cudaEventCreate(&end);
  for (int i = -COPIES; i < COPIES && !error; i++) {
    error = i == 0 ? cudaEventRecord(start, NULL) : cudaSuccess;
    error = error ? error
                  : cudaMemcpyAsync(memory, memory + BYTES, BYTES, cudaMemcpyDeviceToDevice, NULL);
  }
  error = error ? error : cudaEventRecord(end, NULL);
  error = error ? error : cudaEventSynchronize(end);
  return error ? error : cudaEventElapsedTime(milliseconds, start, end);
}

int main(void) {
  void *memory;
  float milliseconds = 0;
  cudaError_t error = cudaMalloc(&memory, 2 * (size_t)BYTES);
  error = error ? error : time_copies(&milliseconds, memory);
  if (error)
    fprintf(stderr, "%s\n", cudaGetErrorString(error));
  else
    printf("%.1f\n", 2e-6 * BYTES * COPIES / milliseconds);
  return error != cudaSuccess;
}
