"""Whole networks: the importers, the graph, its fusion rules, the memory plan and the linker."""
