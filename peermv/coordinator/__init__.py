"""The role that a peer holds for its own job: plan, place fragments, drive, recover."""
