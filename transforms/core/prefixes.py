"""How far two texts agree."""


def shared_length(first: str, second: str) -> int:
    """The length of the longest common prefix, by bisection, so that no loop visits each character.

    >>> shared_length("plum tree", "plumber")
    4
    """
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first.startswith(second[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low
