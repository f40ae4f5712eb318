"""Lays a network out as boxes and wires, left to right and in rows. templates/drawing.svg paints them."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gecnn.network.assembly import Node, assemble
from gecnn.network.layers import Shape
from gecnn.report.studies import Study

# In pixels:
ROWS = 1150, 1220, 1290  # widths at which a chain goes on in the next row; a wider one may save a row
TALL, SLIM, LETTER, LINE = 66, 20, 6.4, 13
GAP, TURN, JOIN = 13, 16, 9  # between boxes; the room for a wire to turn; the radius of a join

LONGEST_REPEAT = 8  # nodes
NAMES = {
    "BatchNormalization": "BatchNorm",
    "MaxPooling2D": "MaxPool",
    "AveragePooling2D": "AvgPool",
    "GlobalMaxPooling2D": "GlobalMaxPool",
    "GlobalAveragePooling2D": "GlobalAvgPool",
    "SqueezeExcitation": "Squeeze-excite",
}
# By a word in the kind of layer: the fill and the outline.
PAINTS = {
    "Conv": ("#d6e8f5", "#0072b2"),
    "Pooling": ("#d5f0e6", "#009e73"),
    "Dense": ("#fbe0cf", "#d55e00"),
    "Squeeze": ("#f6e1ed", "#b85c90"),
    "Activation": ("#fdf0d5", "#d49300"),
    "Input": ("white", "#56626f"),
    "": ("#eef1f4", "#8d99a6"),
}


@dataclass
class Piece:
    """A box, a join or a group of pieces. Data enters on its left edge and leaves on its right."""

    form: str  # box, slim, join, repeat or group
    width: float
    height: float
    entry: float  # from the top
    exit: float
    words: Sequence[str] = ()
    paint: tuple[str, str] = PAINTS[""]
    tail: float = 0  # by how much a chain's last row falls short of its right edge
    parts: list[tuple[float, float, "Piece"]] = field(default_factory=list)  # with their top left corners
    wires: list[tuple[str, bool]] = field(default_factory=list)  # an SVG path, and whether it is an arrow

    def put(self, x: float, y: float, part: "Piece") -> None:
        self.parts.append((x, y, part))
        self.width, self.height = max(self.width, x + part.width), max(self.height, y + part.height)

    def lead(self, path: str, part: "Piece") -> None:
        """A wire to a part. One that ends at a group goes on inside it."""
        self.wires.append((path, part.form in ("box", "slim", "join")))


def draw_best(study: Study) -> Piece | None:
    record = study.record
    if not study.best or record.has_fitness_function:
        return None
    network = assemble([study.best.network], record.image, len(record.class_names))
    image = _box("Input", "", network.input)
    drawings = (_chain([image, *_pieces(network.nodes, room)], room) for room in ROWS)
    return min(drawings, key=lambda drawing: drawing.height)


def _sides(shape: Shape) -> str:
    return "\u00d7".join(map(str, shape))


def _paint(kind: str) -> tuple[str, str]:
    return next(paint for word, paint in PAINTS.items() if word in kind)


def _box(kind: str, arguments: str, output: Shape) -> Piece:
    words = [NAMES.get(kind, kind), *textwrap.wrap(arguments, 15, break_long_words=False), _sides(output)]
    width, height = math.ceil(LETTER * max(map(len, words))) + 12, max(TALL, LINE * (len(words) + 1))
    return Piece("box", width, height, height / 2, height / 2, words, _paint(kind))


def _layer(node: Node) -> Piece:
    kind, _, arguments = node.layer.text.partition(" ")
    slim = {"BatchNormalization": NAMES.get(kind), "Activation": arguments}
    if word := slim.get(kind):
        return Piece("slim", SLIM, TALL, TALL / 2, TALL / 2, [word], _paint(kind))
    return _box(kind, arguments.replace(" linear", ""), node.output)


def _pieces(nodes: Sequence[Node], room: float) -> Iterator[Piece]:
    """Nodes that repeat exactly are drawn once."""
    place = 0
    while place < len(nodes):
        lengths = range(1, LONGEST_REPEAT + 1)
        length, times = max(((n, _times(nodes, place, n)) for n in lengths), key=lambda r: r[0] * (r[1] - 1))
        if times > 1:
            yield _repeat(nodes[place : place + length], times, room)
        else:
            yield _block(nodes[place], room) if nodes[place].branches else _layer(nodes[place])
        place += length * times


def _times(nodes: Sequence[Node], start: int, length: int) -> int:
    times, unit = 1, nodes[start : start + length]
    while nodes[start + times * length : start + (times + 1) * length] == unit:
        times += 1
    return times


def _repeat(nodes: Sequence[Node], times: int, room: float) -> Piece:
    inner, top = _inner_chain(nodes, room - 2 * GAP), LINE + 8
    size = inner.width + 2 * GAP, top + inner.height + 8
    frame = Piece("repeat", *size, top + inner.entry, top + inner.exit, [f"{times} times"])
    frame.put(GAP, top, inner)
    frame.lead(f"M0 {frame.entry}H{GAP}", inner.parts[0][2])
    frame.wires.append((f"M{GAP + inner.width - inner.tail} {frame.exit}H{frame.width}", False))
    return frame


def _inner_chain(nodes: Sequence[Node], room: float) -> Piece:
    return _chain(list(_pieces(nodes, room)), room)


def _block(node: Node, room: float) -> Piece:
    """Its branches one under the other. The first goes straight on to the join."""
    concatenates = node.layer.values.get("join") == "concat"
    join = Piece("join", 2 * JOIN, 2 * JOIN, JOIN, JOIN, [_sides(node.output)] if concatenates else [])
    branches = [_inner_chain(branch, room - 4 * TURN) for branch in node.branches]
    left, fork = GAP + 4, 4
    middle = left + max(branch.width for branch in branches) + GAP + JOIN
    block, y = Piece("group", 0, 0, branches[0].entry, branches[0].exit), 0.0
    for number, branch in enumerate(branches):
        block.put(left, y, branch)
        start = f"M0 {block.entry}H{fork}V{y + branch.entry}H{left}"
        block.lead(start, branch.parts[0][2] if branch.parts else branch)
        end = f"H{middle}V{block.exit + JOIN}" if number else f"H{middle - JOIN}"
        block.lead(f"M{left + branch.width - branch.tail} {y + branch.exit}{end}", join)
        y += branch.height + 8
    block.put(middle - JOIN, block.exit - JOIN, join)
    if concatenates:  # room for its shape
        block.width += 3 * GAP
        block.wires.append((f"M{middle + JOIN} {block.exit}H{block.width}", False))
    return block


def _rows(pieces: Sequence[Piece], room: float) -> list[list[Piece]]:
    """A slim box stays with the layer before it."""
    rows: list[list[Piece]] = [[]]
    used = 0.0
    for piece in pieces:
        spare = 0 if piece.form == "slim" else 2 * (SLIM + GAP)
        if rows[-1] and used + piece.width + spare > room - 2 * TURN:
            rows.append([])
            used = 0
        rows[-1].append(piece)
        used += piece.width + GAP
    return rows


def _row(pieces: Sequence[Piece]) -> Piece:
    levels = [0.0]  # of the wire before each piece and after the last, from that before the first
    for piece in pieces:
        levels.append(levels[-1] + piece.exit - piece.entry)
    top = max(piece.entry - level for piece, level in zip(pieces, levels, strict=False))
    row = Piece("group", 0, 0, top, top + levels[-1])
    for piece, level in zip(pieces, levels, strict=False):
        x = row.width + GAP if row.parts else 0
        if row.parts:
            row.lead(f"M{row.width} {top + level}H{x}", piece)
        row.put(x, top + level - piece.entry, piece)
    return row


def _chain(pieces: Sequence[Piece], room: float) -> Piece:
    if not pieces:
        return Piece("group", 0, 2 * JOIN, JOIN, JOIN)
    chain, *others = map(_row, _rows(pieces, room))
    end = chain.width
    for row in others:
        between, y = chain.height + TURN, chain.height + 2 * TURN
        turn = end + GAP
        chain.lead(f"M{end} {chain.exit}H{turn}V{between}H1V{y + row.entry}H{TURN}", row.parts[0][2])
        chain.put(TURN, y, row)
        chain.width, chain.exit, end = max(chain.width, turn + 1), y + row.exit, TURN + row.width
    chain.tail = chain.width - end
    return chain
