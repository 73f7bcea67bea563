"""The small faults that can be put into a source file, each under a name that holds no line number."""

import ast
import copy
import hashlib
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SWAPS = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Div,
    ast.Mod: ast.FloorDiv,
    ast.Pow: ast.Mult,
    ast.MatMult: ast.Mult,
    ast.BitXor: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.BitAnd: ast.BitOr,
    ast.LShift: ast.RShift,
    ast.RShift: ast.LShift,
}
OPPOSITES = {"min": "max", "max": "min", "any": "all", "all": "any"}
NOT_BEHAVIOUR = {"annotation", "returns", "decorator_list", "bases", "exc", "cause"}


@dataclass(frozen=True, eq=False)
class Mutant:
    path: Path
    tree: ast.Module
    scope: str
    """The class and the outermost function that it is in."""
    function: ast.FunctionDef | None
    statement: ast.stmt
    digest: str
    """Of the code of its function, or of its statement if it is in none."""
    change: str
    slot: tuple[ast.AST, str, int | None]
    old: ast.AST
    node: ast.AST

    def compiled(self, whole=True):
        """The module with the fault in it or, which is quicker, only the function and its class."""
        put(self.slot, self.node)
        try:
            return compile(self.tree if whole else _only(self.function, self.tree), str(self.path), "exec")
        finally:
            put(self.slot, self.old)


def _only(function, parent):
    holder = next(each for each in parent.body if each.end_lineno >= function.end_lineno)
    return _but(parent, body=[_only(function, holder) if isinstance(holder, ast.ClassDef) else holder])


def put(slot, node):
    parent, field, index = slot
    if index is None:
        setattr(parent, field, node)
    else:
        getattr(parent, field)[index] = node


def _but(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _without(items, index):
    return items[:index] + items[index + 1 :]


def _constants(value):
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield value + 1
    elif isinstance(value, float):
        yield value * 1.5 if value else 1.0
    elif isinstance(value, str) and value and " " not in value:
        yield value + "X"
    elif isinstance(value, bytes):
        yield value + b"X"


def _calls(node):
    if isinstance(node.func, ast.Attribute) and node.func.attr in OPPOSITES:
        yield _but(node, func=_but(node.func, attr=OPPOSITES[node.func.attr]))
    name = getattr(node.func, "id", None)
    if name in OPPOSITES and len(node.args) == 1:
        yield _but(node, func=_but(node.func, id=OPPOSITES[name]))
    elif name in OPPOSITES or ast.unparse(node.func) in ("abs", "np.abs", "np.minimum", "np.maximum"):
        yield from node.args


def _replacements(node, field, function):
    if field in ("test", "ifs"):
        yield from (ast.Constant(True), ast.Constant(False))
    match node:
        case ast.Compare(ops=ops):
            for i, op in enumerate(ops):
                yield _but(node, ops=[*ops[:i], SWAPS[type(op)](), *ops[i + 1 :]])
        case ast.BoolOp(values=values):
            for i in range(len(values)):
                rest = _without(values, i)
                yield _but(node, values=rest) if rest[1:] else rest[0]
        case ast.BinOp(op=op):
            yield _but(node, op=SWAPS[type(op)]())
        case ast.AugAssign(op=op):
            yield from (_but(node, op=SWAPS[type(op)]()), ast.Pass())
        case ast.UnaryOp(op=op) if field not in ("test", "ifs") or not isinstance(op, ast.Not):
            yield node.operand
        case ast.Constant(value=value):
            yield from map(ast.Constant, _constants(value))
        case ast.Call():
            yield from _calls(node)
        case ast.Tuple(elts=items, ctx=ast.Load()) if any(isinstance(each, ast.Starred) for each in items):
            yield from (_but(node, elts=_without(items, i)) for i in range(len(items)))
        case ast.withitem(optional_vars=None):
            yield ast.withitem(ast.parse("memoryview(b'')", mode="eval").body)
        case ast.Expr(value=ast.Call()) | ast.Raise() | ast.Continue() | ast.Return(value=None):
            yield ast.Pass()
        case ast.Expr(value=ast.Yield() | ast.YieldFrom()):
            yield ast.parse("yield from ()").body[0]
        case ast.Assign(targets=[target, *_]) if function and not _only_binding(target, function):
            yield ast.Pass()


def _only_binding(target, function):
    """Without the only assignment to a local name, its first use fails. That would test no test."""
    if isinstance(target, ast.Tuple):
        return all(_only_binding(each, function) for each in target.elts)
    bound = [
        each.arg if isinstance(each, ast.arg) else each.id
        for each in ast.walk(function)
        if isinstance(each, ast.arg) or (isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
    ]
    return isinstance(target, ast.Name) and bound.count(target.id) == 1


def _passed_over(node):
    """Message text, types and assertions."""
    if isinstance(node, ast.AnnAssign):
        return ast.unparse(node.annotation) == "TypeAlias"
    if isinstance(node, ast.Assign):
        return ast.unparse(node).startswith("__all__") or ast.unparse(node.value).startswith("TypeVar")
    return isinstance(node, ast.JoinedStr | ast.Assert)


def _short(text, most=70):
    return text if len(text) <= most else f"{text[: most // 2]}...{text[-most // 2 :]}"


def _change(slot, old, new):
    """A lone constant says too little, so it is shown with what surrounds it."""
    before, after = ast.unparse(old).strip(), ast.unparse(new).strip()
    if isinstance(old, ast.Constant):
        return f"{before} -> {after} in {_short(ast.unparse(slot[0]).splitlines()[0], 40)}"
    if isinstance(old, ast.withitem) or after in ("pass", "yield from ()"):
        return f"drop {_short(before, 50)}"
    return f"{_short(before)} -> {_short(after)}"


@cache
def _digest(node):
    """A comment, a docstring or a new layout leaves it as it was."""
    if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
        node = _but(node, body=node.body[1:])
    return hashlib.sha256(ast.dump(node).encode()).hexdigest()[:16]


def mutants_of(path):
    tree, seen = ast.parse(path.read_text()), Counter()

    def visit(parent, scope, function, statement):
        for field, value in ast.iter_fields(parent):
            inner = function
            if function is None and isinstance(parent, ast.FunctionDef) and field == "body":
                inner = parent
            for index, node in enumerate(value) if isinstance(value, list) else [(None, value)]:
                if field in NOT_BEHAVIOUR or not isinstance(node, ast.AST) or _passed_over(node):
                    continue
                here, slot = node if isinstance(node, ast.stmt) else statement, (parent, field, index)
                for new in _replacements(node, field, inner):
                    change = _change(slot, node, new)
                    seen[scope, change] += 1
                    change += f" #{seen[scope, change]}" if seen[scope, change] > 1 else ""
                    ast.fix_missing_locations(new)
                    yield Mutant(
                        path, tree, scope, inner, here, _digest(inner or here), change, slot, node, new
                    )
                named = inner is None and isinstance(node, ast.FunctionDef | ast.ClassDef)
                yield from visit(node, f"{scope}.{node.name}".lstrip(".") if named else scope, inner, here)

    return list(visit(tree, "", None, None))
