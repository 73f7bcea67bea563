"""Code without what only a reader sees, and without tables that were typed into it."""

import ast

MAX_NUMBERS = 30
MAX_VALUES = 300
MAX_KEYS = 60
MAX_STRING = 4000


def looks_like_data(values: list[object]) -> bool:
    """A grid of settings or a list of column names is shorter than this."""
    numbers = sum(isinstance(value, int | float) for value in values)
    return numbers > MAX_NUMBERS or len(values) > MAX_VALUES


def _is_literal(node: ast.AST) -> bool:
    plain = ast.Constant | ast.List | ast.Tuple | ast.Set | ast.Dict | ast.UnaryOp | ast.unaryop | ast.Load
    return all(isinstance(part, plain | ast.Name | ast.Attribute) for part in ast.walk(node))


class _Redactor(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """A docstring, or any other constant that stands alone, does nothing when the code runs."""
        return ast.Pass() if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        long = isinstance(node.value, str | bytes) and len(node.value) > MAX_STRING
        return ast.Constant("<long text withheld>") if long else node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict):
            values: list[object] = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
            long = len(node.keys) > MAX_KEYS if isinstance(node, ast.Dict) else looks_like_data(values)
            if long and _is_literal(node):
                return ast.Constant(f"<{len(values)} values withheld>")
        node = super().generic_visit(node)
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not isinstance(each, ast.Pass)] or body[:1]
        return node


def bare_code(tree: ast.AST) -> str:
    """Comments are claims about code, and the easiest place to plead with a reviewer, so they go."""
    return ast.unparse(_Redactor().visit(tree))
