/* TensorRT-LLM's PyTorch backend, under the policy that never evicts a request. */
#include "cost/framework/server/server.h"

static const gir_server server = {
    .step_tokens = 8192,
    .most_sequences = 2048,
    .memory_share = 0.9,
    .shares_free_memory = true,
    .keeps_prompts_whole = true,
    .reserved_share = 1,
    .narrows_cache = true,
    .splits_experts_twice = true,
    .online = {{290, 1.5, 0.25, 32, 8400, 7}},
    .offline = {{640, 21, 2.5, 30}},
    .flags = {"trtllm-serve", "--tp_size", "--pp_size", NULL, "--ep_size",
              "--kv_cache_free_gpu_memory_fraction", "--max_num_tokens", "--max_seq_len",
              "--enable_attention_dp", "--kv_cache_dtype fp8", "--enable_chunked_prefill",
              .ep_takes_size = true, .tp_counts_replicas = true},
};

const gir_framework gir_framework_trtllm = {"trtllm", "TensorRT-LLM", GIR_SERVER_KERNELS,
                                            .library = GIR_LIBRARY_TRTLLM, .server = &server};
