"""import-linter holds the layers apart, and this holds each layer's inside."""

import grimp

LARGEST_CYCLE = 6


def test_no_cycle_is_large_even_with_the_imports_that_are_only_for_types():
    graph = grimp.build_graph("callsheet", cache_dir=None)
    for module in graph.modules:
        cycle = graph.find_upstream_modules(module) & graph.find_downstream_modules(module) | {module}
        assert len(cycle) <= LARGEST_CYCLE, sorted(cycle)
