"""Models in which every token sees all the others."""

from families import Case, heads

TEXT_HEADS = (
    "ForMaskedLM",
    "Model",
    "ForSequenceClassification",
    "ForTokenClassification",
    "ForQuestionAnswering",
)


def with_token_types(config, ids):
    return {"input_ids": ids} | ({"token_type_ids": ids % 2} if config.type_vocab_size else {})


def with_padding_id(_, ids):
    ids[0, 4] = 1
    return {"input_ids": ids}


def encoder(model_type, stem, keys, **more):
    return Case(model_type, stem + TEXT_HEADS[0], heads(stem, *TEXT_HEADS) | keys, **more)


def settle_deberta(keys, _):
    """The newer head reads the table of embeddings, and so needs its width."""
    if not keys["legacy"] or keys["embedding_size"] is None:
        del keys["embedding_size"]


ROBERTA = {"type_vocab_size": [1, 2], "pad_token_id": [1, 0]}
DEBERTA = {
    "relative_attention": [True, True, False],
    "pos_att_type": [["p2c", "c2p"], "c2p|p2c", ["c2p"], ["p2c"]],
    "position_buckets": [8, -1],
    "max_relative_positions": [10, -1, 6],
    "share_att_key": [True, False],
    "norm_rel_ebd": ["layer_norm", "none"],
    "position_biased_input": [False, True],
    "type_vocab_size": [0, 2],
    "conv_kernel_size": [3, 0],
    "conv_act": ["gelu", "tanh"],
    "embedding_size": [None, 16],
    "legacy": [True, False],
}
MODERNBERT = {
    "num_hidden_layers": [3, 4],
    "sliding_window": None,
    "local_attention": [6, 9, 128],
    "global_attn_every_n_layers": [2, 3],
    "local_rope_theta": [100.0, 1e4],
    "norm_bias": [False, True],
    "decoder_bias": [True, False],
    "classifier_bias": [False, True],
    "classifier_pooling": ["cls", "mean"],
    "classifier_activation": ["gelu", "silu"],
    "cls_token_id": [1],
    "sep_token_id": [2],
}

CASES = [
    Case("bert", "BertForMaskedLM", {"type_vocab_size": [2, 3]}, inputs=with_token_types),
    encoder("roberta", "Roberta", ROBERTA, inputs=with_padding_id),
    encoder("xlm-roberta", "XLMRoberta", ROBERTA, inputs=with_padding_id),
    encoder("distilbert", "DistilBert", {"hidden_dim": [40, 24], "activation": ["gelu", "relu"]}),
    encoder("mpnet", "MPNet", {"relative_attention_num_buckets": [32, 40]}, inputs=with_padding_id),
    encoder("deberta-v2", "DebertaV2", DEBERTA, settle=settle_deberta, inputs=with_token_types),
    encoder("modernbert", "ModernBert", MODERNBERT),
]
