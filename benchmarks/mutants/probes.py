"""Finding which tests could notice a mutant, from one run of each test on code that reports what it does.

A test cannot notice `if x` forced to true unless it ever finds `x` false, nor `<` put for `<=` unless the two
sides are ever equal. For any other change it has at least to run the changed code.
"""

import ast
import builtins
import operator
from collections import defaultdict

from benchmarks.mutants.operators import mutants_of, put

MET = set()
"""The numbers of the mutants that would have changed something, since this was last cleared."""
ORDERS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}


def _reached(numbers):
    MET.update(numbers)


def _tested(value, if_true, if_false):
    MET.update(if_true if value else if_false)
    return value


def _ordered(left, right, order, if_equal):
    equal = left == right
    if equal if isinstance(equal, bool) else equal.any():
        MET.update(if_equal)
    return getattr(operator, order)(left, right)


builtins.mutants_reached, builtins.mutants_tested, builtins.mutants_ordered = _reached, _tested, _ordered


def _call(name, *arguments):
    nodes = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Name(name, ast.Load()), nodes, [])


def _trigger(mutant):
    """A node, and what must be so of it for the mutant to change anything."""
    old, new, tested = mutant.old, mutant.node, mutant.slot[1] in ("test", "ifs")
    if not isinstance(old, ast.expr) or isinstance(mutant.statement, ast.Match):
        return mutant.statement, "reached"
    if any(isinstance(each, ast.NamedExpr) for each in ast.walk(old)):
        return old, "reached"
    if tested and isinstance(new, ast.Constant):
        return old, not new.value
    if isinstance(old, ast.BoolOp):
        kept = [new] if new in old.values else new.values
        (dropped,) = (each for each in old.values if each not in kept)
        decides = tested or dropped is not old.values[-1]
        return dropped, isinstance(old.op, ast.Or) if decides else "reached"
    if isinstance(old, ast.Compare) and len(old.ops) == 1 and type(old.ops[0]) in ORDERS:
        return old, "equal"
    return old, "reached"


def _probed(node, when):
    if when["equal"]:
        node = _call(
            "mutants_ordered", node.left, *node.comparators, ORDERS[type(node.ops[0])], when["equal"]
        )
    if when[True] or when[False]:
        node = _call("mutants_tested", node, when[True], when[False])
    if not when["reached"]:
        return node
    note = _call("mutants_reached", when["reached"])
    if isinstance(node, ast.stmt):
        return ast.If(ast.Constant(True), [ast.Expr(note), node], [])
    return ast.BoolOp(ast.Or(), [note, node])


def reporting(path, first):
    """The code of `path` with its probes. Its mutants are numbered from `first`."""
    mutants, triggers = mutants_of(path), defaultdict(lambda: defaultdict(tuple))
    for number, mutant in enumerate(mutants, first):
        if mutant.function:
            node, when = _trigger(mutant)
            triggers[node][when] += (number,)

    def visit(parent):
        for field, value in ast.iter_fields(parent):
            for index, node in enumerate(value) if isinstance(value, list) else [(None, value)]:
                if isinstance(node, ast.AST):
                    visit(node)
                    if node in triggers:
                        put((parent, field, index), _probed(node, triggers[node]))
        return parent

    return compile(ast.fix_missing_locations(visit(mutants[0].tree)), str(path), "exec")
