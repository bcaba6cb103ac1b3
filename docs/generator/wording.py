"""What a message says, as far as its source shows. A part that varies becomes its NAME, or …."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path

# The text that one call passes to a function: each parameter's variants, by its name.
Arguments = Mapping[str, list[str]]
Function = ast.FunctionDef | ast.AsyncFunctionDef

_MOST_VARIANTS = 4
_MOST_STEPS = 4


class Module:
    """A source file, in which a name can be followed to its assignments and its callers."""

    def __init__(self, path: Path) -> None:
        self._name = path.stem
        self._tree = ast.parse(path.read_text(encoding="utf-8"))
        self._parents = {
            child: node for node in ast.walk(self._tree) for child in ast.iter_child_nodes(node)
        }
        self.calls = [node for node in self._parents if isinstance(node, ast.Call)]
        self._imports = {
            (node.module.rpartition(".")[2], alias.name)
            for node in self._parents
            if isinstance(node, ast.ImportFrom) and node.module
            for alias in node.names
        }

    def wordings(
        self, message: ast.expr, fix: ast.expr, others: Sequence["Module"]
    ) -> Iterator[tuple[str, str]]:
        """The message and its fix, once for each call of the function that words them."""
        function = self._function_around(message)
        callers = []
        if function:
            users = (each for each in others if (self._name, function.name) in each._imports)
            callers = [call for each in (self, *users) for call in each._callers(function)]
        for arguments in callers or [{}]:
            said, remedy = (self._variants(part, arguments, 0) for part in (message, fix))
            yield " *Or:* ".join(said), " *Or:* ".join(remedy)

    def _function_around(self, node: ast.AST) -> Function | None:
        while node in self._parents:
            node = self._parents[node]
            if isinstance(node, Function):
                return node
        return None

    def _callers(self, function: Function) -> Iterator[Arguments]:
        """The text that each call in this file passes to the function, or leaves to a default."""
        names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
        defaults = dict(zip(reversed(names), reversed(function.args.defaults), strict=False))
        for call in self.calls:
            if _last_name(call.func) == function.name:
                given = dict(zip(names, call.args, strict=False))
                given |= {each.arg: each.value for each in call.keywords if each.arg}
                yield {
                    name: self._variants(value, {}, 1)
                    for name, value in (defaults | given).items()
                    if _words(value)
                }

    def _variants(self, node: ast.expr, arguments: Arguments, steps: int) -> list[str]:
        found = dict.fromkeys(self._texts(node, arguments, steps))
        return [*islice(found, _MOST_VARIANTS)]

    def _texts(self, node: ast.expr, arguments: Arguments, steps: int) -> Iterator[str]:
        match node:
            case ast.Constant(value):
                yield f"{value:,}" if isinstance(value, int) else str(value)
            case ast.JoinedStr(parts):
                yield from self._joined(parts, arguments, steps)
            case ast.BinOp(left, ast.Add(), right) if _words(node):
                yield from self._joined([left, right], arguments, steps)
            case ast.IfExp(_, body, otherwise):
                yield from self._texts(body, arguments, steps)
                yield from self._texts(otherwise, arguments, steps)
            case ast.Subscript(ast.Dict(_, values)):
                for value in values:
                    yield from self._texts(value, arguments, steps)
            case ast.Call(ast.Attribute(ast.Dict(_, values), "get"), [_, *default]):
                for value in (*values, *default):
                    yield from self._texts(value, arguments, steps)
            case ast.FormattedValue(value) | ast.Call(ast.Attribute(value, "strip")):
                yield from self._texts(value, arguments, steps)
            case ast.Name(name) if name in arguments:
                yield from arguments[name]
            case ast.Name() if steps < _MOST_STEPS and self._assigned(node):
                for value in self._assigned(node):
                    yield from self._texts(value, arguments, steps + 1)
            case _:
                yield _last_name(node).strip("_").upper() or "…"

    def _joined(self, parts: list[ast.expr], arguments: Arguments, steps: int) -> Iterator[str]:
        choices = (self._variants(part, arguments, steps) for part in parts)
        return map("".join, islice(product(*choices), _MOST_VARIANTS))

    def _assigned(self, use: ast.Name) -> list[ast.expr]:
        """The text last assigned to the name in its function, or the file's constant."""
        function = self._function_around(use)
        statements = [*self._tree.body, *(ast.walk(function) if function else ())]
        values = [
            value
            for statement in statements
            if isinstance(statement, ast.Assign)
            for name, value in _assignments(statement)
            if name == use.id and value.lineno <= use.lineno
        ]
        last = sorted(values, key=lambda value: value.lineno)[-1:]
        return [
            value
            for value in last
            if _words(value) or (use.id.isupper() and isinstance(value, ast.Constant))
        ]


def _assignments(statement: ast.Assign) -> Iterator[tuple[str, ast.expr]]:
    match statement.targets[0], statement.value:
        case ast.Name(name), value:
            yield name, value
        case ast.Tuple(targets), ast.Tuple(values):
            yield from zip(map(_last_name, targets), values, strict=False)


def _words(node: ast.expr) -> bool:
    """Whether it is text that is written out in the source."""
    match node:
        case ast.Constant(str()) | ast.JoinedStr():
            return True
        case ast.Name(name):
            return name.isupper()
        case ast.IfExp(_, one, other) | ast.BinOp(one, ast.Add(), other):
            return _words(one) or _words(other)
        case ast.Dict(_, values):
            return any(map(_words, values))
        case ast.Subscript(value) | ast.Call(ast.Attribute(value, "strip" | "get")):
            return _words(value)
    return False


def _last_name(node: ast.expr) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
    return ""
