"""The names that a flow takes from the notebook around it."""

from dage_nb.flow.model import Graph
from dage_nb.flow.names_read import names_read
from dage_nb.flow.programs import GIVEN_NAMES


def notebook_names(outermost: Graph) -> set[str]:
    """Those of `${py.NAME}`, and those that Python nodes read but are not given, builtins too."""
    names = set[str]()
    for graph in outermost.with_subflows():
        for node in graph.nodes.values():
            if node.references:
                names.update(ref.name for _, ref in node.references if ref.root == "py")
            for one in node.branches or (node,):
                if (program := one.program) and program.code:
                    given = {*GIVEN_NAMES, *node.upstream, *node.soft_deps}
                    given.update([node.item_name] if node.over is not None else ())
                    given.update(["grid"] if node.grid else ())
                    given.update([node.name, "loop"] if node.until else ())
                    names.update(names_read(program) - given)
    return {name for name in names if not name.startswith("__")}
