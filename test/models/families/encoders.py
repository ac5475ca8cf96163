"""Models in which every token sees all the others."""

from families import Case


def with_token_types(_, ids):
    return {"input_ids": ids, "token_type_ids": ids % 2}


CASES = [Case("bert", "BertForMaskedLM", {"type_vocab_size": [2, 3]}, inputs=with_token_types)]
