"""Seeded random networks, also of a grammar that combines all layers and arguments in any way."""

from random import Random

from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.grammar.growing import Grower
from gecnn.records import Outcome
from gecnn.search.space import NetworkSpace, express

ANY = """
<net>    ::= <first> <layers> <flat> Dense 1
<first>  ::= '' | Whitening <size> <pad>
<layers> ::= <layer> | <layer> <layers>
<layer>  ::= Conv2D <width> <window> groups=<n> | SeparableConv2D <width> <window> | DepthwiseConv2D <window>
           | MaxPooling2D <size> <pad> | AveragePooling2D <size> <pad> | BatchNormalization | Activation <act>
           | SqueezeExcitation <n> | Dropout 0.5
           | Residual <layers> End | Residual Conv2D <width> <window> <layers> End | Repeat <n> <layers> End
           | Parallel sum <layers> Branch <layers> End | Parallel concat <layers> Branch <layers> Branch End
           | RepeatUntil 5 <layers> MaxPooling2D End
<window> ::= <size> <act> <pad> strides=<size> dilation=<size> | <size> linear same
<flat>   ::= '' | GlobalMaxPooling2D | GlobalAveragePooling2D BatchNormalization | Dense <width> <act>
           | Flatten Residual Dense <width> BatchNormalization End
<width>  ::= 4 | 6 | 1x | 0.5x
<size>   ::= 1 | 2 | 3 | 2x1 | 1x4
<pad>    ::= valid | same
<n>      ::= 1 | 2 | 3
<act>    ::= linear | linear | relu | elu | selu | tanh | sigmoid | gelu | silu
"""


def draw(grammar, image, count, classes=7):
    """From a grammar's name or its text."""
    grammar = parse_grammar(grammar) if "::=" in grammar else load_grammar(grammar)
    space, grower, rng = NetworkSpace(grammar, image, classes, 2e6), Grower(grammar), Random(0)
    while count:
        if (found := express(space, grower.grow(0, rng.randint(0, 6), rng))).outcome is Outcome.OK:
            count -= 1
            yield found.network
