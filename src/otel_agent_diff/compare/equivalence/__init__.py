"""Find the baselines that are interchangeable in a comparison: `classes` groups them by their `outlines`."""
