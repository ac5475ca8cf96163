/* Every option of a cost, in the order of gcost --help. A row gives it a field in gir_options, a
 * parser, an error message, a line of help and a name in the C API.
 *
 *     OPTION(field, kind, name, argument, help, and any other members of gir_option_def)
 *
 * The argument of a choice lists its values, in the order of the enum that the field holds. */
// clang-format off
SECTION("")
OPTION(max, text, "max", "DIM", "Find the largest value of a dim, or users, that fits the memory and --budget.")
OPTION(sweep, sweep, "sweep", "DIM=A,B,...", "Print a row for each value of a dim.")

SECTION("The GPU")
OPTION(device, text, "device", "NAME", "A GPU (h100), a device file, or all; to measure, cpu or cuda[:N].")
OPTION(launch, choice, "launch", "eager|graph", "In a CUDA graph the host takes no time (eager).")
OPTION(tf32, flag, "tf32", NULL, "Let f32 matmuls use the tensor cores, as convolutions do.")
OPTION(no_tf32, flag, "no-tf32", NULL, "Keep f32 convolutions off the tensor cores too.")
OPTION(expandable_segments, flag, "expandable-segments", NULL, "As PyTorch's expandable_segments:True.")
OPTION(memory, size, "memory", "SIZE", "The most that the allocator may reserve: 23GiB.")
OPTION(network, rate, "network", "GB/S", "The speed of each GPU's network card.")
OPTION(gpus_per_node, number, "gpus-per-node", "N", "How many GPUs share fast links (8).", .most = 1 << 16)
OPTION(price, price, "price", "USD", "What one GPU costs for an hour.")

SECTION("The model")
OPTION(framework, choice, "framework", GIR_FRAMEWORK_NAMES, "Who runs it (pytorch).")
OPTION(dtype, choice, "dtype", "f16|bf16|f32|f64", "Compute in this type.")
OPTION(autocast, flag, "autocast", NULL, "As torch.autocast in bf16, over params in --dtype.")
OPTION(channels_last, flag, "channels-last", NULL, "Keep images and filters in torch.channels_last.")
OPTION(attention, choice, "attention", "fused|eager", "One kernel (the default in training), or its parts.")
OPTION(liger, flag, "liger", NULL, "Use Liger's norms, rotary embedding, gated activations and loss.")
OPTION(weights, choice, "weights", "float|int8|int4|fp8|nf4|nf4-double|nvfp4|mxfp4", "Quantize the linear layers, or with float do not.")
OPTION(kv_cache, choice, "kv-cache", "float|fp8|int8|nvfp4", "Store the KV cache in this type.")
OPTION(step, choice, "step", "forward|prefill|decode|generate", "Which step of a language model to cost (prefill); of a trace, its number.")
OPTION(new_tokens, number, "new-tokens", "N", "How many tokens --step generate makes after seq.", .most = 1 << 30)
OPTION(mask, choice, "mask", "none|padding", "The attention mask (padding, when a config is trained).")

SECTION("Training; the others here imply --train")
OPTION(train, flag, "train", NULL, "Cost a training step.")
OPTION(optimizer, choice, "optimizer", GIR_OPTIMIZER_NAMES, "Its state and its update (adamw).")
OPTION(loss, text, "loss", "NAME", "cross-entropy, fused-cross-entropy, sum, or an output to sum.", .trains = true)
OPTION(mixed_precision, flag, "mixed-precision", NULL, "Keep f32 master weights, and compute in --dtype (bf16).", .trains = true)
OPTION(matmul, choice, "matmul", GIR_RECIPE_NAMES, "The type in which linear layers and experts multiply.", .trains = true)
OPTION(offload_optimizer, flag, "offload-optimizer", NULL, "Keep its state on the host, and update there.", .trains = true)
OPTION(checkpoint, flag, "checkpoint", NULL, "Recompute each layer in the backward pass.", .trains = true)
OPTION(freeze, list, "freeze", "PATTERN", "Do not train the params that match. May be repeated.", .trains = true)
OPTION(lora, number, "lora", "RANK", "Train only low-rank adapters.", .most = 1 << 16, .trains = true)
OPTION(lora_targets, text, "lora-targets", "NAME,...", "Adapt these layers, or all-linear (queries and values).")

SECTION("Many GPUs; --zero, --interleave and --recompute imply --train")
OPTION(mesh, mesh, "mesh", "AXIS=N,...", "Spread the model over the axes dp, tp, pp, cp and ep.", .distributes = true)
OPTION(plan, number, "plan", "N", "Find the best ways to train, or to run a --step or --serve, on N devices.", .most = GIR_MAX_DEVICES, .distributes = true)
OPTION(zero, choice, "zero", "0|1|2|3", "Shard optimizer state (1), or use FSDP (2 and 3).", .trains = true, .distributes = true)
OPTION(shard_group, number, "shard-group", "N", "Shard within groups of N replicas only: hybrid sharding.", .most = GIR_MAX_DEVICES, .trains = true, .distributes = true)
OPTION(global_batch, number, "global-batch", "N", "The samples in a step, if the graph's own batch is fixed.", .most = INT32_MAX, .distributes = true)
OPTION(micro_batch, number, "micro-batch", "N", "Run N samples at a time, and accumulate the gradients.", .most = INT32_MAX, .distributes = true)
OPTION(sequence_parallel, flag, "sequence-parallel", NULL, "Split the norms and residuals over tp too.", .distributes = true)
OPTION(tp_overlap, choice, "tp-overlap", "off|on", "As Megatron-LM's --tp-comm-overlap (on with --matmul).", .trains = true, .distributes = true)
OPTION(context_parallel, choice, "context-parallel", GIR_CONTEXT_METHOD_NAMES, "How attention spans cp.", .distributes = true)
OPTION(interleave, number, "interleave", "N", "Give each pipeline stage N chunks of the model.", .most = GIR_MAX_DEVICES, .trains = true, .distributes = true)
OPTION(recompute, choice, "recompute", GIR_RECOMPUTE_NAMES, "What to compute again; full is --checkpoint.", .trains = true, .distributes = true)
OPTION(tokens, count, "tokens", "N", "Give the days that a run of so many tokens takes: 15T.", .trains = true, .distributes = true)

SECTION("Serving")
OPTION(serve, flag, "serve", NULL, "Simulate a server under load, by default vllm.")
OPTION(input_tokens, number, "input-tokens", "N", "The length of each prompt.", .most = GIR_MOST_TOKENS)
OPTION(output_tokens, number, "output-tokens", "N", "The mean length of each answer.", .most = GIR_MOST_TOKENS)
OPTION(users, number, "users", "N", "Keep N requests open (as many as fit, or as --budget allows).", .most = GIR_MOST_USERS)
OPTION(rate, frequency, "rate", "N", "Send N requests a second instead, at random.")
OPTION(requests, number, "requests", "N", "Measure the first N requests (20 for each user).", .most = 1 << 22)
OPTION(output_spread, share, "output-spread", "SHARE", "How far an answer's length may be from the mean (0.1).")
OPTION(shared_prefix, number, "shared-prefix", "N", "All prompts begin with the same N tokens, which are cached.", .most = GIR_MOST_TOKENS)
OPTION(draft_tokens, number, "draft-tokens", "N", "Decode speculatively, with drafts of N tokens.", .most = 64)
OPTION(acceptance, share, "acceptance", "SHARE", "The chance that a drafted token is kept (0.7).")
OPTION(step_tokens, number, "step-tokens", "N", "The most tokens in one step (8192).", .most = GIR_MOST_TOKENS)
OPTION(memory_share, share, "memory-share", "SHARE", "The server's share of the GPU's memory (0.9).")
OPTION(overheads, overheads, "overheads", "NAME=VALUE,...", "The server's own costs, such as step=1ms,request=20ms.")

SECTION("Measuring")
OPTION(measure, flag, "measure", NULL, "Time the framework's kernels on a real device, and predict the rest.")
OPTION(own_kernels, flag, "own-kernels", NULL, "Time every op, on gir's kernels where the framework has others.")
OPTION(cache, text, "cache", "FILE", "Keep measurements there, or with none nowhere.")
OPTION(threads, number, "threads", "N", "Measure the CPU with N threads.", .most = 1024)

SECTION("Reports")
OPTION(depth, number, "depth", "N", "List modules, N levels deep, instead of ops.", .most = 1024)
OPTION(budget, budget, "budget", "NAME=LIMIT,...", "Exit with 1 over a limit: memory=40GiB,time=25ms, or ttft=1s,tpot=50ms.")
// clang-format on

#undef SECTION
#undef OPTION
