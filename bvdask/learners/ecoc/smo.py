"""The support vector machine's dual, solved on a Gram matrix K.

With targets t of ±1, it maximises t'β - β'Kβ/2 subject to sum(β) = 0, each β lying between 0 and
its `limit`: t times C times the row's count in the sample. The gradient t - Kβ is the `residual`.
Sequential minimal optimisation (SMO) with second-order working-set selection (Fan, Chen & Lin,
2005) converges slowly if K is nearly singular, so it alternates with active-set Newton steps on
the *free* rows, which are strictly inside their bounds.
"""

import numpy as np
from numpy.typing import NDArray

from bvdask.core.jit import kernel
from bvdask.learners.ecoc.cholesky import Matrix, Vector, factorise, remove_variable, solve
from bvdask.learners.ecoc.intrinsics import INDEX_MASK, pack_argmax_key

MAX_NEWTON_ROWS = 2048
_MAX_ROUNDS = 20_000
_RIDGE = 1e-11  # Relative to K's diagonal: lets a singular K be factorised.
_MIN_KEY = np.iinfo(np.int64).min


@kernel
def _get_slack(beta: float, limit: float, direction: float) -> float:
    """Return how far β can move up (if `direction` is positive) or down within its box."""
    return max(limit, 0.0) - beta if direction > 0 else beta - min(limit, 0.0)


@kernel
def _clip_step(beta: float, limit: float, change: float) -> float:
    # Landing exactly on the bound matters: a row that rounding leaves inside sets the intercept.
    if abs(change) >= _get_slack(beta, limit, change) * (1 - 1e-10) and change != 0:
        return max(limit, 0.0) if change > 0 else min(limit, 0.0)
    return beta + change


@kernel
def _get_barrier(beta: float, limit: float, direction: float) -> float:
    """Return 0, or -inf if β cannot move that way, which excludes its row from an argmax."""
    return 0.0 if _get_slack(beta, limit, direction) > 0 else -np.inf


@kernel(fastmath={"contract"})
def _run_smo_steps(
    K: Matrix, diag: Vector, limit: Vector, beta: Vector, residual: Vector, tol: float, steps: int
) -> bool:
    """Take up to `steps` SMO steps; True once no pair violates the KKT conditions by `tol`."""
    n = len(beta)
    up_barrier, down_barrier = np.empty(n), np.empty(n)
    for row in range(n):
        up_barrier[row] = _get_barrier(beta[row], limit[row], 1.0)
        down_barrier[row] = _get_barrier(beta[row], limit[row], -1.0)
    i, j, step = 0, 0, 0.0
    while True:
        highest = lowest = _MIN_KEY
        for row in range(n):
            value = residual[row] - step * (K[i, row] - K[j, row])
            residual[row] = value
            highest = max(highest, pack_argmax_key(up_barrier[row] + value, row))
            lowest = max(lowest, pack_argmax_key(down_barrier[row] - value, row))
        i, j = highest & INDEX_MASK, lowest & INDEX_MASK
        max_residual = residual[i]
        if max_residual - residual[j] + up_barrier[i] + down_barrier[j] < tol:
            return True
        if steps == 0:
            return False
        steps -= 1

        # Second-order working-set selection: the j that most improves the objective with i.
        best, K_ii = _MIN_KEY, diag[i]
        for row in range(n):
            slope = max_residual - residual[row]
            curvature = max(K_ii + diag[row] - 2 * K[i, row], 1e-12)
            improvement = slope * abs(slope) / curvature
            best = max(best, pack_argmax_key(down_barrier[row] + improvement, row))
        j = best & INDEX_MASK
        step = (max_residual - residual[j]) / max(K_ii + diag[j] - 2 * K[i, j], 1e-12)
        step = min(step, _get_slack(beta[i], limit[i], 1.0), _get_slack(beta[j], limit[j], -1.0))
        for row, change in ((i, step), (j, -step)):
            beta[row] = _clip_step(beta[row], limit[row], change)
            up_barrier[row] = _get_barrier(beta[row], limit[row], 1.0)
            down_barrier[row] = _get_barrier(beta[row], limit[row], -1.0)


@kernel
def _find_free_rows(limit: Vector, beta: Vector) -> NDArray[np.intp]:
    rows, count = np.empty(len(beta), np.intp), 0
    for row in range(len(beta)):
        rows[count] = row
        count += (beta[row] != 0) & (beta[row] != limit[row])
    return rows[:count]


@kernel
def _solve_newton_direction(R: Matrix, gradient: Vector) -> Vector:
    """The step to the optimum of the free rows, bounds aside, that keeps their sum."""
    direction, shift = gradient.copy(), np.ones(len(gradient))
    solve(R, direction)
    solve(R, shift)
    for _ in range(2):  # The second pass removes the rounding error of the first.
        excess = direction.sum() / shift.sum()
        for index in range(len(direction)):
            direction[index] -= excess * shift[index]
    return direction


@kernel(fastmath={"contract"})
def _run_active_set_newton(
    K: Matrix, limit: Vector, beta: Vector, residual: Vector, free: NDArray[np.intp]
) -> None:
    """Move the free rows to their joint optimum, fixing each one that reaches a bound."""
    size = len(free)
    R, gradient, before, rows = np.empty((size, size)), np.empty(size), beta.copy(), free.copy()
    for index, row in enumerate(free):
        gradient[index] = residual[row] - residual[free[0]]
        for other in range(index, size):
            R[index, other] = K[row, free[other]]
        R[index, index] *= 1 + _RIDGE
    if not factorise(R):
        return
    while size > 1:
        direction = _solve_newton_direction(R, gradient[:size])
        length, blocked = 1.0, -1
        for index, row in enumerate(rows[:size]):
            slack = _get_slack(beta[row], limit[row], direction[index])
            if slack < length * abs(direction[index]):
                length, blocked = slack / abs(direction[index]), index
        for index, row in enumerate(rows[:size]):
            change = length * direction[index]
            beta[row] = _clip_step(beta[row], limit[row], change)
            # Up to a constant, which the constraint on the sum absorbs.
            gradient[index] = (1 - length) * gradient[index] + _RIDGE * K[row, row] * change
        if blocked < 0:
            break
        remove_variable(R, size, blocked)
        size -= 1
        for index in range(blocked, size):
            rows[index], gradient[index] = rows[index + 1], gradient[index + 1]
    for row in free:
        change = beta[row] - before[row]
        for other in range(len(residual)):
            residual[other] -= change * K[row, other]


@kernel
def _warm_start(
    targets: Vector, old_limit: Vector, limit: Vector, ratio: float, beta: Vector, residual: Vector
) -> None:
    """Scale the solution for `old_limit` up to `limit`, if that is a better start."""
    linear = quadratic = 0.0
    for row in range(len(beta)):
        linear += beta[row] * targets[row]
        quadratic += beta[row] * (targets[row] - residual[row])
    if linear > quadratic * (ratio + 1) / 2:
        for row in range(len(beta)):
            beta[row] = limit[row] if beta[row] == old_limit[row] else beta[row] * ratio
            residual[row] = targets[row] - ratio * (targets[row] - residual[row])


@kernel
def _compute_intercept(limit: Vector, beta: Vector, residual: Vector) -> float:
    """The mean residual of the free rows, or else the middle of the range that is optimal."""
    low, high, total, free = -np.inf, np.inf, 0.0, 0
    for row in range(len(beta)):
        can_rise = _get_slack(beta[row], limit[row], 1.0) > 0
        can_fall = _get_slack(beta[row], limit[row], -1.0) > 0
        if can_rise and can_fall:
            total, free = total + residual[row], free + 1
        elif can_rise:
            low = max(low, residual[row])
        elif can_fall:
            high = min(high, residual[row])
    if free:
        return total / free
    middle = (low + high) / 2
    return np.sign(middle) if np.isinf(middle) else middle  # Infinite if there is only one class.


@kernel
def solve_duals(
    K: Matrix, counts: Matrix, old_C: float, C: float, tol: float, beta: Matrix, residual: Matrix
) -> tuple[Vector, bool]:
    """Warm-start each SVM, a row of `beta` and `residual`, from `old_C` and solve it at `C`.

    `counts` is each target times the row's count. At `old_C` = 0, β is 0 and the residual is
    the sign of that. Returns the intercepts, and whether all converged.
    """
    diagonal, intercepts, converged = np.diag(K), np.empty(len(beta)), True
    for machine, row_counts in enumerate(counts):
        limit, b, r = C * row_counts, beta[machine], residual[machine]
        if old_C > 0:
            _warm_start(np.sign(row_counts), old_C * row_counts, limit, C / old_C, b, r)
        for iteration in range(_MAX_ROUNDS):
            free = _find_free_rows(limit, b)
            size = len(free)
            if iteration > 0 and 1 < size <= MAX_NEWTON_ROWS:
                _run_active_set_newton(K, limit, b, r, free)
            # Spend about as long on SMO as on a Newton step, which bounds the waste of either.
            steps = 20 + 2 * size + min(size, MAX_NEWTON_ROWS) ** 3 // (20 * len(K))
            if _run_smo_steps(K, diagonal, limit, b, r, tol, steps):
                break
        else:
            converged = False
        intercepts[machine] = _compute_intercept(limit, b, r)
    return intercepts, converged
