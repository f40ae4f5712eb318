"""`gecnn decode`: the network that a genome stands for."""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator

from gecnn.config.experiment import MAX_SIDE
from gecnn.errors import InputError
from gecnn.grammar.bnf import load_grammar
from gecnn.grammar.mapping import parse_genome, read_genomes
from gecnn.network.assembly import Node
from gecnn.network.layers import Shape, shape_text
from gecnn.network.vocabulary import check_vocabulary
from gecnn.search.space import NetworkSpace, Phenotype, express


def run(grammar: str, genome: list[str], image: str, classes: int, json_lines: bool) -> None:
    space = NetworkSpace(load_grammar(grammar), parse_image(image), classes)
    check_vocabulary(space.grammar)
    if genome:
        print((as_json if json_lines else as_table)(express(space, parse_genome(" ".join(genome)))))
        return
    for codons in read_genomes(io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig", errors="replace")):
        print((as_json if json_lines else as_line)(express(space, codons)))


def parse_image(text: str) -> Shape:
    sides = re.split(r"[x\u00d7*,\s]+", text.strip("()[] ").casefold())
    if len(sides) != 3 or not all(re.fullmatch(r"[1-9][0-9]{0,4}", side) for side in sides):
        raise InputError(f"--input must be HEIGHTxWIDTHxCHANNELS, as in 32x32x3, not {text!r}")
    if max(map(int, sides[:2])) > MAX_SIDE:
        raise InputError(f"--input {text} is past the limit of {MAX_SIDE:,} pixels a side")
    return tuple(map(int, sides))


def as_json(phenotype: Phenotype) -> str:
    fields: dict[str, object] = {"outcome": phenotype.outcome, "network": phenotype.text or None}
    if phenotype.layers:
        fields["layers"] = [{"type": layer.kind, **layer.stated} for layer in phenotype.layers]
    if network := phenotype.network:
        fields |= {"output_shapes": network.shapes, "parameters": network.parameters, "flops": network.flops}
    return json.dumps(fields | ({"reason": phenotype.reason} if phenotype.reason else {}))


def as_line(phenotype: Phenotype) -> str:
    return phenotype.text if phenotype.network else f"{phenotype.outcome}: {phenotype.reason}"


def _rows(nodes: Iterable[Node], indent: str) -> Iterator[tuple[str, Shape]]:
    for node in nodes:
        yield indent + node.layer.text, node.output
        for number, branch in enumerate(node.branches):
            if number and (branch or node.layer.kind == "Parallel"):
                yield indent + ("Branch" if node.layer.kind == "Parallel" else "shortcut"), ()
            yield from _rows(branch, indent + "  ")


def as_table(phenotype: Phenotype) -> str:
    if not (network := phenotype.network):
        return f"{phenotype.text}\n{as_line(phenotype)}".strip()
    rows = [("input", network.input), *_rows(network.nodes, "")]
    width = max(32, *(len(name) + 2 for name, _ in rows))
    table = (f"  {name:{width}}{shape_text(shape)}".rstrip() for name, shape in rows)
    return "\n".join(
        (network.text, *table, f"{network.parameters:,} parameters, {network.flops:,} FLOPs an image")
    )
