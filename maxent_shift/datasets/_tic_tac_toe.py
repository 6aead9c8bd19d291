"""The tic-tac-toe endgame table, found by playing every game."""

from __future__ import annotations

import numpy as np

SQUARES = tuple(
    f"{row}-{column}"
    for row in ("top", "middle", "bottom")
    for column in ("left", "middle", "right")
)
_LINES = (
    *(slice(start, start + 3) for start in (0, 3, 6)),
    *(slice(start, 9, 3) for start in (0, 1, 2)),
    slice(0, 9, 4),
    slice(2, 7, 2),
)


def tic_tac_toe() -> tuple[np.ndarray, np.ndarray]:
    """All 958 boards on which a game can end, when x moves first.

    These are the rows of David W. Aha's Tic-Tac-Toe Endgame table at UCI, in another order.

    Returns:
        The boards, one square a column from top left to bottom right, each "x", "o" or "b" for
            blank; and the labels, "positive" where x has won and otherwise "negative".
    """
    playing, ended = {"b" * 9}, set()
    for player in "xoxoxoxox":
        moved = {
            board[:square] + player + board[square + 1 :]
            for board in playing
            for square in range(9)
            if board[square] == "b"
        }
        ended |= {board for board in moved if _has_won(player, board) or "b" not in board}
        playing = moved - ended
    boards = sorted(ended, reverse=True)
    labels = ["positive" if _has_won("x", board) else "negative" for board in boards]
    return np.array([list(board) for board in boards]), np.array(labels)


def _has_won(player: str, board: str) -> bool:
    return any(board[line] == player * 3 for line in _LINES)
