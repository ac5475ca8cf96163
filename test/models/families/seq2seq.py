"""An encoder, and a decoder that attends to it."""

import harness

from families import Case, heads

torch = harness.peer("torch")


def two_texts(config, ids):
    if config.architectures[0].endswith("Classification"):
        ids[:, -3] = config.eos_token_id
    if config.architectures[0].endswith(("Classification", "EncoderModel", "Answering")):
        return {"input_ids": ids}
    return {"input_ids": ids, "decoder_input_ids": ids.flip(1)}


def speech(config, ids):
    sound = {"input_features": torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions)}
    is_classifier = config.architectures[0].endswith("Classification")
    return sound if is_classifier else sound | {"decoder_input_ids": ids}


GENERATOR = "ForConditionalGeneration"
TASKS = "ForSequenceClassification", "ForQuestionAnswering"
HALVES = {
    "encoder_layers": [2, 1],
    "decoder_layers": [2, 3],
    "encoder_attention_heads": [4, 2],
    "decoder_attention_heads": [2, 4],
    "encoder_ffn_dim": [40, 24],
    "decoder_ffn_dim": [24, 56],
    "activation_function": ["gelu", "relu"],
    "scale_embedding": [False, True],
    "decoder_start_token_id": [2],
}
T5 = {
    "d_ff": [40, 24],
    "num_decoder_layers": [2, None, 3],
    "feed_forward_proj": ["relu", "gated-gelu", "gated-silu"],
    "relative_attention_num_buckets": [8, 32],
    "relative_attention_max_distance": [9, 128],
    "tie_word_embeddings": [True, False],
    "decoder_start_token_id": [0],
}
WHISPER = {
    "num_mel_bins": [8, 5],
    "max_source_positions": [7, 10],
    "max_target_positions": [16, 20],
}

CASES = [
    Case(
        "t5",
        "T5" + GENERATOR,
        T5 | heads("T5", GENERATOR, "Model", "EncoderModel", "ForTokenClassification", *TASKS),
        inputs=two_texts,
    ),
    Case(
        "bart",
        "Bart" + GENERATOR,
        HALVES | heads("Bart", GENERATOR, "Model", *TASKS),
        inputs=two_texts,
    ),
    Case(
        "whisper",
        "Whisper" + GENERATOR,
        HALVES | WHISPER | heads("Whisper", GENERATOR, "Model", "ForAudioClassification"),
        inputs=speech,
    ),
]
