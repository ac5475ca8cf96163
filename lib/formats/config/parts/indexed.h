/* Attention to the keys that an indexer picks, and to pooled groups of tokens. */
#ifndef GIR_FORMATS_CONFIG_PARTS_INDEXED_H
#define GIR_FORMATS_CONFIG_PARTS_INDEXED_H

#include "formats/config/parts/attention.h"

#define GIR_INDEXED_ATTENTION "indexed_attention"
#define GIR_COMPRESSED_SPARSE "compressed_sparse_attention"
#define GIR_HEAVILY_COMPRESSED "heavily_compressed_attention"

/* indexers.c. All read index_n_heads and index_head_dim.
 *
 * Latent attention with DeepSeek's lightning indexer picks index_topk tokens or, under index_kpool,
 * groups of so many; index_kpool_always_select_tail adds the unfinished group. index_rope_style is
 * the indexer's own. A layer whose indexer_types is "shared" takes the picks of the last one that
 * made any; index_topk_pattern, or index_topk_freq and index_skip_topk_offset, say the same.
 *
 * MiniMax's picks index_topk_blocks of index_block_size tokens for each key head, of which
 * index_local_blocks are the latest. Qwen's picks index_topk tokens, by means of index_kpool. */
extern const gir_part gir_part_indexed_latent_attention, gir_part_block_indexed_attention,
    gir_part_pooled_indexed_attention;
/* compressed.c: DeepSeek V4's. */
extern const gir_part gir_part_compressed_attention;

/* The first position of each run of `size` tokens. */
gir_value gir_group_starts(gir_tower *t, int64_t size);
/* From [batch, seq, features] to [batch, groups, size, features], where each group may also begin
 * with the `size` tokens before it. Places outside the text repeat its nearest token. */
gir_value gir_group_tokens(gir_tower *t, gir_value x, int64_t size, bool overlaps);
/* The sum over each group of its values, weighted by the softmax of its gates. */
gir_value gir_pool_groups(gir_tower *t, gir_value values, gir_value gates);
/* [batch, count, dim] as one head. */
gir_value gir_as_one_head(gir_tower *t, gir_value x);

/* The `count` best keys, of which each stands for `group` tokens. There may be no weights. */
gir_value gir_pick_best(gir_tower *t, gir_value queries, gir_value keys, gir_value weights,
                        int64_t count, int64_t group);
/* No gradient passes through a choice. This freezes the params since the graph had that many
 * inputs. */
void gir_freeze_indexer(gir_tower *t, size_t inputs_before);

#endif
