/* SGLang. Its guess of how much of their output the running requests will make falls from 0.7 to
 * 0.1 while the cache holds out. */
#include "cost/framework/server/server.h"

static const gir_server server = {
    .step_tokens = 8192,
    .most_sequences = 4096,
    .memory_share = 0.9,
    .pauses_decoding = true,
    .reserved_share = 0.4,
    .splits_experts_twice = true,
    .online = {{180, 9.4, 0.89, 51, 36000, 33}},
    .offline = {{300, 5, 1, 30}},
    .flags = {"python -m sglang.launch_server --model-path", "--tp-size", "--pp-size", "--dp-size",
              "--ep-size", "--mem-fraction-static", "--chunked-prefill-size", "--context-length",
              "--enable-dp-attention --moe-a2a-backend deepep", "--kv-cache-dtype fp8_e4m3",
              .ep_takes_size = true, .tp_counts_replicas = true, .step_counts_replicas = true},
};

const gir_framework gir_framework_sglang = {"sglang", "SGLang", GIR_SERVER_KERNELS,
                                            .library = GIR_LIBRARY_SGLANG, .server = &server};
