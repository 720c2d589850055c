"""Dense linear algebra that the array API lacks."""

from array_api_compat import array_namespace, device

from agd.arrays import Array

# A triangle up to this size is inverted as a general matrix.
SMALLEST_SPLIT = 48


def with_diagonal(matrix: Array, added: Array | float) -> Array:
    """Return the square matrix with a number or a vector added to its diagonal."""
    xp = array_namespace(matrix)
    return matrix + added * xp.eye(matrix.shape[0], dtype=matrix.dtype, device=device(matrix))


def whitener(matrix: Array) -> Array:
    """Return the inverse W of a positive definite matrix's Cholesky factor, so that WᵀW inverts it."""
    return lower_inverse(array_namespace(matrix).linalg.cholesky(matrix))


def inverse(W: Array) -> Array:
    """Return WᵀW, the inverse of the matrix whose `whitener` is W. By halves, W's zeros cost nothing."""
    xp, size = array_namespace(W), W.shape[0]
    if size <= 4 * SMALLEST_SPLIT:
        return W.T @ W
    half = size // 2
    corner, second = W[half:, :half], W[half:, half:]
    below = second.T @ corner
    top = xp.concat([inverse(W[:half, :half]) + corner.T @ corner, below.T], axis=1)
    return xp.concat([top, xp.concat([below, inverse(second)], axis=1)])


def log_determinant(triangle: Array) -> float:
    """Return the logarithm of the determinant of a Cholesky factor, or of its inverse."""
    xp = array_namespace(triangle)
    return float(xp.sum(xp.log(xp.linalg.diagonal(triangle))))


def lower_inverse(lower: Array) -> Array:
    """Invert a lower triangle by halves, with products: the standard has no triangular solve."""
    xp, size = array_namespace(lower), lower.shape[0]
    if size <= SMALLEST_SPLIT:
        # An upper triangle needs no pivoting, which would spoil its zeros.
        return xp.linalg.inv(lower.T).T
    half = size // 2
    first, second = lower_inverse(lower[:half, :half]), lower_inverse(lower[half:, half:])
    corner = -(second @ (lower[half:, :half] @ first))
    top = xp.concat([first, xp.zeros_like(corner.T)], axis=1)
    return xp.concat([top, xp.concat([corner, second], axis=1)])
