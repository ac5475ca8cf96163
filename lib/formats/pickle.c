#include "formats/pickle.h"

#include "support/file.h"
#include "support/text.h"

typedef enum effect {
  UNKNOWN,
  RUNS_CODE,
  NOTHING,
  STOP,
  MARK,
  PUSH_OTHER,
  PUSH_CONSTANT,
  PUSH_UNSIGNED,
  PUSH_SIGNED,
  PUSH_LONG,
  PUSH_STRING,
  NEW_LIST,
  NEW_DICT,
  ADD_ITEMS,
  REMEMBER,
  RECALL
} effect;

enum { TO_MARK = -1 };

typedef struct opcode {
  effect effect;
  uint8_t width; /* Of the number that follows. */
  int items;     /* Taken from the stack; a constant's value. */
} opcode;

static const opcode opcodes[256] = {
    [0x80] = {NOTHING, 1},            /* PROTO */
    [0x95] = {NOTHING, 8},            /* FRAME */
    ['.'] = {STOP},                   /* STOP */
    ['('] = {MARK},                   /* MARK */
    ['N'] = {PUSH_OTHER},             /* NONE */
    ['G'] = {PUSH_OTHER, 8},          /* BINFLOAT */
    [0x88] = {PUSH_CONSTANT, 0, 1},   /* NEWTRUE */
    [0x89] = {PUSH_CONSTANT, 0, 0},   /* NEWFALSE */
    ['K'] = {PUSH_UNSIGNED, 1},       /* BININT1 */
    ['M'] = {PUSH_UNSIGNED, 2},       /* BININT2 */
    ['J'] = {PUSH_SIGNED, 4},         /* BININT */
    [0x8a] = {PUSH_LONG, 1},          /* LONG1 */
    [0x8b] = {PUSH_LONG, 4},          /* LONG4 */
    [0x8c] = {PUSH_STRING, 1},        /* SHORT_BINUNICODE */
    ['X'] = {PUSH_STRING, 4},         /* BINUNICODE */
    [0x8d] = {PUSH_STRING, 8},        /* BINUNICODE8 */
    ['U'] = {PUSH_STRING, 1},         /* SHORT_BINSTRING */
    ['T'] = {PUSH_STRING, 4},         /* BINSTRING */
    ['C'] = {PUSH_STRING, 1},         /* SHORT_BINBYTES */
    ['B'] = {PUSH_STRING, 4},         /* BINBYTES */
    [0x8e] = {PUSH_STRING, 8},        /* BINBYTES8 */
    [0x96] = {PUSH_STRING, 8},        /* BYTEARRAY8 */
    [']'] = {NEW_LIST},               /* EMPTY_LIST */
    [')'] = {NEW_LIST},               /* EMPTY_TUPLE */
    [0x8f] = {NEW_LIST},              /* EMPTY_SET */
    [0x85] = {NEW_LIST, 0, 1},        /* TUPLE1 */
    [0x86] = {NEW_LIST, 0, 2},        /* TUPLE2 */
    [0x87] = {NEW_LIST, 0, 3},        /* TUPLE3 */
    ['t'] = {NEW_LIST, 0, TO_MARK},   /* TUPLE */
    ['l'] = {NEW_LIST, 0, TO_MARK},   /* LIST */
    [0x91] = {NEW_LIST, 0, TO_MARK},  /* FROZENSET */
    ['}'] = {NEW_DICT},               /* EMPTY_DICT */
    ['d'] = {NEW_DICT, 0, TO_MARK},   /* DICT */
    ['a'] = {ADD_ITEMS, 0, 1},        /* APPEND */
    ['s'] = {ADD_ITEMS, 0, 2},        /* SETITEM */
    ['e'] = {ADD_ITEMS, 0, TO_MARK},  /* APPENDS */
    ['u'] = {ADD_ITEMS, 0, TO_MARK},  /* SETITEMS */
    [0x90] = {ADD_ITEMS, 0, TO_MARK}, /* ADDITEMS */
    [0x94] = {REMEMBER},              /* MEMOIZE */
    ['q'] = {REMEMBER, 1},            /* BINPUT */
    ['r'] = {REMEMBER, 4},            /* LONG_BINPUT */
    ['h'] = {RECALL, 1},              /* BINGET */
    ['j'] = {RECALL, 4},              /* LONG_BINGET */
    ['c'] = {RUNS_CODE},              /* GLOBAL */
    [0x93] = {RUNS_CODE},             /* STACK_GLOBAL */
    ['R'] = {RUNS_CODE},              /* REDUCE */
    ['b'] = {RUNS_CODE},              /* BUILD */
    ['i'] = {RUNS_CODE},              /* INST */
    ['o'] = {RUNS_CODE},              /* OBJ */
    [0x81] = {RUNS_CODE},             /* NEWOBJ */
    [0x92] = {RUNS_CODE},             /* NEWOBJ_EX */
    [0x82] = {RUNS_CODE},             /* EXT1 */
    [0x83] = {RUNS_CODE},             /* EXT2 */
    [0x84] = {RUNS_CODE},             /* EXT4 */
    ['P'] = {RUNS_CODE},              /* PERSID */
    ['Q'] = {RUNS_CODE},              /* BINPERSID */
};

typedef struct machine {
  gir_stream *stream;
  size_t position;
  gir_arena *arena;
  GIR_VEC(gir_pickled *) stack, memo;
  GIR_VEC(size_t) marks;
  size_t value_bytes; /* In the arena. */
  bool is_cut_off, is_out_of_memory;
} machine;

static bool check_memory(machine *m, bool succeeded) {
  m->is_out_of_memory |= !succeeded;
  return succeeded;
}

/* A plain file bounds the memory by its own size, but a small packed one could fill any machine. */
static bool is_past_limit(const machine *m) {
  size_t references = m->stack.count + m->memo.count + m->marks.count;
  return m->stream->unpacker && m->value_bytes + references * sizeof(void *) > GIR_MAX_STREAM_BYTES;
}

/* Valid until the next call. */
static const unsigned char *take(machine *m, uint64_t size) {
  for (; m->stream->window.size - m->position < size; m->position = 0) {
    m->is_cut_off = m->stream->has_ended;
    if (m->is_cut_off)
      return NULL;
    gir_stream_slide(m->stream, m->position);
  }
  m->position += size;
  return (const unsigned char *)m->stream->window.data + m->position - size;
}

static uint64_t number_in(const unsigned char *bytes, size_t size, bool is_signed) {
  bool is_extended = is_signed && size > 0 && size < sizeof(uint64_t) && bytes[size - 1] >> 7;
  return gir_little_endian(bytes, size) | (is_extended ? UINT64_MAX << 8 * size : 0);
}

static bool push(machine *m, gir_pickled value) {
  gir_pickled *copy = gir_arena_copy(m->arena, &value, sizeof value);
  m->value_bytes += sizeof value;
  return check_memory(m, copy && GIR_VEC_PUSH(&m->stack, copy));
}

static bool push_integer(machine *m, uint64_t bits) {
  return push(m, (gir_pickled){GIR_PICKLED_INTEGER, .integer = (int64_t)bits});
}

static bool push_bytes(machine *m, effect what, uint64_t size) {
  const unsigned char *bytes = take(m, size);
  if (!bytes)
    return false;
  if (what == PUSH_STRING) {
    const char *copy = gir_arena_string(m->arena, (gir_text){(const char *)bytes, size});
    m->value_bytes += size;
    return check_memory(m, copy) &&
           push(m, (gir_pickled){GIR_PICKLED_STRING, (uint32_t)size, .string = copy});
  }
  /* An address past 2^63 takes a ninth byte for its sign. */
  bool fits = size <= 8 || (size == 9 && bytes[8] == 0);
  return fits ? push_integer(m, number_in(bytes, size, true)) : push(m, (gir_pickled){0});
}

/* Room grows in powers of two, so the count tells how much there is. */
static size_t room_for(size_t count) {
  return count <= 1 ? count : (size_t)2 << (63 - __builtin_clzll(count - 1));
}

/* Moves the stack's items from `first` on into the container. */
static bool add_items(machine *m, gir_pickled *container, size_t first) {
  size_t added = m->stack.count - first, count = container->count + added;
  bool is_dict = container->kind == GIR_PICKLED_DICT;
  if ((!is_dict && container->kind != GIR_PICKLED_LIST) || (is_dict && added % 2) ||
      count > UINT32_MAX)
    return false;
  if (added > 0 && (!container->items || count > room_for(container->count))) {
    gir_pickled **items = GIR_ARENA_NEW(m->arena, gir_pickled *, room_for(count));
    if (!check_memory(m, items))
      return false;
    m->value_bytes += room_for(count) * sizeof *items;
    for (size_t i = 0; container->items && i < container->count; i++)
      items[i] = container->items[i];
    container->items = items;
  }
  for (size_t i = 0; i < added; i++)
    container->items[container->count++] = m->stack.items[first + i];
  m->stack.count = first;
  return true;
}

static bool collect(machine *m, opcode op) {
  if (!check_memory(m, GIR_VEC_RESERVE(&m->stack, m->stack.count + 1) && m->stack.items))
    return false;
  size_t floor = m->marks.count ? m->marks.items[m->marks.count - 1] : 0;
  if (op.items == TO_MARK ? m->marks.count == 0 : m->stack.count < floor + (size_t)op.items)
    return false;
  size_t first = op.items == TO_MARK ? floor : m->stack.count - (size_t)op.items;
  m->marks.count -= op.items == TO_MARK;
  if (op.effect == ADD_ITEMS)
    return first > 0 && add_items(m, m->stack.items[first - 1], first);
  gir_pickled container = {op.effect == NEW_DICT ? GIR_PICKLED_DICT : GIR_PICKLED_LIST};
  return add_items(m, &container, first) && push(m, container);
}

/* Writers number the memo in order, from 0 or 1. */
static bool remember(machine *m, uint64_t index) {
  if (m->stack.count == 0 || index > m->memo.count + 1 ||
      !check_memory(m, GIR_VEC_EXTEND(&m->memo, index + 1)))
    return false;
  m->memo.items[index] = m->stack.items[m->stack.count - 1];
  return true;
}

static bool execute(machine *m, opcode op) {
  const unsigned char *bytes = take(m, op.width);
  if (!bytes)
    return false;
  uint64_t number = number_in(bytes, op.width, op.effect == PUSH_SIGNED);
  switch (op.effect) {
  case NOTHING:
    return true;
  case MARK:
    return check_memory(m, GIR_VEC_PUSH(&m->marks, m->stack.count));
  case PUSH_OTHER:
    return push(m, (gir_pickled){0});
  case PUSH_CONSTANT:
    return push_integer(m, (uint64_t)op.items);
  case PUSH_UNSIGNED:
  case PUSH_SIGNED:
    return push_integer(m, number);
  case PUSH_LONG:
  case PUSH_STRING:
    return push_bytes(m, op.effect, number);
  case NEW_LIST:
  case NEW_DICT:
  case ADD_ITEMS:
    return collect(m, op);
  case REMEMBER:
    return remember(m, op.width ? number : m->memo.count);
  case RECALL:
    return number < m->memo.count && m->memo.items[number] &&
           check_memory(m, GIR_VEC_PUSH(&m->stack, m->memo.items[number]));
  default:
    return false;
  }
}

/* Closes the containers that were still being filled, innermost first. */
static void salvage(machine *m) {
  while (m->marks.count > 0) {
    size_t first = m->marks.items[--m->marks.count];
    if (first == 0 || first > m->stack.count)
      continue;
    gir_pickled **stack = m->stack.items, *container = stack[first - 1];
    if (container->kind == GIR_PICKLED_DICT && (m->stack.count - first) % 2) {
      /* Either a key without its value, or the only item of the list before it. */
      size_t last = m->stack.count - 1;
      if (last > first && stack[last]->kind >= GIR_PICKLED_LIST)
        add_items(m, stack[last - 1], last);
      m->stack.count = last;
    }
    add_items(m, container, first);
    m->stack.count = first;
  }
}

static gir_status run(bool *is_whole, machine *m, gir_diags *diags) {
  const unsigned char *code;
  opcode op = {UNKNOWN};
  uint64_t offset;
  do {
    offset = m->stream->offset + m->position;
    code = take(m, 1);
    op = code ? opcodes[*code] : (opcode){UNKNOWN};
  } while (code && execute(m, op) && !is_past_limit(m));

  gir_location where = GIR_IN_FILE(m->stream->name);
  if (op.effect == RUNS_CODE)
    return gir_error(diags, where,
                     "the pickle would import or call something at byte %" PRIu64
                     "; only plain data is read",
                     offset);
  if (m->stream->unpacker && (m->is_out_of_memory || is_past_limit(m)))
    return gir_error(diags, where,
                     "%sthe values of a compressed pickle are limited to %zu GiB of memory; "
                     "pass a plain file",
                     m->is_out_of_memory ? "out of memory; " : "", GIR_MAX_STREAM_BYTES >> 30);
  *is_whole = op.effect == STOP && m->stack.count == 1;
  if (!*is_whole)
    salvage(m);
  if (m->is_out_of_memory)
    return gir_out_of_memory(diags);
  const char *fault = m->is_cut_off ? "cut off" : "damaged";
  if (m->stack.count == 0)
    return gir_error(diags, where, "the pickle is %s at byte %" PRIu64, fault, offset);
  if (!*is_whole)
    gir_warning(diags, where,
                "the pickle is %s at byte %" PRIu64 "; the figures cover what comes before", fault,
                offset);
  return GIR_OK;
}

gir_status gir_pickle_read(const gir_pickled **out, bool *is_whole, gir_arena *arena,
                           gir_stream *stream, gir_diags *diags) {
  machine m = {stream, .arena = arena};
  gir_status status = run(is_whole, &m, diags);
  *out = status == GIR_OK ? m.stack.items[0] : NULL;
  GIR_VEC_FREE(&m.stack);
  GIR_VEC_FREE(&m.memo);
  GIR_VEC_FREE(&m.marks);
  return status;
}

static gir_text text_of(const gir_pickled *value) {
  bool is_string = value && value->kind == GIR_PICKLED_STRING;
  return is_string ? (gir_text){value->string, value->count} : gir_text_of("");
}

const gir_pickled *gir_pickled_get(const gir_pickled *dict, const char *key) {
  gir_text wanted = gir_text_of(key);
  for (size_t i = 0; dict && dict->kind == GIR_PICKLED_DICT && i < dict->count; i += 2)
    if (gir_text_equal(text_of(dict->items[i]), wanted))
      return dict->items[i + 1];
  return NULL;
}

int64_t gir_pickled_integer(const gir_pickled *dict, const char *key, int64_t otherwise) {
  const gir_pickled *value = gir_pickled_get(dict, key);
  return value && value->kind == GIR_PICKLED_INTEGER ? value->integer : otherwise;
}

gir_text gir_pickled_text(const gir_pickled *dict, const char *key) {
  return text_of(gir_pickled_get(dict, key));
}
