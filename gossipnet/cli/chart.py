"""Curves as lines of Braille letters, each of which has 2 by 4 dots."""

from collections.abc import Sequence

import numpy as np
from rich.text import Text

from gossipnet.agent import Array

COLOURS = ("blue", "red", "green", "magenta", "yellow", "cyan", "bright_blue", "bright_red")
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_BLANK = 0x2800


def chart(curves: Sequence[tuple[Array, Array]], columns: int, rows: int) -> list[Text]:
    """Both coordinates go from 0 to 1. Each curve ends in its letter, for want of colours."""
    dots, owners = np.zeros((rows, columns), int), np.zeros((rows, columns), int)
    letters = {}
    for place, (x, y) in enumerate(curves):
        across, down = x * (2 * columns - 1), (1 - y) * (4 * rows - 1)
        along = np.append(0, np.cumsum(np.hypot(np.diff(across), np.diff(down))))
        steps = np.linspace(0, along[-1], min(int(2 * along[-1]) + 1, 10**5))
        i, j = (np.interp(steps, along, own).round().astype(int) for own in (down, across))
        np.bitwise_or.at(dots, (i // 4, j // 2), _DOTS[i % 4, j % 2])
        owners[i // 4, j // 2] = place
        letters[round(down[-1]) // 4, round(across[-1]) // 2] = place
    lines = [Text() for _ in range(rows)]
    for (row, column), pattern in np.ndenumerate(dots):
        if (ending := letters.get((row, column))) is not None:
            lines[row].append(letter_of(ending), colour_of(ending))
        else:
            glyph = chr(_BLANK + pattern) if pattern else " "
            lines[row].append(glyph, colour_of(int(owners[row, column])))
    return lines


def letter_of(place: int) -> str:
    return chr(ord("a") + place)


def colour_of(place: int) -> str:
    return COLOURS[place % len(COLOURS)]
