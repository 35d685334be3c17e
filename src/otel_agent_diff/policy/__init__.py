"""Define, load and match the policy that decides which differences fail a comparison."""
