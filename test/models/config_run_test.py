"""grun on a model's folder against transformers, on small models with random weights."""

import json
import tempfile
import unittest
from pathlib import Path

import harness
from published_configs import CONFIGS, LLAMA3_ROPE

np = harness.peer("numpy")
onnxruntime = harness.peer("onnxruntime")
safetensors = harness.peer("safetensors.numpy")
torch = harness.peer("torch")
transformers = harness.peer("transformers")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

BATCH, SEQ, VOCABULARY = 2, 11, 61
SMALL = {
    "hidden_size": 32,
    "n_embd": 32,
    "intermediate_size": 40,
    "ffn_dim": 40,
    "word_embed_proj_dim": 24,
    "num_hidden_layers": 2,
    "n_layer": 2,
    "num_attention_heads": 4,
    "n_head": 4,
    "num_key_value_heads": 2,
    "head_dim": 12,
    "sliding_window": 4,
    "sliding_window_pattern": 2,
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 24,
    "torch_dtype": "float32",
}


def small(name, **changes):
    keys = {key: SMALL.get(key, value) for key, value in CONFIGS[name].items()}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
    return keys | {"vocab_size": VOCABULARY} | tokens | changes


def headed(name, architecture, **changes):
    return small(name, architectures=[architecture], **changes)


LLAMA = "Llama 3.1 8B"
VARIANTS = [
    small(LLAMA, rope_scaling=LLAMA3_ROPE | {"original_max_position_embeddings": 64}),
    small(
        LLAMA, rope_scaling={"type": "linear", "factor": 4.0}, attention_bias=True, mlp_bias=True
    ),
    small(
        "Qwen3 4B",
        rope_scaling={"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048},
    ),
    small("Qwen2.5 0.5B", use_sliding_window=True, max_window_layers=1, hidden_act="relu2"),
    small("Qwen3 30B A3B", mlp_only_layers=[0], hidden_act="quick_gelu"),
    small("Gemma 2 9B", attn_logit_softcapping=0.1, final_logit_softcapping=0.5),
    small("Gemma 3 1B", rope_scaling={"rope_type": "linear", "factor": 8.0}),
    small(
        "GPT-2 XL",
        scale_attn_by_inverse_layer_idx=True,
        n_inner=24,
        activation_function="gelu_fast",
    ),
    small("OPT 1.3B", enable_bias=False, layer_norm_elementwise_affine=False),
    headed(LLAMA, "LlamaForSequenceClassification", num_labels=3),
    headed("Qwen3 4B", "Qwen3Model"),
    headed(
        "Mistral 7B",
        "MinistralForCausalLM",
        model_type="ministral",
        head_dim=12,
        layer_types=["full_attention", "sliding_attention"],
    ),
    headed("GPT-2 XL", "GPT2ForTokenClassification"),
    headed("OPT 350M", "OPTForQuestionAnswering"),
    *(
        headed("BERT large", f"Bert{head}")
        for head in [
            "Model",
            "ForPreTraining",
            "ForSequenceClassification",
            "ForTokenClassification",
        ]
    ),
]


class ConfigRunTest(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        torch.manual_seed(0)
        self.ids = torch.randint(1, VOCABULARY, (BATCH, SEQ))

    def save(self, keys, **options):
        """Gives the model, and leaves it in a new self.folder."""
        settings = transformers.AutoConfig.for_model(**json.loads(json.dumps(keys)))
        model_class = getattr(transformers, keys["architectures"][0])
        model = model_class._from_config(settings, attn_implementation="eager").eval()
        for parameter in model.parameters():
            parameter.data.normal_(0, 0.3)
        self.folder = Path(tempfile.mkdtemp(dir=self.scratch))
        model.save_pretrained(self.folder, **options)
        return model

    def run_graph(self, path, inputs):
        out = Path(tempfile.mkdtemp(dir=self.scratch))
        for name, value in inputs.items():
            np.save(self.scratch / f"{name}.npy", value)
        flags = [f"--input={name}={self.scratch / name}.npy" for name in inputs]
        done = harness.run("grun", path, *flags, "-o", out)
        self.assertEqual(done.stderr, "")
        return {file.stem: np.load(file) for file in out.iterdir()}

    def rewritten(self, *passes):
        path = self.scratch / f"{passes[0][1:]}.gir"
        harness.run("gopt", self.folder, *passes, "-o", path)
        return path

    def assert_same(self, ours, theirs):
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-3, atol=1e-4)

    def check_forward(self, model, **more):
        inputs = {"input_ids": self.ids, **more}
        if model.config.model_type == "bert":
            inputs["token_type_ids"] = self.ids % 2
        theirs = model(**inputs, use_cache=False)
        ours = self.run_graph(self.folder, inputs)
        self.assertEqual(set(ours), set(theirs))
        words = more.get("attention_mask", torch.ones(BATCH, SEQ)).bool()
        for name, value in theirs.items():
            kept = words if value.shape[:2] == words.shape else ...
            self.assert_same(ours[name][kept], value[kept])

    def test_both_spellings_of_each_config(self):
        for keys in [*map(small, CONFIGS), *VARIANTS]:
            with self.subTest(keys):
                model = self.save(keys)
                self.check_forward(model)
                size = harness.cost(self.folder)["total"]["params"]
                self.assertEqual(size, sum(p.numel() for p in model.parameters()))
                if "rope_theta" in keys:  # transformers saves rope_parameters instead.
                    (self.folder / "config.json").write_text(json.dumps(keys))
                    self.check_forward(model)

    def test_padding(self):
        mask = torch.ones_like(self.ids)
        mask[0, -3:] = self.ids[0, -3:] = 0
        for keys in small("BERT large"), small("Gemma 3 1B"), VARIANTS[9]:
            with self.subTest(keys):
                self.check_forward(self.save(keys), attention_mask=mask)

    def test_shards_of_another_dtype(self):
        model = self.save(small("Mixtral 8x7B", torch_dtype="bfloat16"), max_shard_size="20kB")
        self.assertTrue((self.folder / "model.safetensors.index.json").exists())
        (self.folder / "config.json").write_text(json.dumps(small("Mixtral 8x7B")))
        self.check_forward(model.float())

    def test_an_older_bart_has_its_table_in_the_decoder_and_no_bias(self):
        keys = {"model_type": "bart", "architectures": ["BartForConditionalGeneration"]}
        sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": VOCABULARY}
        model = self.save(keys | sizes)
        tensors = safetensors.load_file(self.folder / "model.safetensors")
        tensors["model.decoder.embed_tokens.weight"] = tensors.pop("model.shared.weight")
        del tensors["final_logits_bias"]
        safetensors.save_file(tensors, self.folder / "model.safetensors")
        inputs = {"input_ids": self.ids, "decoder_input_ids": self.ids}
        self.assert_same(self.run_graph(self.folder, inputs)["logits"], model(**inputs).logits)

    def test_windows_sinks_and_chunks_spelled_out_and_as_onnx(self):
        experts = {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 8}
        chunks = experts | {"attention_chunk_size": 4, "intermediate_size_mlp": 8}
        for keys in (
            small("Mistral 7B"),
            headed("Mistral 7B", "GptOssForCausalLM", model_type="gpt_oss", **experts),
            headed(LLAMA, "Llama4ForCausalLM", model_type="llama4_text", **chunks),
        ):
            with self.subTest(keys["model_type"]):
                logits = self.save(keys)(self.ids).logits
                inputs = {"input_ids": self.ids.numpy()}
                eager = self.run_graph(self.rewritten("-eager-attention"), inputs)
                self.assert_same(eager["logits"], logits)
                for opset in 17, 23:
                    path = self.scratch / "model.onnx"
                    harness.run("gopt", self.folder, f"--opset={opset}", "-o", path)
                    self.assert_same(
                        onnxruntime.InferenceSession(path).run(None, inputs)[0], logits
                    )

    def test_cross_entropy_and_its_gradients(self):
        labels = self.ids.clone()
        labels[1, :4] = -100
        model = self.save(small("Qwen1.5 MoE A2.7B"))
        loss = model(self.ids, labels=labels).loss
        loss.backward()
        step = self.rewritten("-cross-entropy", "-grad")
        ours = self.run_graph(step, {"input_ids": self.ids, "labels": labels})
        self.assert_same(ours["loss"], loss)
        for name, parameter in model.named_parameters():
            self.assert_same(ours[f"{name}.grad"], parameter.grad)

    def test_a_checkpoint_that_does_not_fit_is_refused_only_when_run(self):
        self.save(small(LLAMA))
        (self.folder / "config.json").write_text(json.dumps(small(LLAMA, intermediate_size=48)))
        harness.run("gcost", self.folder)
        done = harness.run(
            "grun", self.folder, "--seed=1", "--dim=batch=1", "--dim=seq=2", status=1
        )
        self.assertIn("is f32[40,32], but the config asks for f32[48,32]", done.stderr)


if __name__ == "__main__":
    unittest.main()
