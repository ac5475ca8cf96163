#include "cost/framework/launcher.h"

#define MEGATRON_FSDP                                                                              \
  "--use-megatron-fsdp --ckpt-format fsdp_dtensor --use-distributed-optimizer "                    \
  "--data-parallel-sharding-strategy "

const gir_launch_flag gir_megatron_flags[] = {
    {GIR_FACT_TP, "--tensor-model-parallel-size #"},
    {GIR_FACT_SEQUENCE_PARALLEL, "--sequence-parallel"},
    {GIR_FACT_PP, "--pipeline-model-parallel-size #"},
    {GIR_FACT_LAYOUT, "--pipeline-model-parallel-layout '#'"},
    {GIR_FACT_CP, "--context-parallel-size #"},
    {GIR_FACT_ALL_TO_ALL, "--cp-comm-type a2a"},
    {GIR_FACT_EP, "--expert-model-parallel-size #"},
    {GIR_FACT_EXPERT_TP, "--expert-tensor-parallel-size #"},
    {GIR_FACT_EXPERTS, "--moe-grouped-gemm --moe-permute-fusion --moe-router-dtype fp32"},
    {GIR_FACT_EP_BY_ALL_TO_ALL, "--moe-token-dispatcher-type alltoall"},
    {GIR_FACT_EP_BY_DEEPEP, "--moe-token-dispatcher-type flex --moe-enable-deepep"},
    {GIR_FACT_EP_OVERLAP, "--overlap-moe-expert-parallel-comm --delay-wgrad-compute"},
    {GIR_FACT_ZERO_0, "--overlap-grad-reduce"},
    {GIR_FACT_ZERO_1, "--use-distributed-optimizer --overlap-grad-reduce"},
    {GIR_FACT_ZERO_2, MEGATRON_FSDP "optim_grads"},
    {GIR_FACT_ZERO_3, MEGATRON_FSDP "optim_grads_params"},
    {GIR_FACT_SHARD_GROUPS, "--num-distributed-optimizer-instances #"},
    {GIR_FACT_FP8, "--fp8-format hybrid --fp8-recipe tensorwise"},
    {GIR_FACT_MXFP8, "--fp8-format e4m3 --fp8-recipe mxfp8"},
    {GIR_FACT_NVFP4, "--fp4-format e2m1 --fp4-recipe nvfp4"},
    {GIR_FACT_ONLY_FP8, "--fp8-param-gather"},
    {GIR_FACT_ONLY_MXFP8, "--fp8-param-gather --reuse-grad-buf-for-mxfp8-param-ag"},
    {GIR_FACT_PRECISION_AWARE,
     "--use-precision-aware-optimizer --grad-reduce-in-bf16 --main-grads-dtype bf16 "
     "--exp-avg-dtype bf16 --exp-avg-sq-dtype bf16"},
    {GIR_FACT_TP_OVERLAP, "--tp-comm-overlap"},
    {GIR_FACT_OFFLOAD, "--optimizer-cpu-offload --use-precision-aware-optimizer"},
    {GIR_FACT_FULL_RECOMPUTE,
     "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"},
    {GIR_FACT_ATTENTION_RECOMPUTE, "--recompute-granularity selective"},
    {GIR_FACT_MODULES_RECOMPUTE, "--recompute-granularity selective --recompute-modules layernorm"},
    {GIR_FACT_ACTIVATION_RECOMPUTE, "moe_act"},
    {GIR_FACT_LATENT_RECOMPUTE, "mla_up_proj"},
    {GIR_FACT_MORE_TOKENS, "--mtp-num-layers #"},
    {GIR_FACT_EAGER_ATTENTION, "--attention-backend unfused"},
    {GIR_FACT_MICRO_BATCH, "--micro-batch-size #"},
    {GIR_FACT_GLOBAL_BATCH, "--global-batch-size #"},
    {GIR_FACT_LENGTH, "--seq-length #"},
    {GIR_FACT_BF16, "--bf16"},
    {GIR_FACT_F16, "--fp16"},
    {0},
};

#define TITAN_FSDP                                                                                 \
  "--parallelism.data_parallel_shard_degree # --parallelism.fsdp_reshard_after_forward "

const gir_launch_flag gir_torchtitan_flags[] = {
    {GIR_FACT_ZERO_0, "--parallelism.data_parallel_replicate_degree # "
                      "--parallelism.data_parallel_shard_degree 1"},
    {GIR_FACT_ZERO_2, TITAN_FSDP "never"},
    {GIR_FACT_ZERO_3, TITAN_FSDP "always"},
    {GIR_FACT_TP, "--parallelism.tensor_parallel_degree #"},
    {GIR_FACT_PP, "--parallelism.pipeline_parallel_degree #"},
    {GIR_FACT_PIPELINED_MICRO_BATCH, "--parallelism.pipeline_parallel_microbatch_size #"},
    {GIR_FACT_INTERLEAVED, "--parallelism.pipeline_parallel_schedule Interleaved1F1B"},
    {GIR_FACT_CP, "--parallelism.context_parallel_degree #"},
    {GIR_FACT_EP, "--parallelism.expert_parallel_degree #"},
    {GIR_FACT_EXPERT_TP, "--parallelism.expert_tensor_parallel_degree #"},
    {GIR_FACT_FULL_RECOMPUTE, "--activation_checkpoint.mode full"},
    {GIR_FACT_LOCAL_BATCH, "--training.local_batch_size #"},
    {GIR_FACT_GLOBAL_BATCH, "--training.global_batch_size #"},
    {GIR_FACT_LENGTH, "--training.seq_len #"},
    {0},
};

const gir_launch_flag gir_trainer_flags[] = {
    {GIR_FACT_ZERO_2, "--fsdp true --fsdp_config '{\"reshard_after_forward\": false}'"},
    {GIR_FACT_ZERO_3, "--fsdp true"},
    {GIR_FACT_FULL_RECOMPUTE, "--gradient_checkpointing true"},
    {GIR_FACT_MICRO_BATCH, "--per_device_train_batch_size #"},
    {GIR_FACT_MICRO_BATCHES, "--gradient_accumulation_steps #"},
    {GIR_FACT_BF16, "--bf16 true"},
    {GIR_FACT_F16, "--fp16 true"},
    {0},
};
