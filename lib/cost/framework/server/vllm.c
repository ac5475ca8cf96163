/* vLLM's V1 engine, with the defaults that it has on GPUs of 80 GB and more. */
#include "cost/framework/server/server.h"

static const gir_overheads on_amd = {{2400, 84, 10, 30, 0, 0, 18, 2.3}};

static const gir_server server = {
    .step_tokens = 8192,
    .most_sequences = 1024,
    .memory_share = 0.9,
    .online = {{50, 12, 1.1, 36, 8500, 2.7}},
    .offline = {{1400, 69, 3, 30}},
    .offline_on_amd = &on_amd,
    .flags = {"vllm serve", "--tensor-parallel-size", "--pipeline-parallel-size",
              "--data-parallel-size", "--enable-expert-parallel", "--gpu-memory-utilization",
              "--max-num-batched-tokens", "--max-model-len", .fp8_cache = "--kv-cache-dtype fp8",
              .sequences = "--max-num-seqs"},
};

const gir_framework gir_framework_vllm = {"vllm", "vLLM", GIR_SERVER_KERNELS,
                                          .library = GIR_LIBRARY_VLLM, .server = &server};
const gir_framework *const gir_usual_server = &gir_framework_vllm;
