"""The passes over a graph. Each takes a graph and returns one.

In order, they are fold, quantise, algebra, layout and fuse, which need no target, and then place
and chain.
"""
