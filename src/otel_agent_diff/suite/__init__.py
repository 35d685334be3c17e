"""Compare many runs per side: match them by case, evaluate each case, and infer a policy."""
