"""Solves a sparse symmetric system, and finds the diagonal of a sandwich covariance.

A model meets only those that are deployed beside it, so the matrices of a long-lived arena are
nearly empty. The multifrontal method eliminates a few unknowns at a time, each time in a small
dense *front*. Takahashi's recurrence then gives the inverse within each front, and nowhere else.
scipy has no such selected inversion, and its factors would take one solve for every model.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spilu

from audition.arena.imported_votes import Places

Numbers = NDArray[Any]

# Up to this size, one dense front is quicker than finding an order.
_ONE_FRONT = 300
# A front eliminates this many unknowns, or more if it is wide, to be worth a call to LAPACK.
_PIVOTS = 32
# Small enough to leave every real part as it is.
_IMAGINARY_STEP = 1e-20


class Symmetric(NamedTuple):
    """The values of a matrix with a `Pattern`."""

    diagonal: Numbers
    of_pairs: Numbers


class _Front(NamedTuple):
    pivots: Places
    rest: Places
    """The unknowns that the pivots are linked to, and that a later front eliminates."""
    pairs: Places | slice
    places: Places
    """Where each of those pairs' two sides is, among the pivots and then the rest."""
    children: list[tuple[int, Places]]
    """The earlier fronts that pass their rest on to this one, and where that is in this one."""


class Pattern:
    """Where a symmetric matrix is not 0: on its diagonal, and at each pair of `sides`."""

    def __init__(self, size: int, sides: Places) -> None:
        self.size, self.sides = size, sides
        whole = _Front(np.arange(size), np.arange(0), slice(None), sides, [])
        self.fronts = [whole] if size <= _ONE_FRONT else _fronts(size, sides)

    def matrix(self, values: Symmetric) -> Any:
        """Return the matrix in a form that multiplies quickly."""
        if self.size <= _ONE_FRONT:
            return _assembled(self.fronts[0], values)
        half = sparse.coo_array((values.of_pairs, tuple(self.sides)), (self.size, self.size))
        return (half + half.T + sparse.diags_array(values.diagonal)).tocsr()

    def factor(self, values: Symmetric) -> "Factors":
        """Factor a positive definite matrix."""
        inverses, couplings, passed_on = [], [], dict[int, Numbers]()
        for number, front in enumerate(self.fronts):
            dense, own = _assembled(front, values), len(front.pivots)
            for child, places in front.children:
                dense[places[:, None], places] += passed_on.pop(child)
            inverses.append(np.linalg.inv(dense[:own, :own]))
            couplings.append(inverses[-1] @ dense[:own, own:])
            passed_on[number] = dense[own:, own:] - dense[own:, :own] @ couplings[-1]
        return Factors(self, inverses, couplings)

    def sandwich(self, bread: Symmetric, filling: Symmetric) -> tuple["Factors", Numbers]:
        """Return the factors of B, and the diagonal of B⁻¹ F B⁻¹.

        That product is the derivative of -(B + t F)⁻¹ at 0, which an imaginary step gives exactly.
        """
        stepped = (b + 1j * _IMAGINARY_STEP * f for b, f in zip(bread, filling, strict=True))
        found = self.factor(Symmetric(*stepped))
        real = ([each.real.copy() for each in part] for part in (found.inverses, found.couplings))
        return Factors(self, *real), -found.inverse_diagonal().imag / _IMAGINARY_STEP


@dataclass(frozen=True)
class Factors:
    pattern: Pattern
    inverses: list[Numbers]
    """For each front, the inverse of its pivots' block."""
    couplings: list[Numbers]
    """That inverse, times the block that links the pivots to the rest."""

    def solve(self, right: Numbers) -> Numbers:
        """Multiply a vector, or each column of a matrix, by the inverse."""
        found = right.astype(float)
        steps = list(zip(self.pattern.fronts, self.inverses, self.couplings, strict=True))
        for front, _, coupling in steps:
            found[front.rest] -= coupling.T @ found[front.pivots]
        for front, inverse, coupling in reversed(steps):
            found[front.pivots] = inverse @ found[front.pivots] - coupling @ found[front.rest]
        return found

    def inverse_diagonal(self) -> Numbers:
        kind = self.inverses[0].dtype
        diagonal, of_rest = np.empty(self.pattern.size, kind), dict[int, Numbers]()
        for number, front in reversed(list(enumerate(self.pattern.fronts))):
            rest, coupling = of_rest.pop(number, np.empty((0, 0))), self.couplings[number]
            across = -coupling @ rest
            own = self.inverses[number] - across @ coupling.T
            diagonal[front.pivots] = own.diagonal()
            if front.children:
                dense = np.block([[own, across], [across.T, rest]])
                of_rest |= {child: dense[at[:, None], at] for child, at in front.children}
        return diagonal


def _assembled(front: _Front, values: Symmetric) -> Numbers:
    size, own = len(front.pivots) + len(front.rest), np.arange(len(front.pivots))
    dense, (a, b) = np.zeros((size, size), values.diagonal.dtype), front.places
    dense[a, b] = dense[b, a] = values.of_pairs[front.pairs]
    dense[own, own] = values.diagonal[front.pivots]
    return dense


def _fronts(size: int, sides: Places) -> list[_Front]:
    """Plan the elimination. Each front comes after its children."""
    turns = _turns(size, sides)
    order, first, last = np.argsort(turns), turns[sides].min(axis=0), turns[sides].max(axis=0)
    later = sparse.csr_array((np.ones(len(first), bool), (first, last)), (size, size))
    sets = _pivots_and_rests(later)
    front_of, place = np.empty((2, size), np.int64)
    for number, (pivots, _) in enumerate(sets):
        front_of[pivots] = number
    owners = front_of[first]
    ends = np.bincount(owners, minlength=len(sets)).cumsum()
    pairs = np.split(np.argsort(owners, kind="stable"), ends)
    fronts: list[_Front] = []
    children: list[list[int]] = [[] for _ in sets]
    for number, (pivots, rest) in enumerate(sets):
        members, own = order[pivots + rest], pairs[number]
        place[members] = np.arange(len(members))
        passed = [(child, place[fronts[child].rest]) for child in children[number]]
        fronts.append(_Front(order[pivots], order[rest], own, place[sides[:, own]], passed))
        if rest:
            children[front_of[rest[0]]].append(number)
    return fronts


def _turns(size: int, sides: Places) -> Places:
    """Give each unknown its turn to be eliminated, in an order that keeps the fronts small."""
    # Those that are linked to very many go last. They would only slow the search down.
    is_hub = np.bincount(sides.ravel(), minlength=size) > 10 * np.sqrt(size)
    a, b = sides[:, ~is_hub[sides].any(axis=0)]
    links = sparse.csc_array((np.ones(len(a)), (a, b)), (size, size))
    # This is scipy's one way to a minimum degree order. The factors are dropped as they are made.
    dominant = links + size * sparse.eye_array(size, format="csc")
    turns = spilu(dominant, drop_tol=1, fill_factor=1, permc_spec="MMD_AT_PLUS_A").perm_c
    return np.argsort(np.argsort(turns + size * is_hub))


def _pivots_and_rests(later: sparse.csr_array) -> list[tuple[list[int], list[int]]]:
    """Gather the unknowns, numbered by turn, into fronts. `later` links each to later ones."""
    starts, links = later.indptr.tolist(), later.indices.tolist()
    growing: list[list[tuple[list[int], set[int]]]] = [[] for _ in starts]
    finished = []
    for turn in range(len(starts) - 1):
        pivots, rest = [turn], set(links[starts[turn] : starts[turn + 1]])
        for their_pivots, their_rest in growing[turn]:
            if len(pivots) + len(their_pivots) <= max(_PIVOTS, len(their_rest) // 2):
                pivots += their_pivots
                if len(their_rest) > len(rest):
                    rest, their_rest = their_rest, rest
            else:
                finished.append((their_pivots, sorted(their_rest)))
            rest |= their_rest
        growing[turn].clear()
        rest.discard(turn)
        if rest:
            growing[min(rest)].append((pivots, rest))
        else:
            finished.append((pivots, []))
    return finished
