/* The tokens of the text format. A newline is one, except after a comma and inside ( ) or [ ]. */
%option reentrant bison-bridge bison-locations prefix="gir_yy" extra-type="gir_parser *"
%option full 8bit never-interactive nodefault noyywrap noinput nounput warn

%{
#include "parser.h"

#define YYSTYPE GIR_YYSTYPE
#define YYLTYPE GIR_YYLTYPE
/* Flex would exit. Scanning from memory, it can only fail to allocate its state. */
#define YY_FATAL_ERROR(message) longjmp(yyget_extra(yyscanner)->on_scanner_failure, 1)
#define YY_USER_ACTION *yylloc = (gir_position)(yytext - p->text) + 1;

#define TEXT_FROM(start) ((gir_text){yytext + (start), (size_t)yyleng - (start)})
#define NAME_FROM(start) ((gir_token){gir_parser_name(p, TEXT_FROM(start)), *yylloc})
#define QUOTED_FROM(start) ((gir_token){gir_parser_unquote(p, *yylloc, TEXT_FROM(start)), *yylloc})

static int value_name(gir_parser *p, GIR_YYSTYPE *value, gir_token token) {
  value->token = token;
  gir_parser_check_memory(p, GIR_VEC_PUSH(&p->line_names, token.name));
  return VALUE;
}
%}

/* Text copied from a web page has no-break spaces. */
BLANK    [ \t\f]|\xc2\xa0
COMMENT  ;[^\r\n]*
WORD     [A-Za-z_][A-Za-z0-9_]*
NAME     [A-Za-z0-9_.]+
UNCLOSED \"([^"\\\r\n]|\\[^\r\n])*
QUOTED   {UNCLOSED}\"
EXPONENT [eE][-+]?[0-9]+

%%
%{
  gir_parser *p = yyextra;
  if (p->first_token) {
    int first = p->first_token;
    p->first_token = 0;
    return first;
  }
%}

{BLANK}+|{COMMENT}       ;
(\r\n?|\n)" "*           { if (p->bracket_depth == 0) return NEWLINE; }
,({BLANK}|[\r\n]|{COMMENT})* { return ','; }
[(\[]                    { p->bracket_depth++; return yytext[0]; }
[)\]]                    { p->bracket_depth -= p->bracket_depth > 0; return yytext[0]; }
[-+*/:={}]               { return yytext[0]; }
" "[:=]" "               { ++*yylloc; return yytext[1]; }

graph                    { yylval->token = NAME_FROM(0); return GRAPH; }
ret                      { yylval->token = NAME_FROM(0); return RET; }
yield                    { yylval->token = NAME_FROM(0); return YIELD; }
as                       { yylval->token = NAME_FROM(0); return AS; }
{WORD}                   { yylval->token = NAME_FROM(0); return WORD; }

  /* Types are half the tokens of a printed graph, and few are distinct: a repeated one is one token. */
{WORD}"["[^\[\]\r\n]*"]" {
                           yylval->type = gir_parser_known_type(p, TEXT_FROM(0));
                           if (yylval->type)
                             return KNOWN_TYPE;
                           yyless((int)strcspn(yytext, "["));
                           yylval->token = NAME_FROM(0);
                           return WORD;
                         }

"%"{NAME}                 { return value_name(p, yylval, NAME_FROM(1)); }
"%"{QUOTED}               { return value_name(p, yylval, QUOTED_FROM(1)); }
@{NAME}                  { yylval->token = NAME_FROM(1); return GRAPH_NAME; }
@{QUOTED}                { yylval->token = QUOTED_FROM(1); return GRAPH_NAME; }
\${QUOTED}               { yylval->token = QUOTED_FROM(1); return SYMBOL; }
{QUOTED}                 { yylval->token = QUOTED_FROM(0); return STRING; }

[0-9]+                   { yylval->expr = gir_parser_integer(p, *yylloc, TEXT_FROM(0)); return NUMBER; }
([0-9]+\.?[0-9]*|\.[0-9]+){EXPONENT}? {
                           yylval->expr = gir_parser_float(p, *yylloc, yytext);
                           return NUMBER;
                         }

[%@$]?{UNCLOSED}         { gir_parser_syntax_error(p, *yylloc, "this string has no closing quote"); return GIR_YYerror; }
[\xc0-\xf7][\x80-\xbf]{1,3}|. {
                           gir_parser_bad_character(p, *yylloc, TEXT_FROM(0));
                           return GIR_YYerror;
                         }
<<EOF>>                  { *yylloc = (gir_position)p->context->source.text.size + 1; return GIR_YYEOF; }
%%

static void scan_and_parse(gir_parser *p, yyscan_t scanner, char *text, size_t size) {
  if (setjmp(p->on_scanner_failure) != 0) {
    gir_parser_check_memory(p, false);
    return;
  }
  yy_scan_buffer(text, size + 2, scanner);
  if (gir_yyparse(scanner, p) != 0 && p->error_count == 0)
    gir_builder_check(p->block->builder, GIR_ERROR);
}

void gir_scan_and_parse(gir_parser *p, char *text, size_t size) {
  yyscan_t scanner;
  if (!gir_parser_check_memory(p, yylex_init_extra(p, &scanner) == 0))
    return;
  p->text = text;
  scan_and_parse(p, scanner, text, size);
  yylex_destroy(scanner);
}
