"""Many prompts with everything going wrong at random, and the invariants that must hold throughout."""
