"""Writes the package's stub, in which each option of the library's tables is a keyword argument.

The build runs this, with the package that it has just built on the path.
"""

import ast
import inspect
import sys
from pathlib import Path

import gir
from gir import _tools
from gir._options import OPTIONS, Option

TYPES = {
    "integer": "int | str",
    "number": "float | str",
    "text": "Path | int | Iterable[str | int]",
    "list": "str | Iterable[str]",
    "pairs": "Mapping[str, Any] | str | Iterable[str]",
}


def type_of(keyword: str, option: Option) -> str:
    if option.kind == "flag":
        return "bool"
    if keyword == "dtype":  # This also takes the types of PyTorch and NumPy.
        return "object"
    if option.kind != "choice":
        return f"{TYPES[option.kind]} | None"
    # A choice is often held in a plain str, so the literals only serve completion.
    choices = [int(c) if c.isdigit() else c for c in (option.argument or "").split("|")]
    takes_int = option.argument == "off|on" or isinstance(choices[0], int)
    return f"Literal{choices} | str{' | int' if takes_int else ''} | None"


def declare(function: ast.FunctionDef) -> ast.FunctionDef:
    for keyword, option in OPTIONS.get(function.name, {}).items():
        annotation = ast.parse(type_of(keyword, option), mode="eval").body
        function.args.kwonlyargs.append(ast.arg(keyword, annotation))
        function.args.kw_defaults.append(ast.Constant(...))
    function.args.kwarg, function.decorator_list = None, []
    function.body = [ast.Expr(ast.Constant(inspect.getdoc(getattr(gir, function.name))))]
    return function


def stub() -> str:
    package, tools = (ast.parse(inspect.getsource(module)).body for module in (gir, _tools))
    lines = ["from typing import Literal"]
    for node in tools + package:
        if isinstance(node, ast.FunctionDef) and node.name in gir.__all__:
            lines.append(ast.unparse(declare(node)))
        elif isinstance(node, ast.ImportFrom | ast.If) and getattr(node, "module", "") != "_tools":
            lines.append(ast.unparse(node))
    lines += ["__version__: str", f"__all__ = {gir.__all__}"]
    return "\n".join(line for line in lines if "__future__" not in line) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(stub())
