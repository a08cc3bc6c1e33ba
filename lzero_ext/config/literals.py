"""Reads a Python config by parsing it. Nothing in the file is run.

Beside literals it understands what LightZero's zoo configs are written with: variables, `dict`, `int`, arithmetic,
f-strings and `if`.
"""

import ast
import math
import operator
from typing import Any

_LONGEST_TEXT = 4096  # that an f-string may make
_ATARI_ACTIONS = "atari_env_action_space_map"  # LightZero's table. The environment gives the same numbers
_HARMLESS_IMPORTS = ("EasyDict", "torch", _ATARI_ACTIONS)
_NAMES = {"__name__": "config", "inf": math.inf, "nan": math.nan}  # pprint writes the last two
_ARITHMETIC: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_ARITHMETIC |= {ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Pow: operator.pow}
_Scalar = str | int | float | None


def parse_python(text: str) -> Any:
    try:
        statements = ast.parse(text).body
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno} is cut off, or is not Python ({error.msg})") from None
    except MemoryError:  # the parser's answer to deep nesting
        raise RecursionError from None
    names = dict[str, Any](_NAMES)
    _read_statements(statements, names)
    if "exp_config" in names:
        return names["exp_config"]
    if "main_config" not in names:
        raise ValueError("it has no `exp_config = {...}` and no `main_config = {...}`")
    return {name: names[name] for name in ("main_config", "create_config") if name in names}


def _read_statements(statements: list[ast.stmt], names: dict[str, Any]) -> None:
    for statement in statements:
        try:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    names[name] = _value_of(value, names)
                case ast.If(test, then, otherwise):
                    _read_statements(then if _value_of(test, names) else otherwise, names)
                case ast.Import(aliases) | ast.ImportFrom(_, aliases) if all(
                    x.name in _HARMLESS_IMPORTS for x in aliases
                ):
                    pass
                case ast.Expr(ast.Constant()):
                    pass
                case ast.Expr(ast.Call(function)) if ast.unparse(function) == "torch.cuda.set_device":
                    pass
                case _:
                    raise _not_literal(statement)
        except (ArithmeticError, LookupError, TypeError) as error:
            raise ValueError(f"line {statement.lineno} cannot be worked out ({error})") from None


def _value_of(node: ast.expr | None, names: dict[str, Any]) -> Any:
    def scalar(child: ast.expr | None, kind: Any = _Scalar) -> Any:
        """Containers may share their parts so often that comparing or printing one would never end."""
        if not isinstance(value := _value_of(child, names), kind):
            raise _not_literal(node)
        return value

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in names:
            return names[name]
        case ast.List(items):
            return [_value_of(item, names) for item in items]
        case ast.Tuple(items):
            return tuple(_value_of(item, names) for item in items)
        case ast.Dict(keys, values) if all(keys):
            return {_key_of(key, names): _value_of(value, names) for key, value in zip(keys, values, strict=True)}
        case ast.Call(ast.Name("dict" | "EasyDict"), [], keywords) if all(keyword.arg for keyword in keywords):
            return {keyword.arg: _value_of(keyword.value, names) for keyword in keywords}
        case ast.Call(ast.Name("dict" | "EasyDict"), [argument], []):
            return scalar(argument, dict)
        case ast.Call(ast.Name("int" | "float" as kind), [argument], []):
            return (int if kind == "int" else float)(scalar(argument))
        case ast.UnaryOp(ast.USub(), operand):
            return -scalar(operand, int | float)
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            numbers, work = [scalar(side, int | float) for side in (left, right)], _ARITHMETIC[type(sign)]
            if abs(work(*map(float, numbers))) < math.inf:  # tried on floats, since whole numbers can grow for ever
                return work(*numbers)
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as sign], [right]):
            return (scalar(left) == scalar(right)) == isinstance(sign, ast.Eq)
        case ast.IfExp(test, then, otherwise):
            return _value_of(then if _value_of(test, names) else otherwise, names)
        case ast.Compare(left, [ast.In()], [right]):
            return scalar(left) in _value_of(right, names)
        case ast.Subscript(ast.Name(name)) if name == _ATARI_ACTIONS:
            return None
        case ast.Subscript(text, ast.Slice(start, stop, None)):
            return scalar(text, str)[start and scalar(start) : stop and scalar(stop)]
        case ast.FormattedValue(child, -1, None):
            return str(scalar(child))[:_LONGEST_TEXT]
        case ast.JoinedStr(parts) if len(parts) < 100 and len(joined := "".join(map(scalar, parts))) < _LONGEST_TEXT:
            return joined
    raise _not_literal(node)


def _key_of(node: Any, names: dict[str, Any]) -> Any:
    key = _value_of(node, names)
    if not all(isinstance(part, _Scalar) for part in (key if isinstance(key, tuple) else [key])):
        raise _not_literal(node)
    return key


def _not_literal(node: Any) -> ValueError:
    return ValueError(f"line {node.lineno} holds code, which is never run; write plain values there")
