"""Matrix routines that several reducers share. All run on the rows' device."""

import torch
from torch import Tensor

from .products import ReusedMatrix


def leading_svd(
    matrix: Tensor | ReusedMatrix, rank: int, seed: int, width: int | None = None, rounds: int = 6
) -> tuple[Tensor, Tensor, Tensor]:
    """U, S, Vᵀ of the `rank` largest singular values, by seeded iteration of a subspace `width` wide."""
    reused = ReusedMatrix.of(matrix)
    shape, generator = reused.matrix.shape, torch.Generator().manual_seed(seed)
    basis = torch.randn(shape[1], min(width or 2 * rank + 10, *shape), generator=generator).to(reused.matrix)
    for _ in range(rounds):
        left = torch.linalg.qr(reused.times(basis)).Q
        basis = torch.linalg.qr(reused.transposed_times(left)).Q
    left, values, right = torch.linalg.svd(reused.times(basis), full_matrices=False)
    return left[:, :rank], values[:rank], (right @ basis.T)[:rank]


def nndsvd(rows: Tensor | ReusedMatrix, rank: int, seed: int, unit_parts: bool = False) -> tuple[Tensor, Tensor]:
    """Non-negative codes and vectors from the larger sign of each singular pair (Boutsidis and Gallopoulos, 2008).

    With `unit_parts` each pair keeps its whole singular value, as in FACE's code, and not its part's share.
    """
    left, values, right = leading_svd(rows, rank, seed)
    lefts, rights = torch.stack([left.T, -left.T]).clamp(min=0), torch.stack([right, -right]).clamp(min=0)
    share, sign = (lefts.norm(dim=2) * rights.norm(dim=2)).max(dim=0)
    length = (values if unit_parts else values * share).sqrt()[:, None]
    codes, vectors = (length * unit(parts[sign, torch.arange(rank)]) for parts in (lefts, rights))
    return codes.T.contiguous(), vectors


def unit(vectors: Tensor) -> Tensor:
    """Each vector scaled to length 1; zero stays zero."""
    return torch.nn.functional.normalize(vectors, dim=-1)


def non_negative_least_squares(products: Tensor, gram: Tensor) -> Tensor:
    """For each row x, the z ≥ 0 nearest to it through W, given `products` = X Wᵀ and `gram` = W Wᵀ.

    ADMM, because each step is then one matrix product for all rows and concepts.
    """
    lengths = gram.diagonal().double().sqrt().clamp(min=1e-12)
    cosines = gram.double() / lengths / lengths[:, None]
    spectrum = torch.linalg.eigvalsh(cosines)
    penalty = (spectrum[0].clamp(min=1e-3) * spectrum[-1].clamp(min=1)).sqrt()
    inverse = torch.linalg.inv(cosines + penalty * torch.eye(len(gram), device=gram.device))
    ridge, step = (products.double() / lengths) @ inverse, penalty * inverse
    state = ridge.clone()  # the codes are its positive part, the scaled dual variable its negative part
    for _ in range(200):
        before = state
        for _ in range(20):
            state = torch.addmm(ridge, state.abs(), step).add_(state.clamp(max=0))
        if (state - before).abs().max() <= 1e-6 * state.abs().max():
            break
    return (state.clamp(min=0) / lengths).to(products.dtype)
