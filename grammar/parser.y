/* The syntax of the text format. docs/reference/ir.md describes it. */
%require "3.6"
%define api.pure full
%define api.prefix {gir_yy}
%define api.location.type {gir_position}
%define parse.error detailed
%locations
%expect 0
%param {void *scanner}
%parse-param {gir_parser *p}

%code requires {
#include "grammar/actions.h"
}

%code provides {
int gir_yylex(GIR_YYSTYPE *value, GIR_YYLTYPE *position, void *scanner);
}

%code {
#define YYMAXDEPTH GIR_MAX_PARSE_DEPTH
#define YYLLOC_DEFAULT(result, parts, count) ((result) = YYRHSLOC(parts, (count) > 0))
#define GO_ON_IF(condition) do { if (!(condition)) YYABORT; } while (0)

static void gir_yyerror(const gir_position *position, void *scanner, gir_parser *p, const char *message) {
  (void)scanner;
  gir_parser_syntax_error(p, *position, message);
}
}

%union {
  gir_token token;
  gir_expr expr;
  gir_dim dim;
  gir_attr attr;
  const gir_type *type;
  gir_input_type input_type;
}

%token INPUT_FRAGMENT OP_FRAGMENT
%token NEWLINE "end of line"
%token <token> GRAPH "'graph'" RET "'ret'" YIELD "'yield'" AS "'as'"
%token <token> VALUE "%name" GRAPH_NAME "@name" SYMBOL "quoted symbol" STRING "string" WORD "word"
%token <type> KNOWN_TYPE "type"
%token <expr> NUMBER "number"

%type <token> word
%type <expr> expr
%type <dim> bound
%type <attr> scalar
%type <type> type
%type <input_type> input_type

%left '+' '-'
%left '*' '/'
%precedence NEGATION

%%

start
  : header graph newlines
  | header
    { gir_parser_error(p, 0, "the file holds no graph"); }
  | INPUT_FRAGMENT input_type attrs
    { p->fragment_value = gir_parser_input(p, (gir_token){p->fragment_name}, $2); }
  | OP_FRAGMENT attrs body types
    { p->fragment_value = gir_parser_instruction(p, (gir_token){p->fragment_name}, false); }
  ;

newlines : %empty | newlines NEWLINE ;

header
  : %empty
  | header NEWLINE
  | header WORD scalar attrs NEWLINE
    { gir_parser_directive(p, $2, $3); GO_ON_IF(gir_parser_end_statement(p)); }
  ;

graph
  : GRAPH GRAPH_NAME '(' inputs ')' newlines '{' instructions return '}'
    { gir_parser_end_graph(p, $2, @10); }
  ;

inputs : %empty | input_list ;
input_list : input | input_list ',' input ;
input
  : VALUE ':' input_type attrs
    { gir_parser_define(p, $1, gir_parser_input(p, $1, $3)); GO_ON_IF(gir_parser_end_statement(p)); }
  ;
input_type
  : type      { $$ = (gir_input_type){GIR_ROLE_INPUT, $1}; }
  | WORD type { $$ = (gir_input_type){gir_parser_role(p, $1), $2}; }
  ;

/* An op is built only once its line has ended, so that a syntax error is reported as one. */
instructions
  : %empty
  | instructions NEWLINE
  | instructions results '=' WORD operands attrs body types NEWLINE
    { gir_parser_instruction(p, $4, false); GO_ON_IF(gir_parser_end_statement(p)); }
  | instructions results '=' STRING operands attrs types NEWLINE
    { gir_parser_instruction(p, $4, true); GO_ON_IF(gir_parser_end_statement(p)); }
  | instructions error NEWLINE
    { GO_ON_IF(gir_parser_recover(p)); yyerrok; }
  ;

results
  : VALUE             { gir_parser_result(p, $1); }
  | results ',' VALUE { gir_parser_result(p, $3); }
  ;

operands : %empty | operand_list ;
operand_list : operand | operand_list ',' operand ;
operand
  : VALUE                { gir_parser_operand(p, $1); }
  | VALUE '[' ranges ']' { gir_parser_operand(p, $1); }
  ;

ranges : range | ranges ',' range ;
range
  : bound ':' bound           { gir_parser_range(p, (gir_range){$1, $3, 1}); }
  | bound ':' bound ':' bound { gir_parser_range(p, (gir_range){$1, $3, $5 == GIR_DIM_NONE ? 1 : $5}); }
  ;
bound
  : %empty { $$ = GIR_DIM_NONE; }
  | expr   { $$ = gir_parser_dim(p, $1); }
  ;

body
  : %empty
  | '(' { gir_parser_enter_body(p, @1); } body_inputs ')' '{' body_instructions yield '}'
    { gir_parser_leave_body(p, @8); }
  ;
body_inputs
  : VALUE                 { gir_parser_body_input(p, $1); }
  | body_inputs ',' VALUE { gir_parser_body_input(p, $3); }
  ;
body_instructions
  : %empty
    { GO_ON_IF(gir_parser_end_statement(p)); }
  | body_instructions NEWLINE
  | body_instructions results '=' WORD operands attrs types NEWLINE
    { gir_parser_instruction(p, $4, false); GO_ON_IF(gir_parser_end_statement(p)); }
  | body_instructions error NEWLINE
    { GO_ON_IF(gir_parser_recover_in_block(p)); yyerrok; }
  ;
yield : %empty | YIELD yielded newlines { p->block->is_terminated = true; } ;
yielded
  : VALUE             { gir_parser_yield(p, $1); }
  | yielded ',' VALUE { gir_parser_yield(p, $3); }
  ;

return : %empty | RET outputs newlines { p->block->is_terminated = true; } ;
outputs : %empty | output_list ;
output_list : output | output_list ',' output ;
output
  : VALUE attrs          { gir_parser_output(p, $1, $1); GO_ON_IF(gir_parser_end_statement(p)); }
  | VALUE AS VALUE attrs { gir_parser_output(p, $1, $3); GO_ON_IF(gir_parser_end_statement(p)); }
  ;

types : %empty | ':' type_list ;
type_list
  : type               { gir_parser_result_type(p, $1); }
  | type_list ',' type { gir_parser_result_type(p, $3); }
  ;
type : KNOWN_TYPE | WORD list { $$ = gir_parser_type(p, $1); } ;

attrs : %empty | '{' newlines '}' | '{' newlines attr_list newlines '}' ;
attr_list : attr | attr_list ',' attr ;
attr
  : word '=' scalar   { gir_parser_attr(p, $1, false, $3); }
  | word '=' list     { gir_parser_attr(p, $1, false, gir_parser_list_attr(p)); }
  | STRING '=' scalar { gir_parser_attr(p, $1, true, $3); }
  | STRING '=' list   { gir_parser_attr(p, $1, true, gir_parser_list_attr(p)); }
  ;
scalar
  : expr   { $$ = gir_parser_scalar_attr(p, $1); }
  | STRING { $$ = gir_attr_string(NULL, $1.name); }
  ;

list : '[' ']' | '[' list_items ']' ;
list_items
  : expr                { gir_parser_list_item(p, $1); }
  | list_items ',' expr { gir_parser_list_item(p, $3); }
  ;

expr
  : NUMBER
  | word                       { $$ = gir_parser_word($1); }
  | SYMBOL                     { $$ = gir_parser_symbol(p, $1); }
  | word '(' expr ',' expr ')' { $$ = gir_parser_call(p, $1, $3, $5); }
  | '(' expr ')'               { $$ = $2; }
  | '-' expr %prec NEGATION    { $$ = gir_parser_negate(p, @1, $2); }
  | expr '+' expr              { $$ = gir_parser_arithmetic(p, gir_dim_add, $1, $3); }
  | expr '-' expr              { $$ = gir_parser_arithmetic(p, gir_dim_sub, $1, $3); }
  | expr '*' expr              { $$ = gir_parser_arithmetic(p, gir_dim_mul, $1, $3); }
  | expr '/' expr              { $$ = gir_parser_arithmetic(p, gir_dim_div, $1, $3); }
  ;

word : WORD | GRAPH | RET | YIELD | AS ;
