"""gcost --serve against queueing theory, arithmetic, and the steps of gcost's own graphs."""

import itertools
import json
import tempfile
import unittest
from pathlib import Path

import harness

LLAMA = harness.ROOT / "docs/examples/llama3-8b.json"
SERVERS = ("vllm", "sglang", "trtllm")
NO_OVERHEADS = "--overheads step=0us,sequence=0us,kernel=0us,launch=0us,request=0us,wait=0"
# Of Llama 3 8B: keys and values, 32 layers, 8 heads of 128, in bf16.
TOKEN_BYTES = 2 * 32 * 8 * 128 * 2
SIZES = {
    "dtype": "bfloat16",
    "num_hidden_layers": 4,
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "intermediate_size": 8192,
    "vocab_size": 32000,
    "max_position_embeddings": 65536,
}
EXPERTS = {"num_experts_per_tok": 6, "moe_intermediate_size": 768}
MODELS = {
    "experts": {"model_type": "qwen3_moe", "num_key_value_heads": 4, "num_experts": 64, **EXPERTS},
    "window": {"model_type": "mistral", "num_key_value_heads": 4, "sliding_window": 512},
    "latent": {
        "model_type": "deepseek_v3",
        "num_key_value_heads": 16,
        "first_k_dense_replace": 1,
        "n_routed_experts": 64,
        **EXPERTS,
    },
    "recurrent": {
        "model_type": "qwen3_next",
        "num_key_value_heads": 2,
        "num_experts": 64,
        **EXPERTS,
    },
}
FOLDER = tempfile.TemporaryDirectory()
unittest.addModuleCleanup(FOLDER.cleanup)


def config(name, **more):
    path = Path(FOLDER.name) / "config.json"
    path.write_text(json.dumps({**SIZES, **MODELS[name], **more}))
    return path


def cost(flags, model=LLAMA):
    return harness.cost(model, *flags.split())


def serve(flags, model=LLAMA, tokens=(1000, 200)):
    lengths = f"--input-tokens {tokens[0]} --output-tokens {tokens[1]}"
    return cost(f"--serve {lengths} {flags}", model)["serving"]


class Case(unittest.TestCase):
    def assert_near(self, got, want, tolerance):
        self.assertAlmostEqual(got / want, 1, delta=tolerance, msg=f"{got} is not {want}")


class Laws(Case):
    def test_littles_law_in_a_closed_loop(self):
        loads = ["--users 1", "--users 48", "--users 300 --memory-share 0.4"]
        loads += ["--users 64 --mesh dp=2,pp=2", "--users 32 --draft-tokens 3"]
        for server, load in itertools.product(SERVERS, loads):
            with self.subTest(server=server, load=load):
                s = serve(f"--framework {server} {load} --requests 6000")
                self.assert_near(s["requests_per_second"] * s["request_us"] / 1e6, s["users"], 0.03)
                self.assert_near(s["ttft_us"] + 199 * s["tpot_us"], s["request_us"], 0.02)

    def test_littles_law_under_a_rate(self):
        for server, rate in itertools.product(SERVERS, (0.5, 15)):
            with self.subTest(server=server, rate=rate):
                s = serve(f"--framework {server} --rate {rate} --requests 10000")
                self.assert_near(s["requests_per_second"], rate, 0.03)
                self.assert_near(rate * s["request_us"] / 1e6, s["open_requests"], 0.03)
                self.assertEqual(s["limited_by"], "load")

    def test_one_user_is_a_prefill_and_then_decoding(self):
        """The server resizes the kernels of one graph. These steps have graphs of their own."""
        cases = [(None, "vllm", ""), (None, "trtllm", "--mesh tp=2 --weights fp8")]
        cases += [(name, "sglang", "") for name in MODELS] + [
            ("experts", "vllm", "--mesh tp=4,ep=4")
        ]
        for name, server, flags in cases:
            with self.subTest(name=name, flags=flags):
                model, flags = config(name) if name else LLAMA, f"--framework {server} {flags}"
                s = serve(f"{flags} --users 1 --output-spread 0 {NO_OVERHEADS}", model, (4096, 512))
                prefill = cost(f"{flags} --step prefill --dim batch=1,seq=4096", model)["total"]
                decode = cost(f"{flags} --step decode --dim batch=1,seq=4352", model)["total"]
                self.assert_near(s["ttft_us"], prefill["time_us"], 0.06)
                self.assert_near(s["tpot_us"], decode["time_us"], 0.06)

    def test_one_batch_of_one_is_one_request(self):
        s = serve(f"--users 1 --output-spread 0 {NO_OVERHEADS}")
        batch = cost(f"--framework vllm --new-tokens 200 --dim batch=1,seq=1000 {NO_OVERHEADS}")
        self.assert_near(batch["total"]["time_us"], s["request_us"], 1e-9)

    def test_fusion_keeps_the_products_and_saves_kernels(self):
        eager, fused = (
            cost(f"--framework {name} --step prefill --dim batch=2,seq=512")["total"]
            for name in ("pytorch", "vllm")
        )
        self.assertEqual(fused["matmul_flops"], eager["matmul_flops"])
        # Two norms, four products, a rotation, attention and an activation.
        self.assertTrue(32 * 9 <= fused["kernels"] < eager["kernels"] / 3)

    def test_rounds_of_sinkhorn_are_one_kernel(self):
        flags = "--framework vllm --step decode --dim batch=1,seq=512"
        few, many = (
            cost(
                flags,
                config(
                    "experts", model_type="deepseek_v4", num_key_value_heads=1, hc_sinkhorn_iters=n
                ),
            )["total"]["kernels"]
            for n in (2, 20)
        )
        self.assertEqual(many, few)


class Cache(Case):
    def test_the_share_of_memory_sets_the_users(self):
        report = cost(
            "--serve --input-tokens 3000 --output-tokens 1000 --users 4 --memory-share 0.8"
        )
        s, weights = report["serving"], 8.03e9 * 2
        beside = 0.8 * report["device_bytes"] - weights - s["kv_cache_bytes"]
        self.assertTrue(2**30 < beside < 4 * 2**30, beside)
        self.assert_near(s["max_users"], s["kv_cache_bytes"] / TOKEN_BYTES / 4000, 0.015)
        narrow = serve("--users 4 --memory-share 0.8 --kv-cache fp8", tokens=(3000, 1000))
        self.assert_near(narrow["max_users"], 2 * s["max_users"], 0.015)

    def test_a_window_and_a_latent_take_their_own_sizes(self):
        for name, request_bytes in ("window", 512 * 2 * 4 * 128), ("latent", 4000 * 576):
            s = serve("--users 1", config(name), (3000, 1000))
            self.assert_near(s["max_users"], s["kv_cache_bytes"] / (4 * 2 * request_bytes), 0.01)

    def test_a_latent_cache_is_not_gathered_when_tokens_are_exchanged(self):
        flags = "--framework vllm --step decode --mesh dp=2,tp=4,ep=8 --dim batch=64,seq="
        short, long = (cost(f"{flags}{n}", config("latent"))["total"] for n in (100, 10000))
        self.assert_near(long["comm_us"], short["comm_us"], 1e-6)
        copied, exchanged = (
            serve(f"--users 8 --mesh dp=2,tp=4,ep={ep}", config("latent")) for ep in (4, 8)
        )
        self.assert_near(exchanged["max_users"], copied["max_users"], 0.05)

    def test_an_indexer_spares_the_reading_of_a_long_cache(self):
        dense, indexed = (
            serve("--users 32", config("latent", model_type=name), (60000, 20000))["tpot_us"]
            for name in ("deepseek_v3", "deepseek_v32")
        )
        self.assertLess(indexed, 0.7 * dense)

    def test_a_full_cache_queues_and_preempts(self):
        flags, tokens = "--users 200 --memory-share 0.4", (200, 2000)
        eager, careful = (
            serve(f"{flags} --framework {s}", tokens=tokens) for s in ("vllm", "trtllm")
        )
        self.assertEqual([eager["limited_by"], careful["limited_by"]], ["cache", "cache"])
        self.assertGreater(eager["preemptions_per_request"], 0.1)
        self.assertEqual(careful["preemptions_per_request"], 0)
        self.assert_near(careful["running_requests"], careful["max_users"], 0.03)
        self.assertGreater(eager["running_requests"], 1.3 * eager["max_users"])

    def test_a_model_that_is_too_large_does_not_fit(self):
        report = cost("--serve --input-tokens 100 --output-tokens 10 --device t4 --dtype f16")
        self.assertEqual((report["total"]["fits"], report["serving"]["max_users"]), (False, 0))

    def test_a_shared_prefix_is_computed_and_held_once(self):
        flags = f"--users 1 {NO_OVERHEADS}"
        whole, shared = (
            serve(flags + f, tokens=(8000, 100)) for f in ("", " --shared-prefix 6000")
        )
        self.assertTrue(0.25 < shared["ttft_us"] / whole["ttft_us"] < 0.35)
        self.assert_near(shared["max_users"] / whole["max_users"], 8100 / 2100, 0.03)
        self.assert_near(shared["tpot_us"], whole["tpot_us"], 1e-6)


class Load(Case):
    def test_a_draft_pays_as_far_as_it_is_kept(self):
        plain, *drafts = (
            serve(f"--users 1 {flags}", tokens=(100, 2001))["tpot_us"]
            for flags in ["", *(f"--draft-tokens 3 --acceptance {a}" for a in (0, 0.5, 1))]
        )
        self.assertTrue(plain < drafts[0] < 1.5 * plain)
        self.assert_near(drafts[0] / drafts[1], 1 + 0.5 + 0.25 + 0.125, 0.01)
        self.assert_near(drafts[0] / drafts[2], 4, 0.01)

    def test_separate_replicas_add_up(self):
        one, four = serve("--users 8 --price 2"), serve("--users 32 --mesh dp=4 --price 2")
        self.assert_near(four["tokens_per_second"], 4 * one["tokens_per_second"], 1e-9)
        dollars = 4 * 2 / 3600 * 1e6 / four["tokens_per_second"]
        self.assert_near(four["usd_per_million_tokens"], dollars, 1e-9)

    def test_too_high_a_rate_is_named(self):
        s = serve("--rate 200", tokens=(4000, 4))
        self.assertEqual((s["limited_by"], s["keeps_up"]), ("steps", False))
        self.assertLess(s["requests_per_second"], 20)

    def test_a_rate_is_kept_up_with_as_far_as_a_closed_loop_goes(self):
        for tokens, flags in ((1000, 200), ""), ((20, 400), "--device b200"):
            with self.subTest(tokens=tokens):
                most = serve(f"--users 2000 {flags}", tokens=tokens)["requests_per_second"]
                below, above = (
                    serve(f"--rate {share * most} {flags}", tokens=tokens) for share in (0.9, 1.1)
                )
                self.assertEqual((below["keeps_up"], above["keeps_up"]), (True, False))
                self.assert_near(below["requests_per_second"], 0.9 * most, 0.04)

    def test_a_server_that_falls_behind_keeps_no_budget(self):
        flags = "--serve --input-tokens 1000 --output-tokens 200 --rate 100 --budget tpot=1s"
        done = harness.run("gcost", LLAMA, *flags.split(), status=1)
        self.assertIn("It falls behind", done.stdout)

    def test_users_whose_prompts_fill_the_steps_are_limited_by_those(self):
        self.assertEqual(serve("--users 40", tokens=(8000, 10))["limited_by"], "steps")

    def test_an_idle_server_reads_a_request_at_once(self):
        for server in SERVERS:
            with self.subTest(server=server):
                alone, rare = (
                    serve(f"--framework {server} {load}") for load in ("--users 1", "--rate 0.001")
                )
                self.assert_near(rare["ttft_us"], alone["ttft_us"], 0.02)

    def test_the_wait_of_a_busy_server_is_listed(self):
        flags = "--serve --input-tokens 100 --output-tokens 100 --users 8 --framework sglang"
        self.assertIn("--overheads wait=0", " ".join(cost(flags)["assumptions"]))

    def test_a_ranking_says_that_it_has_one_price(self):
        flags = "--serve --input-tokens 100 --output-tokens 100 --users 8 --price 2 --device"
        for devices in "l4", "l4,h100":
            assumed = " ".join(cost(f"{flags} {devices}")["assumptions"])
            self.assertEqual("the same price" in assumed, "," in devices)


class Commands(Case):
    def test_the_length_is_one_that_the_server_starts_with(self):
        model = config("window", max_position_embeddings=4096)
        for tokens, length in ((1000, 200), 1220), ((3072, 1024), 4096):
            command = serve("--users 1", model, tokens)["command"]
            self.assertIn(f"--max-model-len {length} ", command)

    def test_the_share_gives_the_cache_that_a_limit_on_memory_left(self):
        for server in SERVERS:
            limited = serve(f"--users 1 --framework {server} --memory 40GiB")
            share = limited["command"].split()[-1]
            whole = serve(f"--users 1 --framework {server} --memory-share {share}")
            self.assert_near(whole["kv_cache_bytes"], limited["kv_cache_bytes"], 0.01)

    def test_tensorrt_llm_is_told_to_cut_long_prompts(self):
        for prompt in 8192, 8193:
            command = serve("--users 1 --framework trtllm", config("window"), (prompt, 9))[
                "command"
            ]
            self.assertEqual("--enable_chunked_prefill" in command, prompt > 8192)

    def test_sglang_divides_its_chunks_among_the_replicas(self):
        s = serve("--users 8 --framework sglang --mesh dp=4,ep=4", config("latent"))
        self.assertIn(f"--chunked-prefill-size {4 * 8192} ", s["command"])
        self.assertIn("--moe-a2a-backend deepep", s["command"])

    def test_vllm_is_told_to_run_many_sequences(self):
        for users in 100, 600:
            command = serve(f"--users {users} --device a100", tokens=(100, 200))["command"]
            self.assertEqual("--max-num-seqs 1024" in command, users > 256)


class Search(Case):
    BUDGET = "--budget ttft=400ms,tpot=12ms"

    def test_the_most_users_are_those_that_enumeration_finds(self):
        loads = ",".join(map(str, range(1, 100)))
        rows = cost(f"--serve --input-tokens 1000 --output-tokens 200 --sweep users={loads}")[
            "sweep"
        ]
        kept = [
            r["value"]
            for r in rows
            if r["serving"]["ttft_us"] <= 4e5 and r["serving"]["tpot_us"] <= 12e3
        ]
        self.assertTrue(4 < max(kept) < 99)
        self.assertEqual(serve(f"--max users {self.BUDGET}")["users"], max(kept))

    def test_the_best_mesh_is_the_one_that_enumeration_finds(self):
        model = config("experts", num_hidden_layers=24)
        for load in self.BUDGET, "--users 24":
            rates = {}
            for dp, tp, pp, ep in itertools.product((1, 2, 4), repeat=4):
                mesh = f"dp={dp},tp={tp},pp={pp}" + (f",ep={ep}" if ep > 1 else "")
                if dp * tp * pp == 4 and ep in (1, tp, dp * tp):
                    rates[mesh] = serve(f"--mesh {mesh} {load}", model)["tokens_per_second"]
            best = serve(f"--plan 4 {load}", model)
            self.assertEqual(best["tokens_per_second"], max(rates.values()))
            self.assertEqual(best["tokens_per_second"], rates[best["mesh"]])

    def test_the_best_gpu_is_the_one_that_carries_most(self):
        users = {gpu: serve(f"--device {gpu} {self.BUDGET}")["users"] for gpu in ("h100", "b200")}
        self.assertEqual(
            serve(f"--device t4,h100,b200 {self.BUDGET}")["users"], max(users.values())
        )

    def test_a_budget_that_nobody_keeps_fails(self):
        flags = "--serve --input-tokens 1000 --output-tokens 200 --budget tpot=1ms"
        done = harness.run("gcost", LLAMA, *flags.split(), status=1)
        self.assertIn("The budget cannot be met even for one user", done.stdout)

    def test_the_plans_for_one_step_can_be_run_as_printed(self):
        flags = "--step decode --dim batch=64,seq=4096"
        plans = cost(f"{flags} --plan 4")["search"]["plans"]
        self.assertGreater(len(plans), 3)
        for plan in plans:
            self.assert_near(
                cost(f"{flags} {plan['flags']}")["total"]["time_us"], plan["time_us"], 1e-9
            )

    def test_the_largest_batch_keeps_the_budget(self):
        flags = "--framework vllm --step decode --dim seq=2048"
        best = cost(f"{flags} --max batch --budget tpot=10ms")["max"]["value"]
        at, over = (cost(f"{flags},batch={n}")["total"]["time_us"] for n in (best, best + 1))
        self.assertTrue(at <= 1e4 < over)


class Refusals(Case):
    def refuse(self, flags, words, model=LLAMA):
        self.assertIn(words, harness.run("gcost", model, *flags.split(), status=2).stderr)

    def test_meshes_that_a_server_refuses(self):
        load = "--serve --input-tokens 10 --output-tokens 10 --users 8"
        self.refuse(
            f"{load} --mesh tp=3", "vLLM refuses tp=3, which does not divide the 32 attention"
        )
        self.refuse(f"{load} --mesh tp=2,ep=2", "no experts")
        self.refuse(f"{load} --mesh tp=4,ep=2", "give ep=4", config("experts"))
        self.refuse(f"{load} --mesh dp=3,ep=3", "does not divide the 64 experts", config("experts"))
        blocks = {"quant_method": "fp8", "weight_block_size": [128, 128]}
        model = config("experts", quantization_config=blocks)
        self.refuse(f"{load} --mesh tp=4", "would cut the blocks of 128 among the 768", model)
        self.assertIn(
            "--enable-expert-parallel", serve("--users 8 --mesh tp=4,ep=4", model)["command"]
        )

    def test_loads_that_make_no_sense(self):
        lengths = "--serve --input-tokens 10 --output-tokens 10"
        self.refuse("--users 4", "--users needs --serve")
        self.refuse("--serve --users 4", "needs --input-tokens")
        self.refuse(f"{lengths} --users 4 --rate 2", "only one of")
        self.refuse(f"{lengths} --shared-prefix 10", "must be below")
        self.refuse(f"{lengths} --dim batch=4", "use --users")
        self.refuse(f"{lengths} --framework pytorch", "vllm, sglang or trtllm")
        self.refuse(f"{lengths} --csv -", "shows one step")
        self.refuse("--plan 4 --new-tokens 8", "compares one step")
        self.refuse("--framework vllm --train", "does not train")


if __name__ == "__main__":
    unittest.main()
