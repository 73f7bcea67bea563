"""No modules import each other in a circle. Imports inside functions and for type checking count."""

from graphlib import TopologicalSorter

import grimp


def test_the_modules_can_be_put_in_an_order_in_which_each_imports_only_earlier_ones():
    graph = grimp.build_graph("medagentrx", "ledger_store", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises `CycleError`, which names the circle
    assert order.index("medagentrx.outcomes.task") < order.index("medagentrx.outcomes.cohort")
