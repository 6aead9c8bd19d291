"""The tic-tac-toe endgame table, found by playing every game."""

import numpy as np

_ROWS, _COLUMNS = ("top", "middle", "bottom"), ("left", "middle", "right")
SQUARES = tuple(f"{row}-{column}" for row in _ROWS for column in _COLUMNS)
_LINES = np.s_[0:3, 3:6, 6:9, 0::3, 1::3, 2::3, 0::4, 2:7:2]  # rows, columns and diagonals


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
