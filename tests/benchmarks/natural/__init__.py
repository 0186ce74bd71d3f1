"""The audit on Waterbirds, CelebA and dermoscopy, whose shortcuts nobody planted."""
