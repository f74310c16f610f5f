"""Checks that the tests of the rules of writing can fail: `python benchmarks/mutation.py [MODULE…]`.

Each mutant is the module with one small change. It is loaded in a forked process, never written to
disk, and the module's tests must then fail. Exits 1 if any survives.
"""

import ast
import copy
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = [*sorted(ROOT.glob("gateway/writes/rules/[!_]*.py")), ROOT / "gateway/core/conditions.py"]
OPTIONS = "-x --tb=no --disable-plugin-autoload -p pytest_asyncio.plugin -p pytest_timeout -p xdist.plugin"

OPPOSITES: dict[type[ast.AST], list[type[ast.AST]]] = {
    ast.Lt: [ast.LtE, ast.GtE],
    ast.LtE: [ast.Lt, ast.Gt],
    ast.Gt: [ast.GtE, ast.LtE],
    ast.GtE: [ast.Gt, ast.Lt],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
}
MIX_UPS = {"any": "all", "all": "any", "max": "min", "abs": "Fraction", "min": "max", "exact": "float"}


def variants(node: ast.AST) -> Iterator[ast.AST]:
    """What could stand in a node's place."""
    yield from (opposite() for opposite in OPPOSITES.get(type(node), ()))
    match node:
        case ast.If() | ast.IfExp():
            for forced in (True, False):
                changed = copy.copy(node)  # the test still runs, since it may bind a name
                pair = ast.Tuple([node.test, ast.Constant(forced)], ast.Load())
                changed.test = ast.Subscript(pair, ast.Constant(1), ast.Load())
                yield changed
        case ast.BoolOp(values=operands):
            yield from operands
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield operand
        case ast.Expr(value=ast.Yield() | ast.YieldFrom()):
            yield ast.Expr(ast.YieldFrom(ast.Tuple([], ast.Load())))
        case ast.Attribute(attr="least_since"):
            yield ast.Attribute(node.value, "most_since", ast.Load())
        case ast.Attribute(attr="most_since"):
            yield ast.Attribute(node.value, "least_since", ast.Load())
        case ast.Name(id=name, ctx=ast.Load()) if name in MIX_UPS:
            yield ast.Name(MIX_UPS[name], ast.Load())
        case ast.Constant(value=bool(flag)):
            yield ast.Constant(not flag)
        case ast.Constant(value=int(number) | float(number)):
            yield ast.Constant(number + 1)
        case ast.Constant(value=str(word)) if word.isidentifier():  # a code, a state or a mode; no prose
            yield ast.Constant(f"{word}_")


def mutants(parent: ast.AST, line: int = 0) -> Iterator[str]:
    """Changes the tree in place, one mutation at a time, and describes each."""
    for field, held in ast.iter_fields(parent):
        is_type_alias = isinstance(parent, ast.AnnAssign) and ast.unparse(parent.annotation) == "TypeAlias"
        if is_type_alias or field in ("annotation", "returns", "decorator_list"):  # types are mypy's to check
            continue
        for place, node in enumerate(held if isinstance(held, list) else [held]):
            if not isinstance(node, ast.AST):
                continue
            at = getattr(node, "lineno", line)
            for variant in [*variants(node), node]:
                if isinstance(held, list):
                    held[place] = variant
                else:
                    setattr(parent, field, variant)
                if variant is not node:
                    yield f"line {at}: {shown(node)} -> {shown(variant)}"
            yield from mutants(node, at)


def shown(node: ast.AST) -> str:
    return (ast.unparse(node) or type(node).__name__).splitlines()[0]


def tests_pass(path: Path, tree: ast.Module) -> bool:
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        exec(compile(ast.unparse(tree), path, "exec"), vars(module))
        tests = ROOT / "tests/writes/rules" / f"test_{path.name}"
        os._exit(pytest.main([*OPTIONS.split(), "-pno:cacheprovider", str(tests)]))
    finally:
        os._exit(1)


def main() -> int:
    for slow_to_import in ("hypothesis.stateful", "gateway.writes.journal.memory"):
        importlib.import_module(slow_to_import)
    survivors = total = 0
    for path in (path for path in MODULES if path.stem in sys.argv[1:] or not sys.argv[1:]):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        if not tests_pass(path, tree):
            sys.exit(f"the tests of {path.name} fail without any mutation")
        results = [(mutant, tests_pass(path, tree)) for mutant in mutants(tree)]
        alive = [mutant for mutant, passed in results if passed]
        total += len(results)
        print(f"{path.name}: {len(results) - len(alive)} of {len(results)} mutants killed", flush=True)
        for mutant in alive:
            print(f"  survived, {mutant}", flush=True)
        survivors += len(alive)
    print(f"{total - survivors} of {total} in all")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
